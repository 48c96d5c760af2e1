package rollout

import (
	"testing"
	"time"
)

func TestRoutineWritesTakeTurns(t *testing.T) {
	var line turns
	start := time.Unix(1e9, 0)
	for i, c := range []struct {
		policy    string
		at, wants time.Duration
	}{
		{"a", 0, 0},
		{"b", 0, turnEvery},
		{"c", 0, 2 * turnEvery},
		{"b", turnEvery / 2, turnEvery / 2},
		{"b", turnEvery, 0},
		{"a", turnEvery, 2 * turnEvery},
		{"d", time.Minute, 0},
	} {
		if got := line.wait(request("shop", c.policy).NamespacedName, start.Add(c.at)); got != c.wants {
			t.Errorf("ask %d: %s waits %s, want %s", i, c.policy, got, c.wants)
		}
	}
}

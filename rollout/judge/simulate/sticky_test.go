package simulate

import (
	"slices"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/judge"
)

// A small run of what make bench-analysis measures, on a seed of its own.
func TestNoClientDecidesAStickyRelease(t *testing.T) {
	kinds := slices.DeleteFunc(slices.Clone(StickyKinds), func(k Kind) bool { return k.Class != Healthy && k.Name != "outright broken" })
	policy := judge.Policy(config.Analysis{})
	scores := Scores([]Rule{WithClients(policy, time.Second, Sticky), WithClients(policy, time.Second, Unaware)}, kinds, 7, 30)
	if got, unaware := Summarise(kinds, scores[0]), Summarise(kinds, scores[1]); got.FalseRollbacks > 0.01 || got.Caught < 0.95 || got.Failed > 50 || unaware.FalseRollbacks < 0.05 {
		t.Errorf("got %+v, and without draws %+v", got, unaware)
	}
}

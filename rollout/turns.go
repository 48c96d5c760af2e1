package rollout

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// turnEvery is the least time between two routine writes.
const turnEvery = 100 * time.Millisecond

// turns spaces out routine writes. Runs that share a scrape would otherwise all write
// at once, and a rollback or an admission would wait behind them in the API server.
type turns struct {
	mu    sync.Mutex
	next  time.Time
	given map[types.NamespacedName]time.Time
}

// wait is how long a policy has yet to wait for its turn. If that is 0, the turn is used up.
func (t *turns) wait(policy types.NamespacedName, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	at, waiting := t.given[policy]
	if !waiting {
		at = now
		if t.next.After(now) {
			at = t.next
		}
		t.next = at.Add(turnEvery)
	}
	if !at.After(now) {
		delete(t.given, policy)
		return 0
	}
	if t.given == nil {
		t.given = map[types.NamespacedName]time.Time{}
	}
	t.given[policy] = at
	return at.Sub(now)
}

func (t *turns) forget(policy types.NamespacedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.given, policy)
}

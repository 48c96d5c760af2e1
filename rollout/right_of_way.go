package rollout

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// yieldAtMost keeps one slow rollback from stopping everything else.
const yieldAtMost = 200 * time.Millisecond

// rightOfWay has other passes pause while one takes a failed candidate's traffic away, since they all share the API server.
type rightOfWay struct {
	mu     sync.Mutex
	claims map[types.NamespacedName]context.Context
}

func (w *rightOfWay) claim(ctx context.Context, policy types.NamespacedName) (release func()) {
	lasting, end := context.WithTimeout(ctx, yieldAtMost)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.claims == nil {
		w.claims = map[types.NamespacedName]context.Context{}
	}
	w.claims[policy] = lasting
	return func() {
		end()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.claims, policy)
	}
}

// yield waits for the claims that stand now, unless one is the policy's own.
func (w *rightOfWay) yield(policy types.NamespacedName) {
	w.mu.Lock()
	claims := maps.Clone(w.claims)
	w.mu.Unlock()
	if claims[policy] != nil {
		return
	}
	for _, claim := range claims {
		<-claim.Done()
	}
}

package rollout

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// yieldFor outlasts a rollback's writes, and spans the other verdicts of the same scrape.
const yieldFor = 200 * time.Millisecond

// rightOfWay has passes pause while a failed candidate's traffic is taken away, since they all share the API server.
type rightOfWay struct {
	mu    sync.Mutex
	until time.Time
	// urgent holds the policies whose failed candidate may still have traffic.
	urgent map[types.NamespacedName]bool
}

func (w *rightOfWay) claim(policy types.NamespacedName) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.urgent == nil {
		w.urgent = map[types.NamespacedName]bool{}
	}
	w.urgent[policy] = true
}

// pause is for one that is about to act on its claim. Any sooner, those that pause could be holding the worker that it needs.
func (w *rightOfWay) pause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.until = time.Now().Add(yieldFor)
}

func (w *rightOfWay) claimed(policy types.NamespacedName) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.urgent[policy]
}

// release has a policy's passes pause with the others again.
func (w *rightOfWay) release(policy types.NamespacedName) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.urgent, policy)
}

// yield waits out the pause as it stands now, unless the policy is urgent.
func (w *rightOfWay) yield(policy types.NamespacedName) {
	w.mu.Lock()
	until, urgent := w.until, w.urgent[policy]
	w.mu.Unlock()
	if !urgent {
		time.Sleep(time.Until(until))
	}
}

package judge

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Pool judges every active run. It does not read metrics yet, so every step stays Pending.
type Pool struct{}

// NewPool returns a pool, to be added to a manager.
func NewPool(reader, secrets client.Reader, controllerNamespace string, clock clock.Clock, notify func(run types.NamespacedName)) *Pool {
	return &Pool{}
}

// Start runs until ctx ends.
func (p *Pool) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Look records the run's current step and returns the latest result.
func (p *Pool) Look(run types.NamespacedName, uid types.UID, r Request) Result {
	return Result{Verdict: Pending, Step: r.Step}
}

// Forget stops judging a run.
func (p *Pool) Forget(run types.NamespacedName) {}

// SetupSources will keep the status of MetricSources.
func SetupSources(mgr manager.Manager, controllerNamespace string) error { return nil }

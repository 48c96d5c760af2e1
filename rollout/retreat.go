package rollout

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/rollout/internal/decide"
)

// retreatAtMost keeps a write that hangs from holding up the pass that records the verdict.
const retreatAtMost = 2 * time.Second

// retreat takes a candidate that the analysis has just failed out of its routes, with no request but those writes.
//
// A pass over the same policy may be under way. It cannot put the weight back: it reads the analysis
// after the routes, and writes each under its resourceVersion. What is not done here, the next pass does.
func (r *reconciler) retreat(ctx context.Context, key types.NamespacedName) {
	run, failed := r.judges.Failed(key)
	if !failed {
		return
	}
	r.way.claim(key)
	logger := log.Log.WithValues("namespace", key.Namespace, "name", key.Name)
	ctx, cancel := context.WithTimeout(log.IntoContext(ctx, logger), retreatAtMost)
	defer cancel()
	if done, err := r.restoreRoutes(ctx, key, run); err != nil {
		logger.Info("The routes are left to the next pass", "why", err.Error())
	} else if done {
		r.way.release(key)
	}
}

func (r *reconciler) restoreRoutes(ctx context.Context, key types.NamespacedName, failed types.UID) (bool, error) {
	o := &observation{reconciler: r, from: r.client, key: key, World: &decide.World{}}
	if err := o.read(ctx, o.readDeployments, o.readPolicy, o.readReplicaSets, o.readRoutes); err != nil {
		return false, err
	}
	plan := decide.Retreat(o.World, failed)
	if !plan.Writes() {
		return false, nil
	}
	r.way.pause()
	if own, err := r.scope.Confirm(ctx, key.Namespace); !own {
		return false, err
	}
	return true, r.act(ctx, plan)
}

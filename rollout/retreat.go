package rollout

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/rollout/internal/decide"
)

// retreat takes a failed candidate out of its routes, with no request but those writes, and reports whether it did.
// Whatever stops it, the pass that follows meets again, and reports.
func (r *reconciler) retreat(ctx context.Context, key types.NamespacedName, failed types.UID) bool {
	defer r.way.claim(ctx, key)()
	o := &observation{reconciler: r, from: r.client, key: key, World: &decide.World{}}
	if o.read(ctx, o.readDeployments, o.readPolicy, o.readReplicaSets, o.readRoutes) != nil {
		return false
	}
	plan := decide.Retreat(o.World, failed)
	if !plan.Writes() {
		return false
	}
	own, _ := r.scope.Confirm(ctx, key.Namespace)
	return own && r.act(ctx, plan) == nil
}

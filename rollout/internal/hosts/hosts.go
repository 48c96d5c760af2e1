// Package hosts has the controllers that look after hosts and run Programs on them. They read and write for package placement.
package hosts

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/runtime/shard"
)

const workers = 8

// ownSlices labels the EndpointSlices that Perch writes.
var ownSlices = labels.Set{discoveryv1.LabelManagedBy: config.GroupVersion.Group}

// Cached keeps the cache to those objects of common kinds that concern hosts.
func Cached() map[client.Object]cache.ByObject {
	ofHost, _ := labels.NewRequirement(keys.Host, selection.Exists, nil) // The key is a constant.
	return map[client.Object]cache.ByObject{
		&coordinationv1.Lease{}:      {Label: labels.NewSelector().Add(*ofHost)},
		&discoveryv1.EndpointSlice{}: {Label: ownSlices.AsSelector()},
	}
}

// Setup adds the controllers. A Host has no namespace, so its status is the main shard's to write.
// watchesBack says when the cluster will have recovered from the API server's last outage.
func Setup(ctx context.Context, mgr manager.Manager, scope shard.Scope, mainShard bool, clock clock.Clock, watchesBack func() time.Time, prober *Prober) error {
	p := &programs{client: mgr.GetClient(), live: mgr.GetAPIReader(), clock: clock, scope: scope, watchesBack: watchesBack, prober: prober}
	if err := p.setup(ctx, mgr); err != nil || !mainShard {
		return err
	}
	return (&contacts{client: mgr.GetClient(), live: mgr.GetAPIReader(), clock: clock, watchesBack: watchesBack}).setup(mgr)
}

// ReconcileOnce does for one Program what its controller would do next, for when none is running.
func ReconcileOnce(ctx context.Context, c client.Client, key client.ObjectKey, clock clock.Clock) error {
	over, end := context.WithCancel(ctx)
	end() // One look leaves no time to probe.
	p := &programs{client: c, live: c, clock: clock, watchesBack: func() time.Time { return time.Time{} }, prober: NewProber(over, clock)}
	_, err := p.Reconcile(ctx, reconcile.Request{NamespacedName: key})
	return err
}

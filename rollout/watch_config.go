package rollout

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/perch-delivery/perch/config"
)

// rewatchAfter is the pause before a watch that could not be resumed is started anew.
const rewatchAfter = 5 * time.Second

// configChanges reports changes to ConfigMaps and Secrets by name. Unlike an informer it lists
// and keeps none of them, so a cluster's other Secrets cost no memory.
func (r *reconciler) configChanges(names metadata.Interface) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		add := func(requests []reconcile.Request) {
			for _, request := range requests {
				queue.Add(request)
			}
		}
		for _, resource := range []string{"configmaps", "secrets"} {
			go wait.UntilWithContext(ctx, func(ctx context.Context) {
				if err := r.followConfig(ctx, names.Resource(corev1.SchemeGroupVersion.WithResource(resource)), add); err != nil && ctx.Err() == nil {
					log.FromContext(ctx).Error(err, "changes of tracked configuration are not being seen", "resource", resource)
				}
			}, rewatchAfter)
		}
		return nil
	})
}

func (r *reconciler) followConfig(ctx context.Context, names metadata.ResourceInterface, add func([]reconcile.Request)) error {
	now, err := names.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &toolscache.ListWatch{WatchFuncWithContext: names.Watch})
	if err != nil {
		return err
	}
	defer changes.Stop()
	// Anything may have changed while there was no watch.
	add(r.policies(ctx, "", func(p *config.RolloutPolicy) bool { return p.Spec.TrackConfig }))
	for change := range changes.ResultChan() {
		if obj, ok := change.Object.(*metav1.PartialObjectMetadata); ok {
			add(r.forConfig(ctx, obj))
		}
	}
	return nil
}

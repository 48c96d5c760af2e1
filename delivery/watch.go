package delivery

import (
	"context"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/perch-delivery/perch/config"
)

func retryLimiter() workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, retryAfter)
}

var autoscalerRetargeted = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*autoscalingv2.HorizontalPodAutoscaler), e.ObjectNew.(*autoscalingv2.HorizontalPodAutoscaler)
	return before.Spec.ScaleTargetRef != after.Spec.ScaleTargetRef
}}

// delivering finds the Deliveries that have an object.
func (r *reconciler) delivering(ctx context.Context, kind, namespace, name string) (requests []reconcile.Request) {
	var list config.DeliveryList
	if err := r.client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "listing Deliveries")
	}
	for _, d := range list.Items {
		if slices.ContainsFunc(d.Status.Resources, func(r config.Resource) bool { return r.Name == name && r.Kind == kind && r.Namespace == namespace }) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&d)})
		}
	}
	return requests
}

func (r *reconciler) forPolicy(ctx context.Context, obj client.Object) []reconcile.Request {
	requests := r.delivering(ctx, "RolloutPolicy", obj.GetNamespace(), obj.GetName())
	if workload := obj.(*config.RolloutPolicy).Status.Workload; workload != nil {
		requests = append(requests, r.delivering(ctx, "Deployment", obj.GetNamespace(), workload.Name)...)
	}
	return requests
}

func (r *reconciler) forAutoscaler(ctx context.Context, obj client.Object) []reconcile.Request {
	scaled := obj.(*autoscalingv2.HorizontalPodAutoscaler).Spec.ScaleTargetRef
	return r.delivering(ctx, scaled.Kind, obj.GetNamespace(), scaled.Name)
}

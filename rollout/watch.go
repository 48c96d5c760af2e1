package rollout

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayv1beta1 "sigs.k8s.io/gateway-api/apis/v1beta1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/runtime/egress"
	"github.com/perch-delivery/perch/internal/runtime/shard"
	"github.com/perch-delivery/perch/rollout/internal/admit"
	"github.com/perch-delivery/perch/rollout/internal/loop"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/rollout/judge"
	"github.com/perch-delivery/perch/traffic"
)

// workers is high because a reconcile mostly waits on the API server, and a rollback must not queue behind other policies.
const workers = 32

func setupReconciler(ctx context.Context, mgr manager.Manager, clientset kubernetes.Interface, options Options, scope shard.Scope, now clock.Clock, watchesBack func() time.Time, destinations admit.Destinations, hosts judge.Hosts) error {
	kinds, err := servedRouteKinds(mgr.GetRESTMapper())
	if err != nil {
		return err
	}
	judged := make(chan event.GenericEvent, 1024)
	r := &reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), clientset: clientset, events: mgr.GetEventRecorder("perch"),
		clock: now, scope: scope, watchesBack: watchesBack, routeKinds: kinds, watchConfig: map[string]func() error{},
	}
	r.judges = judge.NewPool(mgr.GetClient(), mgr.GetAPIReader(), options.Namespace, now, func(policy types.NamespacedName) {
		select {
		case judged <- event.GenericEvent{Object: &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: policy.Namespace, Name: policy.Name}}}:
		case <-ctx.Done():
		}
	})
	r.loop = loop.Loop{Cluster: r, Analysis: r.judges, Clock: now}
	r.judges.ShareQueries(!options.SeparateQueries)
	r.judges.AskHosts(hosts)
	r.judges.GuardStores(destinations.Queries)
	r.judges.Guard(destinations.Metrics, egress.Guard{Limit: destinations.Hooks.Limit})
	each := handler.EnqueueRequestsFromMapFunc
	b := builder.ControllerManagedBy(mgr).Named("rollout").For(&config.RolloutPolicy{}).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 10*time.Second),
		}).
		WatchesRawSource(source.Channel(judged, firstInLine)).
		Watches(&config.RolloutRun{}, each(labelOwner), builder.WithPredicates(beyondMeasurements)).
		Watches(&config.RolloutRun{}, each(r.forGroup), builder.WithPredicates(mattersToGroup)).
		Watches(&config.RolloutPolicy{}, each(r.forGroup), builder.WithPredicates(mattersToGroup)).
		Watches(&appsv1.ReplicaSet{}, each(r.forReplicaSet)).
		Watches(&corev1.Service{}, each(r.forService)).
		Watches(&config.MetricSource{}, each(r.neighbours), builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	for _, kind := range []client.Object{&appsv1.Deployment{}, &appsv1.StatefulSet{}, &appsv1.DaemonSet{}, &config.Program{}} {
		b = b.Watches(kind, each(r.forWorkload)).Watches(kind, each(r.neighbours), builder.WithPredicates(podLabelsChanged))
	}
	b = r.watchAdministration(b)
	for _, kind := range kinds {
		if err := indexRoutes(ctx, mgr.GetFieldIndexer(), kind); err != nil {
			return err
		}
		b = b.Watches(newRoute(kind), each(r.forRoute))
	}
	if len(kinds) > 0 {
		b = b.Watches(&gatewayv1beta1.ReferenceGrant{}, each(r.neighbours)).
			Watches(&gatewayv1.GatewayClass{}, each(r.neighbours)).
			Watches(&gatewayv1.Gateway{}, each(r.everyone), builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	}
	c, err := b.Build(scope.Limit(b, &config.RolloutPolicyList{}, r, r.leave))
	if err != nil {
		return err
	}
	names, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	for kind, resource := range map[string]string{workload.ConfigMap: "configmaps", workload.Secret: "secrets"} {
		changes := r.configChanges(kind, names.Resource(corev1.SchemeGroupVersion.WithResource(resource)))
		r.watchConfig[kind] = sync.OnceValue(func() error { return c.Watch(changes) })
	}
	return mgr.Add(r.judges)
}

// podLabelsChanged lets through the changes that can make a workload share another's Service.
var podLabelsChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return !maps.Equal(workloads.Of(e.ObjectOld).Template.Labels, workloads.Of(e.ObjectNew).Template.Labels)
}}

// firstInLine puts a new verdict ahead of all other work.
var firstInLine = handler.Funcs{GenericFunc: func(_ context.Context, e event.GenericEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
	queue.(priorityqueue.PriorityQueue[reconcile.Request]).AddWithOpts(priorityqueue.AddOpts{Priority: new(100)}, request(e.Object.GetNamespace(), e.Object.GetName()))
}}

// beyondMeasurements ignores an update that only records new measurements.
var beyondMeasurements = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	was, is := *e.ObjectOld.(*config.RolloutRun), *e.ObjectNew.(*config.RolloutRun)
	for _, run := range []*config.RolloutRun{&was, &is} {
		run.ResourceVersion = ""
		run.Status.Measurements, run.Status.MeasuredAt, run.Status.Evidence, run.Status.Timeline = nil, nil, nil, nil
	}
	return !equality.Semantic.DeepEqual(was, is)
}}

func request(namespace, name string) reconcile.Request {
	return reconcile.Request{NamespacedName: types.NamespacedName{Namespace: namespace, Name: name}}
}

// labelOwner also finds a policy that no longer exists, whose leftovers still need clearing.
func labelOwner(_ context.Context, obj client.Object) []reconcile.Request {
	if name := obj.GetLabels()[keys.Policy]; name != "" {
		return []reconcile.Request{request(obj.GetNamespace(), name)}
	}
	return nil
}

func editors(obj client.Object) (requests []reconcile.Request) {
	for _, policy := range traffic.Editors(obj) {
		requests = append(requests, reconcile.Request{NamespacedName: policy})
	}
	return requests
}

func (r *reconciler) policies(ctx context.Context, namespace string, keep func(*config.RolloutPolicy) bool) (requests []reconcile.Request) {
	var list config.RolloutPolicyList
	if err := r.client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "listing policies")
	}
	for i := range list.Items {
		if policy := &list.Items[i]; keep(policy) {
			requests = append(requests, request(policy.Namespace, policy.Name))
		}
	}
	return requests
}

// neighbours are the policies of an object's namespace, or all for an object that has none.
func (r *reconciler) neighbours(ctx context.Context, obj client.Object) []reconcile.Request {
	return r.policies(ctx, obj.GetNamespace(), func(*config.RolloutPolicy) bool { return true })
}

func (r *reconciler) everyone(ctx context.Context, _ client.Object) []reconcile.Request {
	return r.neighbours(ctx, &corev1.Namespace{})
}

// forWorkload finds a workload's policy, and those that may be waiting to attach to it.
func (r *reconciler) forWorkload(ctx context.Context, obj client.Object) []reconcile.Request {
	return append(labelOwner(ctx, obj), r.policies(ctx, obj.GetNamespace(), func(p *config.RolloutPolicy) bool {
		return p.Status.Workload == nil || p.Status.Workload.Name == obj.GetName()
	})...)
}

func (r *reconciler) forReplicaSet(ctx context.Context, rs client.Object) []reconcile.Request {
	owner := metav1.GetControllerOf(rs)
	if owner == nil || owner.Kind != "Deployment" {
		return labelOwner(ctx, rs)
	}
	return r.forWorkload(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: rs.GetNamespace(), Name: owner.Name}})
}

// forService finds the policies that name a Service, have edited or made it, or have pods that it selects.
func (r *reconciler) forService(ctx context.Context, obj client.Object) []reconcile.Request {
	selector := labels.SelectorFromValidatedSet(traffic.Selector(obj.(*corev1.Service)))
	return slices.Concat(labelOwner(ctx, obj), editors(obj), r.policies(ctx, obj.GetNamespace(), func(p *config.RolloutPolicy) bool {
		return p.Spec.Service == obj.GetName() || !meta.IsStatusConditionTrue(p.Status.Conditions, config.ConditionReady) ||
			p.Status.Accepted != nil && selector.Matches(labels.Set(p.Status.Accepted.Template.Labels))
	}))
}

func (r *reconciler) forRoute(ctx context.Context, route client.Object) []reconcile.Request {
	requests := append(editors(route), r.forCandidateRoute(ctx, route)...)
	for _, service := range traffic.Backends(route.(*unstructured.Unstructured)) {
		requests = append(requests, r.policies(ctx, service.Namespace, func(p *config.RolloutPolicy) bool { return p.Spec.Service == service.Name })...)
	}
	return requests
}

package hosts

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/runtime/shard"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/hosts/placement"
	"github.com/perch-delivery/perch/rollout/internal/loop"
)

// byProgram indexes processes by their Program's namespace and name.
const byProgram = "program"

// programs keeps each Program's processes and endpoints as its status wants them.
type programs struct {
	client      client.Client
	live        client.Reader
	clock       clock.Clock
	scope       shard.Scope
	watchesBack func() time.Time
	prober      *Prober
	// refusals has a refusal for each Program whose last plan failed.
	refusals sync.Map
}

// refusal is a write that keeps failing.
type refusal struct {
	since   time.Time
	message string
}

func programOf(process client.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: process.GetLabels()[keys.ProgramNamespace], Name: process.GetLabels()[keys.Program]}
}

func (r *programs) setup(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &config.HostProcess{}, byProgram, func(p client.Object) []string { return []string{programOf(p).String()} }); err != nil {
		return err
	}
	to := func(find func(client.Object) types.NamespacedName) handler.EventHandler {
		return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []reconcile.Request {
			if key := find(obj); key.Namespace != "" && key.Name != "" {
				return []reconcile.Request{{NamespacedName: key}}
			}
			return nil
		})
	}
	b := builder.ControllerManagedBy(mgr).For(&config.Program{}).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 5*time.Second),
		}).
		Watches(&config.Host{}, handler.EnqueueRequestsFromMapFunc(r.forHost)).
		Watches(&config.HostProcess{}, to(programOf)).
		Watches(&corev1.Service{}, to(func(s client.Object) types.NamespacedName {
			return types.NamespacedName{Namespace: s.GetNamespace(), Name: s.(*corev1.Service).Spec.Selector[keys.Program]}
		})).
		Watches(&discoveryv1.EndpointSlice{}, to(func(s client.Object) types.NamespacedName {
			return types.NamespacedName{Namespace: s.GetNamespace(), Name: s.GetLabels()[keys.Program]}
		}))
	b.WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		r.prober.onChange(func(program types.NamespacedName) { queue.Add(reconcile.Request{NamespacedName: program}) })
		return nil
	}))
	return b.Complete(r.scope.Limit(b, &config.ProgramList{}, r, func(_ context.Context, req reconcile.Request) {
		r.refusals.Delete(req.NamespacedName)
		r.prober.forget(req.NamespacedName)
	}))
}

func (r *programs) forHost(ctx context.Context, host client.Object) (requests []reconcile.Request) {
	for _, namespace := range host.(*config.Host).Spec.Namespaces {
		var list config.ProgramList
		if err := r.client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			log.FromContext(ctx).Error(err, "listing programs")
		}
		for i := range list.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
		}
	}
	return requests
}

// Reconcile decides from the cache whether there is work. If there is, it decides again from a live read, so a stale cache stops no process.
func (r *programs) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	w, err := r.decide(ctx, r.client, req.NamespacedName)
	if err == nil && w.writes() {
		w, err = r.decide(ctx, r.live, req.NamespacedName)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	if w.Program == nil {
		r.prober.forget(req.NamespacedName)
	} else {
		r.prober.follow(req.NamespacedName, w.plan.Probe)
	}
	if w.writes() {
		if serves, err := r.scope.Confirm(ctx, req.Namespace); !serves {
			return reconcile.Result{}, err
		}
		err = r.act(ctx, w)
	}
	switch {
	case stale(err):
		return reconcile.Result{RequeueAfter: loop.Soon / 5}, nil
	case err != nil:
		last, _ := r.refusals.LoadOrStore(req.NamespacedName, refusal{since: r.clock.Now()})
		r.refusals.Store(req.NamespacedName, refusal{last.(refusal).since, err.Error()})
		return reconcile.Result{}, err
	}
	if _, recovered := r.refusals.LoadAndDelete(req.NamespacedName); recovered {
		return reconcile.Result{RequeueAfter: loop.Soon}, nil
	}
	return reconcile.Result{RequeueAfter: w.plan.Recheck}, nil
}

func stale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}

// work is one decision, and what it was made from. Without a Program, only orders that are done with are deleted:
// the processes of a Program whose finalizer was taken off run on.
type work struct {
	placement.Input
	plan placement.Plan
	// values are those that orders are waiting for, by their version's hash.
	values map[string]values
}

func (w *work) statusChanged() bool {
	return w.Program != nil && !change.Same(w.plan.Status, w.Program.Status)
}

// finalizerIsWrong reports whether the Program lacks its finalizer, or no longer needs it.
func (w *work) finalizerIsWrong() bool {
	if w.Program == nil {
		return false
	}
	has := controllerutil.ContainsFinalizer(w.Program, keys.ProgramFinalizer)
	return has && w.plan.Done || !has && w.Program.DeletionTimestamp == nil
}

func (w *work) writes() bool {
	return w.statusChanged() || w.finalizerIsWrong() || len(w.plan.Endpoints)+len(w.plan.Orders)+len(w.values) > 0
}

func (r *programs) decide(ctx context.Context, from client.Reader, key types.NamespacedName) (*work, error) {
	w := &work{values: map[string]values{}}
	if err := r.observe(ctx, from, key, &w.Input); err != nil {
		return nil, err
	}
	if w.Program == nil {
		for i := range w.Processes {
			w.plan.Orders = append(w.plan.Orders, placement.Forget(&w.Processes[i]).Writes...)
		}
		return w, nil
	}
	for i := range w.Processes {
		version := w.Processes[i].Spec.Version
		if !needsValues(&w.Processes[i]) || w.values[version.Hash] != nil || w.Unreadable[version.Hash] != "" {
			continue
		}
		if found, err := r.valuesFor(ctx, w.Program, version.Hash); err != nil {
			w.Unreadable[version.Hash] = err.Error()
		} else if found != nil {
			w.values[version.Hash] = found
		}
	}
	w.plan = placement.Decide(&w.Input)
	return w, nil
}

// valuesFor takes the version from the Program's status, and never from an order, which anyone with rights in a host's namespace could write.
func (r *programs) valuesFor(ctx context.Context, p *config.Program, hash string) (values, error) {
	if stable := p.Status.Stable; stable != nil && stable.Hash == hash {
		return r.readValues(ctx, p.Namespace, *stable)
	}
	if candidate := p.Status.Candidate; candidate != nil && candidate.Hash == hash {
		return r.readValues(ctx, p.Namespace, candidate.ProgramVersion)
	}
	return nil, nil
}

// observe reads the Services after the Program. A run pins them before it asks for a candidate, so that is never seen without the pin.
func (r *programs) observe(ctx context.Context, from client.Reader, key types.NamespacedName, in *placement.Input) error {
	in.Program = &config.Program{}
	if err := from.Get(ctx, key, in.Program); apierrors.IsNotFound(err) {
		in.Program = nil
	} else if err != nil {
		return err
	}
	var own client.ListOption = client.MatchingFields{byProgram: key.String()}
	if from == r.live {
		own = client.MatchingLabels{keys.ProgramNamespace: key.Namespace, keys.Program: key.Name}
	}
	var processes config.HostProcessList
	var hosts config.HostList
	var services corev1.ServiceList
	var endpoints discoveryv1.EndpointSliceList
	namespace, shared := client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy
	err := cmp.Or(from.List(ctx, &processes, own, shared), r.client.List(ctx, &hosts, shared), from.List(ctx, &services, namespace, shared),
		from.List(ctx, &endpoints, namespace, client.MatchingLabels(labels.Merge(ownSlices, labels.Set{keys.Program: key.Name})), shared))
	slices.SortFunc(services.Items, func(a, b corev1.Service) int { return cmp.Compare(a.Name, b.Name) })
	in.Processes, in.Hosts, in.Services, in.Slices = processes.Items, hosts.Items, services.Items, endpoints.Items
	in.Now, in.WatchesBack, in.Probes, in.Unreadable = r.clock.Now(), r.watchesBack(), r.prober.results(key), map[string]string{}
	if last, failing := r.refusals.Load(key); failing && r.clock.Since(last.(refusal).since) > loop.RefusalGrace {
		in.WriteError = last.(refusal).message
	}
	return err
}

func (r *programs) act(ctx context.Context, w *work) error {
	if w.finalizerIsWrong() {
		return r.setFinalizer(ctx, w.Program, !w.plan.Done)
	}
	if w.statusChanged() {
		updated := w.Program.DeepCopy()
		updated.Status = *w.plan.Status.DeepCopy()
		if err := r.client.Status().Update(ctx, updated); err != nil {
			return err
		}
	}
	var worst error
	note := func(err error) {
		// A host or a tenant that is being deleted takes nothing new.
		if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) && (worst == nil || stale(worst)) {
			worst = err
		}
	}
	for _, write := range w.plan.Endpoints {
		if note(r.write(ctx, write)); worst != nil {
			return worst
		}
	}
	for _, write := range w.plan.Orders {
		note(r.write(ctx, write))
	}
	for i := range w.Processes {
		if order := &w.Processes[i]; w.mayHaveValues(order) {
			note(r.provide(ctx, order, w.values[order.Spec.Version.Hash]))
		}
	}
	return worst
}

// mayHaveValues keeps secrets from any order that the decision has not taken as one of the Program's, on a host that it may use.
func (w *work) mayHaveValues(order *config.HostProcess) bool {
	return needsValues(order) && w.values[order.Spec.Version.Hash] != nil && slices.Contains(w.plan.Wanted, client.ObjectKeyFromObject(order))
}

func (r *programs) setFinalizer(ctx context.Context, p *config.Program, wanted bool) error {
	after := p.DeepCopy()
	if controllerutil.RemoveFinalizer(after, keys.ProgramFinalizer); wanted {
		controllerutil.AddFinalizer(after, keys.ProgramFinalizer)
	}
	return r.client.Patch(ctx, after, client.MergeFromWithOptions(p, client.MergeFromWithOptimisticLock{}))
}

func (r *programs) write(ctx context.Context, write change.Write) (err error) {
	obj := write.Object.DeepCopyObject().(client.Object)
	switch write.Verb {
	case change.Create:
		err = r.client.Create(ctx, obj)
	case change.Delete:
		err = client.IgnoreNotFound(r.client.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}))
	default:
		err = r.client.Patch(ctx, obj, client.MergeFromWithOptions(write.Before, client.MergeFromWithOptimisticLock{}))
	}
	kind, _ := r.client.GroupVersionKindFor(obj)
	what := fmt.Sprintf("%s %s %s", write.Verb, kind.Kind, obj.GetName())
	if err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	log.FromContext(ctx).Info(what, "why", write.Why)
	return nil
}

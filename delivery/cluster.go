package delivery

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/delivery/internal/compact"
	"github.com/perch-delivery/perch/delivery/internal/decide"
	"github.com/perch-delivery/perch/delivery/internal/plan"
	"github.com/perch-delivery/perch/delivery/internal/target"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

func namespacesOf[T any](items []T, namespace func(T) string) []string {
	set := map[string]bool{}
	for _, item := range items {
		set[namespace(item)] = true
	}
	delete(set, "")
	return slices.Sorted(maps.Keys(set))
}

// list treats a kind that the cluster lacks as having no objects.
func list(ctx context.Context, from client.Reader, into client.ObjectList, namespace string) error {
	if err := from.List(ctx, into, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); !meta.IsNoMatchError(err) {
		return err
	}
	return nil
}

// readAutoscalers includes those of the revision, so that its first apply does not reset the replicas.
func (o *observation) readAutoscalers(ctx context.Context, prepared []*unstructured.Unstructured) error {
	var autoscalers []autoscalingv2.HorizontalPodAutoscaler
	for _, namespace := range namespacesOf(prepared, (*unstructured.Unstructured).GetNamespace) {
		var found autoscalingv2.HorizontalPodAutoscalerList
		if err := list(ctx, o.cached, &found, namespace); err != nil {
			return err
		}
		autoscalers = append(autoscalers, found.Items...)
	}
	for _, u := range prepared {
		var coming autoscalingv2.HorizontalPodAutoscaler
		if u.GetKind() == "HorizontalPodAutoscaler" && runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &coming) == nil {
			autoscalers = append(autoscalers, coming)
		}
	}
	for _, a := range autoscalers {
		scaled := a.Spec.ScaleTargetRef
		o.options.Autoscaled[plan.Key{
			GroupKind:      schema.FromAPIVersionAndKind(scaled.APIVersion, scaled.Kind).GroupKind(),
			NamespacedName: types.NamespacedName{Namespace: a.Namespace, Name: scaled.Name},
		}] = true
	}
	return nil
}

// maxPruneDelay bounds how long another Delivery's slow polling can delay a prune.
const maxPruneDelay = 5 * time.Minute

// readOthers reads the other Deliveries. For a user without cluster-wide rights, it reads only this namespace.
func (o *observation) readOthers(ctx context.Context) error {
	var all config.DeliveryList
	err := list(ctx, o.cached, &all, "")
	if apierrors.IsForbidden(err) {
		err = list(ctx, o.cached, &all, o.Delivery.Namespace)
	}
	o.DeliveredBy, o.PlannedBy = map[plan.Key]string{}, map[plan.Key]string{}
	for _, other := range all.Items {
		name := client.ObjectKeyFromObject(&other)
		if name == client.ObjectKeyFromObject(o.Delivery) {
			continue
		}
		// Only the copy in this loop is changed. If it cannot be unpacked, that Delivery says so.
		_ = compact.Unpack(&other.Status)
		for _, r := range other.Status.Resources {
			if !r.Obsolete {
				o.DeliveredBy[plan.KeyOf(r.ObjectRef)] = name.String()
			}
		}
		theirs := cmp.Or(other.Status.Plan, &config.DeliveryPlan{})
		for _, change := range theirs.Changes {
			if change.Action != config.ActionDelete {
				o.PlannedBy[plan.KeyOf(change.ObjectRef)] = name.String()
			}
		}
		if o.Wanted != nil && other.Spec.Source.URL() == o.Delivery.Spec.Source.URL() && theirs.Revision.Source != o.Wanted.Revision.Source {
			o.PruneDelay = max(o.PruneDelay, min(cmp.Or(other.Spec.Interval.Get(), defaultInterval)+retryAfter, maxPruneDelay))
		}
	}
	return err
}

// readRollouts bypasses the cache until the revision has its verdict, because an outdated policy would give the wrong one.
// It comes after the objects, since the webhook updates a policy before its workload changes.
func (o *observation) readRollouts(ctx context.Context) error {
	namespaces := namespacesOf(o.Delivery.Status.Resources, func(r config.Resource) string { return r.Namespace })
	if o.Wanted != nil {
		namespaces = namespacesOf(slices.Concat(namespaces, namespacesOf(o.Wanted.Objects, func(o plan.Object) string { return o.Namespace })), func(name string) string { return name })
	}
	open := o.head() != nil && o.head().Health != config.HealthHealthy
	for _, live := range o.Inventory {
		open = open || live.GetAnnotations()[keys.Origin] != ""
	}
	from := o.cached
	if open {
		from = o.live
	}
	o.Policies = map[types.NamespacedName]*config.RolloutPolicy{}
	for _, namespace := range namespaces {
		var policies config.RolloutPolicyList
		var runs config.RolloutRunList
		if err := list(ctx, from, &policies, namespace); err != nil {
			return err
		}
		for i := range policies.Items {
			o.Policies[client.ObjectKeyFromObject(&policies.Items[i])] = &policies.Items[i]
		}
		if open && len(policies.Items) > 0 && !o.planOnly {
			if err := list(ctx, o.live, &runs, namespace); err != nil {
				return err
			}
			o.Runs = append(o.Runs, slices.DeleteFunc(runs.Items, func(run config.RolloutRun) bool { return run.Spec.Rehearsal != nil })...)
		}
	}
	return nil
}

// readServices comes after the policies, which name them.
func (o *observation) readServices(ctx context.Context) (err error) {
	if o.Wanted != nil {
		o.Services, err = o.target.Read(ctx, o.ServicesToRead(o.Delivery, o.Wanted))
	}
	return err
}

// readStorageClasses finds out which of the unbound claims wait for a pod. A class that cannot be read counts as binding at once.
func (o *observation) readStorageClasses(ctx context.Context) error {
	o.LateBinding = map[string]bool{}
	for _, live := range o.Inventory {
		name := decide.UnboundClass(live)
		if _, read := o.LateBinding[name]; read || name == "" || o.planOnly {
			continue
		}
		var class storagev1.StorageClass
		if err := o.live.Get(ctx, client.ObjectKey{Name: name}, &class); client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
			return err
		}
		o.LateBinding[name] = ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
	}
	return nil
}

// blameNamespace finds the true cause of a missing right in a namespace that is being deleted.
func (o *observation) blameNamespace(ctx context.Context, err error) error {
	var namespace corev1.Namespace
	if forbidden, is := errors.AsType[*target.ForbiddenError](err); is && forbidden.Namespace != "" &&
		o.live.Get(ctx, client.ObjectKey{Name: forbidden.Namespace}, &namespace) == nil && namespace.DeletionTimestamp != nil {
		return &target.TerminatingError{What: "namespace " + namespace.Name}
	}
	return err
}

// readPods comes after the storage classes.
func (o *observation) readPods(ctx context.Context) error {
	namespaces := namespacesOf(o.watched(), func(r config.Resource) string {
		key := plan.KeyOf(r.ObjectRef)
		if live := o.Inventory[key]; live != nil && !o.planOnly && (o.Delivery.Spec.Prune && r.Obsolete && key.Group == "" || o.LateBinding[decide.UnboundClass(live)] || o.mayHoldUp(r)) {
			return r.Namespace
		}
		return ""
	})
	for _, namespace := range namespaces {
		var pods corev1.PodList
		if err := list(ctx, o.live, &pods, namespace); err != nil {
			return err
		}
		o.Pods = append(o.Pods, pods.Items...)
	}
	return nil
}

// mayHoldUp reports whether a resource is a running hook, and a revision may be waiting to begin.
func (o *observation) mayHoldUp(r config.Resource) bool {
	return o.Wanted != nil && plan.Begins(o.Delivery, o.Wanted.Content) &&
		slices.ContainsFunc(o.Delivery.Status.Hooks, func(h config.SyncHook) bool { return h.ObjectRef == r.ObjectRef && h.State == config.SyncHookRunning })
}

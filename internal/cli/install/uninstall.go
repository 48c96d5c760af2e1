package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
)

// Uninstall stops the controllers, removes their admission objects and detaches every policy. It refuses while a workload is held.
// If it fails it starts the controllers again, which restore what it had removed.
func (i *Installation) Uninstall(ctx context.Context) (err error) {
	if i.ambiguous {
		return errors.New("the cluster has several shards: choose one with --controller-namespace; perch doctor lists them")
	}
	if _, err := i.idlePolicies(ctx); err != nil {
		return err
	}
	// The delivery controller goes first: it starts releases, and must never run without its admission policy.
	controllers := []string{deliveryController, keys.Installation}
	for _, name := range controllers {
		scale := &autoscalingv1.Scale{}
		if err := i.client.SubResource("scale").Get(ctx, &appsv1.Deployment{ObjectMeta: i.named(name)}, scale); client.IgnoreNotFound(err) != nil {
			return err
		}
		if replicas := scale.Spec.Replicas; replicas > 0 {
			defer func() {
				if err != nil {
					ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
					defer cancel()
					err = errors.Join(err, i.scale(ctx, name, replicas))
				}
			}()
		}
		if err := i.stop(ctx, name, scale); err != nil {
			return err
		}
	}
	// A release may have begun meanwhile. None can now, since the hold fails closed.
	policies, err := i.idlePolicies(ctx)
	if err != nil {
		return err
	}
	if err := i.unregister(ctx, controllers); err != nil {
		return err
	}
	if err := errors.Join(i.detach(ctx, policies...), i.releaseRuns(ctx), i.releasePrograms(ctx)); err != nil {
		return err
	}
	if len(i.others()) > 0 {
		i.say("This shard is stopped, its webhooks are removed, and its workloads are no longer guarded. The other shards go on.")
		return nil
	}
	i.say("The controller is stopped, its webhooks are removed, and no workload is guarded.")
	return nil
}

// unregister removes the admission objects, and the controllers' leases.
func (i *Installation) unregister(ctx context.Context, controllers []string) error {
	var registered []client.Object
	switch own, found := i.registeredAs(); {
	case !found:
	case own.Name != "":
		registered = append(registration(own), holds(own)...)
	default:
		registered = append(registration(own), admissionPolicy(deliveryController)...)
		if err := i.switchOff(ctx, holds(own)); err != nil {
			return err
		}
	}
	for _, name := range controllers {
		registered = append(registered, &coordinationv1.Lease{ObjectMeta: i.named(name)})
	}
	for _, obj := range registered {
		if err := i.client.Delete(ctx, obj); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// switchOff leaves the bindings in place, refusing nothing. Once the last one with a built-in kind for its parameters is deleted, an API
// server stops following that kind until it restarts (kubernetes/kubernetes#130887), and a later installation would not hold while it is down.
func (i *Installation) switchOff(ctx context.Context, objects []client.Object) error {
	for _, obj := range objects {
		if _, ok := obj.(*admissionv1.ValidatingAdmissionPolicyBinding); !ok {
			continue
		}
		if err := i.client.Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"validationActions":["Audit"]}}`))); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// idlePolicies lists every policy, including deleted ones whose label is still on a workload. It fails unless all are between releases.
func (i *Installation) idlePolicies(ctx context.Context) ([]types.NamespacedName, error) {
	var policies config.RolloutPolicyList
	var runs config.RolloutRunList
	guarded, err := workloads.List(ctx, i.listOwn, client.HasLabels{keys.Policy})
	if err := cmp.Or(i.listOwn(ctx, &policies), i.listOwn(ctx, &runs), err); err != nil {
		return nil, err
	}
	all, busy := sets.New[types.NamespacedName](), sets.New[types.NamespacedName]()
	for _, policy := range policies.Items {
		all.Insert(client.ObjectKeyFromObject(&policy))
	}
	for _, run := range runs.Items {
		if policy := labelledPolicy(&run); slices.Contains(run.Finalizers, keys.Finalizer) {
			busy.Insert(policy)
			i.say("%s: run %s is under way. Wait for it to end, or run: perch undo %s -n %s", policy, run.Name, policy.Name, policy.Namespace)
		}
	}
	for _, w := range guarded {
		policy := labelledPolicy(w.Object)
		all.Insert(policy)
		if w.Held() && !busy.Has(policy) {
			busy.Insert(policy)
			i.say("%s: %s is held with a template that was not promoted. Set the template back with: perch undo %s -n %s", policy, w.Title(), policy.Name, policy.Namespace)
		}
	}
	if busy.Len() > 0 {
		return nil, errors.New("not uninstalling while a workload is held, since it would stay so. If no controller is running, perch detach frees it")
	}
	return all.UnsortedList(), nil
}

// stop returns once no controller can register or attach any more.
func (i *Installation) stop(ctx context.Context, name string, scale *autoscalingv1.Scale) error {
	if scale.Status.Selector != "" {
		if err := i.scale(ctx, name, 0); err != nil {
			return err
		}
		selector, err := labels.Parse(scale.Status.Selector)
		if err != nil {
			return err
		}
		err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
			var pods corev1.PodList
			err := i.client.List(ctx, &pods, client.InNamespace(i.namespace), client.MatchingLabelsSelector{Selector: selector})
			return !slices.ContainsFunc(pods.Items, i.mayRun), err
		})
		if err != nil {
			return fmt.Errorf("waiting for the controller's pods to stop: %w", err)
		}
	}
	leader, err := i.leaderOf(ctx, name)
	if leader != "" {
		return fmt.Errorf("a controller that is not the chart's is running (%s): stop it first", leader)
	}
	return err
}

// mayRun is false for a pod that is past its grace period, as on a node that is lost.
func (i *Installation) mayRun(pod corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	return !ended && (pod.DeletionTimestamp == nil || i.clock.Now().Before(pod.DeletionTimestamp.Time))
}

func (i *Installation) scale(ctx context.Context, name string, replicas int32) error {
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas))
	return i.client.SubResource("scale").Patch(ctx, &appsv1.Deployment{ObjectMeta: i.named(name)}, patch, client.WithSubResourceBody(&autoscalingv1.Scale{}))
}

// releaseRuns removes the alert finalizer, even from runs whose events are not queued yet. It would otherwise keep a namespace from being deleted.
func (i *Installation) releaseRuns(ctx context.Context) error {
	var runs config.RolloutRunList
	if err := i.listOwn(ctx, &runs); err != nil {
		return err
	}
	for _, run := range runs.Items {
		before := client.MergeFromWithOptions(run.DeepCopy(), client.MergeFromWithOptimisticLock{})
		if !controllerutil.RemoveFinalizer(&run, keys.AlertFinalizer) {
			continue
		}
		if err := i.client.Patch(ctx, &run, before); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		i.say("%s: the events of run %s will not be sent as alerts", labelledPolicy(&run), run.Name)
	}
	return nil
}

package admit

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/reason"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/rollout/internal/workload/deployment"
)

// incomingFor is how long a policy expects an admitted update, which a later webhook or a quota may yet refuse.
const incomingFor = 20 * time.Second

// hold pauses a guarded Deployment whose template is not the accepted one. It only ever
// pauses: the controller unpauses, once it has put back whatever a run changed.
func (w *Webhooks) hold(ctx context.Context, req admission.Request) admission.Response {
	stored, incoming, err := decode[appsv1.Deployment](req)
	if err != nil {
		return malformed(err)
	}
	after := incoming.DeepCopy()
	if w.fromSelf(req) {
		delete(after.Annotations, keys.Probe)
		if deployment.Held(after) && !stored.Spec.Paused {
			deployment.PausedField.Disown(after)
		}
		return patchedDeployment(*incoming, *after)
	}
	var policy *config.RolloutPolicy
	if dryRun(req) || !mayRelease(stored, incoming) {
		policy, _ = guardOf(ctx, w.Client, config.KindDeployment, stored) // If the cache cannot say, the API server will.
	}
	if policy == nil {
		if policy, err = guardOf(ctx, w.Live, config.KindDeployment, stored); err != nil {
			return failed(err)
		}
	}
	if policy == nil {
		return admission.Allowed("")
	}
	warning := ApplyHold(stored, after, policy)
	if deployment.Held(after) && !dryRun(req) && startsWork(stored, after) {
		if err := w.announce(ctx, policy, stored, after); err != nil {
			return failed(err)
		}
	}
	response := patchedDeployment(*incoming, *after)
	if warning != "" {
		response = response.WithWarnings(warning)
	}
	return response
}

// patchedDeployment leaves out of the comparison the bulky parts that did not change, which would be half of this webhook's time.
func patchedDeployment(before, after appsv1.Deployment) admission.Response {
	dropIfEqual(&before.ManagedFields, &after.ManagedFields)
	dropIfEqual(&before.Spec.Template, &after.Spec.Template)
	dropIfEqual(&before.Status, &after.Status)
	return patched(&before, &after)
}

func dropIfEqual[T any](a, b *T) {
	if reflect.DeepEqual(a, b) {
		var zero T
		*a, *b = zero, zero
	}
}

// mayRelease reports whether the answer to an update depends on the accepted template. The cache may not have the last promotion yet.
func mayRelease(stored, update *appsv1.Deployment) bool {
	return !workload.SameTemplate(stored.Spec.Template, update.Spec.Template) || stored.Spec.Paused && !update.Spec.Paused && !deployment.Held(stored)
}

func guardOf(ctx context.Context, from client.Reader, kind string, obj client.Object) (*config.RolloutPolicy, error) {
	name := obj.GetLabels()[keys.Policy]
	if name == "" {
		return nil, nil
	}
	policy := &config.RolloutPolicy{}
	if err := from.Get(ctx, client.ObjectKey{Namespace: obj.GetNamespace(), Name: name}, policy); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if status := policy.Status; status.Accepted == nil || status.Workload == nil || status.Workload.Name != obj.GetName() ||
		cmp.Or(status.Workload.Kind, config.KindDeployment) != kind {
		return nil, nil
	}
	return policy, nil
}

// ApplyHold edits an update so that it stays guarded, and returns what its author should be told.
// The label and the annotations come from the stored object: `kubectl replace` strips them, and `kubectl rollout undo` brings back old ones.
func ApplyHold(stored, update *appsv1.Deployment, policy *config.RolloutPolicy) string {
	metav1.SetMetaDataLabel(&update.ObjectMeta, keys.Policy, policy.Name)
	delete(update.Annotations, keys.Held)
	deployment.DropRetiringMark(&update.Spec.Template)
	workload.UseOriginals(&update.Spec.Template.Spec, policy.Status.Accepted.Config)
	if mark := stored.Spec.Template.Annotations[keys.Config]; mark != "" && update.Spec.Template.Annotations[keys.Config] == "" &&
		workload.SameAsWritten(stored.Spec.Template, update.Spec.Template) {
		metav1.SetMetaDataAnnotation(&update.Spec.Template.ObjectMeta, keys.Config, mark)
	}
	changed := !workload.SameTemplate(stored.Spec.Template, update.Spec.Template)
	accepted := workload.SameTemplate(policy.Status.Accepted.Template, update.Spec.Template)
	resumed := stored.Spec.Paused && !update.Spec.Paused
	switch {
	case deployment.Held(stored) && update.Spec.Paused:
		deployment.Hold(update)
	case update.Spec.Paused:
		return "" // The user's own pause.
	case deployment.Held(stored), !accepted && (changed || resumed):
		deployment.Hold(update)
		deployment.PausedField.Disown(update)
	}
	switch problem := setupProblem(policy); {
	case !deployment.Held(update) || accepted:
		return ""
	case machine.Record{Policy: policy}.Temporary():
		return "Perch holds this template for a few seconds, until its rehearsal has ended. It then rolls out as usual"
	case !changed && deployment.Held(stored):
		return fmt.Sprintf("Perch keeps this Deployment paused until its template is promoted or reverted; see: perch status %s -n %s", policy.Name, policy.Namespace)
	case problem != "":
		return fmt.Sprintf("Perch holds this template, and may not be able to release it: %s", problem)
	}
	return fmt.Sprintf("Perch holds this template and releases it in steps; follow it with: perch status %s -n %s --watch", policy.Name, policy.Namespace)
}

func setupProblem(policy *config.RolloutPolicy) string {
	if c := meta.FindStatusCondition(policy.Status.Conditions, config.ConditionStalled); c != nil && policy.Status.Rejected == nil {
		return c.Message
	}
	return ""
}

func startsWork(stored, update *appsv1.Deployment) bool {
	return !deployment.Held(stored) || !workload.SameTemplate(stored.Spec.Template, update.Spec.Template)
}

// statusWrite is the resourceVersion of a Deployment before and after this webhook cleared its failure.
type statusWrite struct{ from, to string }

// announce removes the last release's verdict before the next template is stored, so
// that `helm --wait` and `kubectl rollout status` cannot take it for the new one's.
func (w *Webhooks) announce(ctx context.Context, policy *config.RolloutPolicy, stored, update *appsv1.Deployment) error {
	err := w.expect(ctx, policy, config.Incoming{Generation: stored.Generation + 1}, reason.TemplateChanged, "Deployment "+stored.Name+" is getting a new template")
	if err != nil {
		return err
	}
	cleared := stored.DeepCopy()
	return w.clearFailure(ctx, stored, cleared, update, deployment.ClearFailed(cleared, metav1.NewTime(w.Clock.Now())))
}

// clearFailure gives the stored workload the status of cleared, if it had failed. That makes the API server try the update
// again. One that names a resourceVersion, as `kubectl replace` does, must not conflict with that write alone.
func (w *Webhooks) clearFailure(ctx context.Context, stored, cleared, update client.Object, hadFailed bool) error {
	if last, ok := w.cleared.Get(stored.GetUID()); ok && last == (statusWrite{update.GetResourceVersion(), stored.GetResourceVersion()}) {
		update.SetResourceVersion(stored.GetResourceVersion())
	}
	if !hadFailed {
		return nil
	}
	err := w.Client.Status().Patch(ctx, cleared, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{}))
	if err != nil && !apierrors.IsConflict(err) { // After a conflict the API server asks again.
		return fmt.Errorf("clearing the last rollback from %s: %w", stored.GetName(), err)
	}
	w.cleared.Add(stored.GetUID(), statusWrite{stored.GetResourceVersion(), cleared.GetResourceVersion()})
	return nil
}

// expect makes a policy Reconciling until a change is stored.
func (w *Webhooks) expect(ctx context.Context, policy *config.RolloutPolicy, change config.Incoming, why reason.Reason, message string) error {
	now := metav1.NewTime(w.Clock.Now())
	change.Expires = metav1.NewTime(now.Add(incomingFor))
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	err := retry.RetryOnConflict(backoff, func() error {
		policy.Status.Incoming = &change
		machine.SetCondition(policy, config.ConditionReconciling, why, message, now)
		err := w.Client.Status().Update(ctx, policy)
		if apierrors.IsConflict(err) {
			fresh := &config.RolloutPolicy{}
			if err := w.Live.Get(ctx, client.ObjectKeyFromObject(policy), fresh); err != nil {
				return err
			}
			policy = fresh
		}
		return err
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("marking policy %s as Reconciling: %w", policy.Name, err)
	}
	return nil
}

package rollout

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/podlogs"
	"github.com/perch-delivery/perch/internal/text/plain"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

// WriteStatus implements loop.Writer.
func (r *reconciler) WriteStatus(ctx context.Context, obj change.Object) (string, error) {
	obj = obj.DeepCopyObject().(client.Object) // The client writes the answer into its argument.
	err := r.client.Status().Update(ctx, obj)
	return obj.GetResourceVersion(), err
}

// Write implements loop.Writer.
func (r *reconciler) Write(ctx context.Context, write change.Write, resourceVersion string) error {
	kind, _ := r.client.GroupVersionKindFor(write.Object)
	what := fmt.Sprintf("%s %s %s", write.Verb, kind.Kind, write.Object.GetName())
	if err := r.perform(ctx, write, resourceVersion); err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	log.FromContext(ctx).Info(what, "why", write.Why)
	return nil
}

func (r *reconciler) perform(ctx context.Context, write change.Write, resourceVersion string) error {
	obj := write.Object.DeepCopyObject().(client.Object)
	var patch client.Patch
	if write.Before != nil {
		before := write.Before.DeepCopyObject().(client.Object)
		before.SetResourceVersion(resourceVersion)
		patch = client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
	}
	switch write.Verb {
	case change.Create:
		return r.client.Create(ctx, obj)
	case change.Update:
		return r.client.Patch(ctx, obj, patch)
	case change.UpdateStatus:
		return r.client.Status().Patch(ctx, obj, patch)
	case change.Delete:
		return r.client.Delete(ctx, obj, client.PropagationPolicy(metav1.DeletePropagationBackground),
			client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())})
	case change.Attach:
		if err := r.probeHold(ctx, obj, patch); err != nil {
			return err
		}
		return r.client.Patch(ctx, obj, patch)
	case change.Evict:
		eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(obj.GetUID()))}}
		if err := r.client.SubResource("eviction").Create(ctx, obj, eviction); !apierrors.IsTooManyRequests(err) {
			return err
		}
		return nil // A later reconcile asks again.
	case change.KeepLogs:
		// Missing logs are never a reason to keep a bad candidate running.
		logs := podlogs.Store{Clientset: r.clientset, Home: r.scope.Home()}
		if err := logs.Keep(ctx, obj.(*config.RolloutRun), write.Pods); err != nil {
			log.FromContext(ctx).Error(err, "the candidate's logs were not kept")
		}
		return nil
	}
	return fmt.Errorf("unknown verb %q", write.Verb)
}

// probeHold tries the attaching write as a dry run, with an annotation that Perch's webhook removes.
// So no policy is Ready before that webhook is really called.
func (r *reconciler) probeHold(ctx context.Context, deployment client.Object, patch client.Patch) error {
	probe := deployment.DeepCopyObject().(client.Object)
	annotations := probe.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[keys.Probe] = "true"
	probe.SetAnnotations(annotations)
	data, err := patch.Data(probe)
	if err != nil {
		return err
	}
	answer := deployment.DeepCopyObject().(client.Object)
	if err := r.client.Patch(ctx, answer, client.RawPatch(patch.Type(), data), client.DryRunAll); err != nil {
		return err
	}
	if answer.GetAnnotations()[keys.Probe] != "" {
		return errors.New("the API server does not call Perch's webhook: restart the controller, which registers it")
	}
	return nil
}

// maxNote is the API's limit on an event's text, in bytes.
const maxNote = 1024

// Emit implements loop.Writer.
func (r *reconciler) Emit(ctx context.Context, events []change.Event) {
	for _, e := range events {
		kind := corev1.EventTypeNormal
		if e.Warning {
			kind = corev1.EventTypeWarning
		}
		log.FromContext(ctx).Info(e.Message, "reason", e.Reason, "object", e.About.GetName())
		r.events.Eventf(e.About, nil, kind, string(e.Reason), string(e.Reason), "%s", plain.Truncate(e.Message, maxNote))
		if e.Warning {
			r.tellFlux(ctx, e)
		}
	}
}

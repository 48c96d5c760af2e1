package admit

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/rollout/internal/workload/inplace"
)

// autoscalerMemory is how long after a run an autoscaler may still act on what it saw in it: its five minutes of stabilization, and one more.
const autoscalerMemory = 6 * time.Minute

// scale keeps an autoscaler from taking the candidate's pods for load. It counts every pod that the Deployment's selector
// matches, so what each pod uses when idle, memory above all, would make it add pods, and the candidate follow, without end.
// If anything cannot be read, the autoscaler's change is allowed.
func (w *Webhooks) scale(ctx context.Context, req admission.Request) admission.Response {
	stored, incoming, err := decode[autoscalingv1.Scale](req)
	if err != nil {
		return malformed(err)
	}
	policy, err := w.findPolicy(ctx, req.Namespace, func(p *config.RolloutPolicy) bool {
		return p.Status.Workload != nil && p.Status.Workload.Name == req.Name && inplace.Empty(p.Status.Workload.Kind) == nil && releasedLately(p, w.Clock.Now())
	})
	if policy == nil || err != nil {
		return admission.Allowed("")
	}
	demand, err := w.observeDemand(ctx, client.ObjectKey{Namespace: req.Namespace, Name: req.Name})
	if err != nil {
		return admission.Allowed("").WithWarnings("Perch could not check this change of scale: " + err.Error())
	}
	after := incoming.DeepCopy()
	after.Spec.Replicas = min(incoming.Spec.Replicas, demand.Limit(stored.Spec.Replicas))
	return patched(incoming, after)
}

func releasedLately(policy *config.RolloutPolicy, now time.Time) bool {
	conditions := policy.Status.Conditions
	return policy.Annotations[keys.Rehearse] != "" || policy.Status.Runs > 0 && (meta.IsStatusConditionTrue(conditions, config.ConditionReconciling) ||
		slices.ContainsFunc(conditions, func(c metav1.Condition) bool { return now.Sub(c.LastTransitionTime.Time) < autoscalerMemory }))
}

func (w *Webhooks) observeDemand(ctx context.Context, key client.ObjectKey) (demand workload.Demand, err error) {
	var autoscalers autoscalingv2.HorizontalPodAutoscalerList
	if err := w.Live.List(ctx, &autoscalers, client.InNamespace(key.Namespace)); err != nil {
		return demand, err
	}
	i := slices.IndexFunc(autoscalers.Items, func(a autoscalingv2.HorizontalPodAutoscaler) bool {
		return a.Spec.ScaleTargetRef.Kind == "Deployment" && a.Spec.ScaleTargetRef.Name == key.Name
	})
	if i < 0 || !workload.ScalesOnUsage(&autoscalers.Items[i]) {
		return demand, nil
	}
	dep := &appsv1.Deployment{}
	if err := w.Client.Get(ctx, key, dep); err != nil {
		return demand, err
	}
	selector, err := metav1.LabelSelectorAsSelector(dep.Spec.Selector)
	if err != nil {
		return demand, err
	}
	ofDeployment := &client.ListOptions{Namespace: key.Namespace, LabelSelector: selector}
	var pods corev1.PodList
	if err := w.Live.List(ctx, &pods, ofDeployment); err != nil {
		return demand, err
	}
	answer, usage := &unstructured.UnstructuredList{}, metricsv1beta1.PodMetricsList{}
	answer.SetGroupVersionKind(metricsv1beta1.SchemeGroupVersion.WithKind("PodMetricsList"))
	if err := w.Live.List(ctx, answer, ofDeployment); err != nil {
		return demand, fmt.Errorf("reading the pods' usage: %w", err)
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(answer.UnstructuredContent(), &usage)
	return workload.Demand{Autoscaler: &autoscalers.Items[i], Pods: workload.AllPods(pods.Items), Usage: usage.Items}, err
}

package importer

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/internal/text/manifest"
)

// argoHashLabel is what Argo adds to pods, and to the selectors of their Services.
const argoHashLabel = "rollouts-pod-template-hash"

// deploymentFields are those that a Rollout shares with a Deployment. The template is passed on
// unread, so that fields newer than this program survive.
type deploymentFields struct {
	Replicas                *int32                `json:"replicas,omitempty"`
	Selector                *metav1.LabelSelector `json:"selector,omitempty"`
	Template                json.RawMessage       `json:"template,omitempty"`
	MinReadySeconds         int32                 `json:"minReadySeconds,omitempty"`
	RevisionHistoryLimit    *int32                `json:"revisionHistoryLimit,omitempty"`
	ProgressDeadlineSeconds *int32                `json:"progressDeadlineSeconds,omitempty"`
}

type deployment struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            struct {
		deploymentFields `json:",inline"`
		Strategy         appsv1.DeploymentStrategy `json:"strategy,omitzero"`
	} `json:"spec"`
}

func (a *rollout) convertWorkload() {
	a.noteAutoscalers()
	if a.WorkloadRef != nil {
		a.note(Todo, a.at("spec.workloadRef"), "give Deployment %s the Rollout's replicas (%d), and its minReadySeconds, progressDeadlineSeconds, maxSurge and maxUnavailable if set",
			a.WorkloadRef.Name, *cmp.Or(a.Replicas, new(int32(1))))
		return
	}
	d := deployment{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, Metadata: a.meta(a.origin.Name)}
	d.Metadata.Labels, d.Metadata.Annotations, d.Spec.deploymentFields = a.metadata.Labels, usersOwn(a.metadata.Annotations), a.deploymentFields
	var update appsv1.RollingUpdateDeployment
	if canary := a.Strategy.Canary; canary != nil {
		update.MaxSurge, update.MaxUnavailable = canary.MaxSurge, canary.MaxUnavailable
	} else {
		update.MaxUnavailable = a.Strategy.BlueGreen.MaxUnavailable
	}
	if update != (appsv1.RollingUpdateDeployment{}) {
		d.Spec.Strategy.RollingUpdate = &update
	}
	encoded, err := json.Marshal(d)
	a.fail(err)
	a.before = append(a.before, &runtime.Unknown{Raw: encoded, ContentType: runtime.ContentTypeJSON})
}

// usersOwn drops the annotations that Argo Rollouts and kubectl keep for themselves.
func usersOwn(annotations map[string]string) map[string]string {
	annotations = maps.Clone(annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		prefix, _, _ := strings.Cut(key, "/")
		return key == corev1.LastAppliedConfigAnnotation || slices.Contains([]string{"rollout.argoproj.io", "rollouts.argoproj.io", "notifications.argoproj.io"}, prefix)
	})
	return annotations
}

func (a *rollout) noteAutoscalers() {
	for _, o := range slices.Concat(a.all("autoscaling", "HorizontalPodAutoscaler", a.origin.Namespace), a.all("keda.sh", "ScaledObject", a.origin.Namespace)) {
		// These kinds agree on the one field that is read.
		if target := peek[struct {
			Spec autoscalingv1.HorizontalPodAutoscalerSpec `json:"spec"`
		}](a.release, o).Spec.ScaleTargetRef; target.Kind == "Rollout" && target.Name == a.origin.Name {
			a.note(Todo, place{o, "spec.scaleTargetRef"}, "point it at apps/v1 Deployment %s", a.policy.Spec.Workload.Name)
		}
	}
}

// templateLabels returns the labels of the pod template, or nil if the input does not have it.
func (a *rollout) templateLabels() map[string]string {
	var template struct{ Metadata podMetadata }
	if json.Unmarshal(a.Template, &template) == nil && len(template.Metadata.Labels) > 0 {
		return template.Metadata.Labels
	}
	if a.WorkloadRef != nil {
		if o, found := a.find(appsv1.GroupName, "Deployment", reference{Name: a.WorkloadRef.Name}); found {
			return peek[appsv1.Deployment](a.release, o).Spec.Template.Labels
		}
	}
	return nil
}

// servicesBeside lists the input's Services that select the Rollout's pods, apart from those that it names.
func (a *rollout) servicesBeside(named ...string) (found []string) {
	pods := labels.Set(a.podLabels)
	if pods == nil && a.Selector != nil {
		pods = a.Selector.MatchLabels
	}
	pods = labels.Merge(pods, a.stableLabels())
	for _, s := range a.selectors() {
		o, wanted := s.at.object, maps.Clone(s.labels)
		delete(wanted, argoHashLabel)
		if o.Kind == "Service" && !slices.Contains(named, o.Name) && len(wanted) > 0 && labels.SelectorFromValidatedSet(wanted).Matches(pods) {
			found = append(found, o.Name)
		}
	}
	return found
}

// chooseService is for a Rollout that names no Service. It returns "" if it seems to have none.
func (a *rollout) chooseService(at place, candidate string) string {
	found := a.naming.sharedServices
	if len(found) == 1 {
		return found[0]
	}
	if canary := a.Strategy.Canary; len(found) == 0 && canary != nil && canary.TrafficRouting == nil && candidate == "" {
		a.note(Todo, at, "no Service in the input selects its pods, so the policy has none, and compares no requests. If there is one, add it to the input")
		return ""
	}
	if len(found) == 0 {
		a.naming.sharedServices = []string{label(a.origin.Name, 63)}
	}
	guess := a.naming.sharedServices[0]
	a.note(Todo, at, "the Rollout names no Service, and the input has %d that select its pods: see that %s is the one to guard", len(found), guess)
	return guess
}

// convertRoutes writes the routes of the input again, without the candidate's Service.
func (a *rollout) convertRoutes(candidate string) {
	service, routed := a.policy.Spec.Service, false
	for _, o := range a.input {
		if o.GroupVersionKind().Group != gatewayv1.GroupName || !strings.HasSuffix(o.Kind, "Route") {
			continue
		}
		route := peek[unstructured.Unstructured](a.release, o)
		names, changed := a.foldBackends(o, route, candidate)
		if routed = routed || names; changed {
			kept := &unstructured.Unstructured{Object: map[string]any{"apiVersion": o.APIVersion, "kind": o.Kind, "spec": route.Object["spec"]}}
			kept.SetName(o.Name)
			kept.SetNamespace(o.Namespace)
			kept.SetLabels(route.GetLabels())
			kept.SetAnnotations(usersOwn(route.GetAnnotations()))
			a.before = append(a.before, kept)
		}
	}
	a.noteRouting(service, routed)
}

// noteRouting says how the steps will give the candidate its share.
func (a *rollout) noteRouting(service string, routed bool) {
	canary, at := a.Strategy.Canary, a.at("spec.strategy.canary")
	a.naming.routed = routed || a.naming.blueGreen || canary.TrafficRouting != nil && canary.TrafficRouting.Plugins["argoproj-labs/gatewayAPI"] != nil
	switch {
	case canary == nil:
	case a.naming.blueGreen:
		if canary.TrafficRouting != nil && !routed {
			a.note(Todo, at.child("trafficRouting"), "Perch switches Service %s itself: have your router send all requests to it, with no canary destination and no subset by Argo's hash", service)
		}
	case canary.TrafficRouting == nil && routed:
		a.note(Changed, at, "a weight was a share of the pods. Since Service %s has a route, it is now a share of that route's requests", service)
	case canary.TrafficRouting == nil:
		a.note(Changed, at, "a weight is the candidate's size as a percentage of the replicas, rounded up. If the Service has a Gateway API route, it is a share of that route's requests")
	case !routed:
		a.note(Todo, at.child("trafficRouting"), "the input has no Gateway API route to Service %s: add yours to have it written without the canary's backendRef, or create one. "+withoutRoute, service)
	}
}

// foldBackends gives the weight of the candidate's backendRef to stable's, in each rule that has both.
func (a *rollout) foldBackends(o manifest.Object, route *unstructured.Unstructured, candidate string) (namesStable, changed bool) {
	rules, _, _ := unstructured.NestedFieldNoCopy(route.Object, "spec", "rules")
	list, _ := rules.([]any)
	for _, item := range list {
		rule, _ := item.(map[string]any)
		backends, _ := rule["backendRefs"].([]any)
		stable, canary := a.backendIndex(o, backends, a.policy.Spec.Service), a.backendIndex(o, backends, candidate)
		if namesStable = namesStable || stable >= 0; stable < 0 || canary < 0 {
			continue
		}
		kept := backends[stable].(map[string]any)
		if kept["weight"] = weightOf(kept) + weightOf(backends[canary].(map[string]any)); len(backends) == 2 {
			delete(kept, "weight")
		}
		rule["backendRefs"], changed = slices.Delete(backends, canary, canary+1), true
	}
	return namesStable, changed
}

func (a *rollout) backendIndex(route manifest.Object, backends []any, service string) int {
	return slices.IndexFunc(backends, func(item any) bool {
		backend, _ := item.(map[string]any)
		namespace, _ := backend["namespace"].(string)
		namespace = cmp.Or(namespace, route.Namespace)
		return backend["name"] == service && (namespace == a.origin.Namespace || namespace == "" || a.origin.Namespace == "")
	})
}

func weightOf(backend map[string]any) int64 {
	if weight, set := backend["weight"].(int64); set {
		return weight
	}
	return 1
}

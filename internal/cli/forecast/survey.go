package forecast

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/text/suggest"
	"github.com/perch-delivery/perch/rollout"
	"github.com/perch-delivery/perch/traffic"
)

// survey is what a namespace has, for choosing what a first policy names.
type survey struct {
	namespace string
	workloads []*workloads.Workload
	// hidden is why some kind of workload is missing, or nil.
	hidden   error
	services []corev1.Service
	routed   sets.Set[string]
	policies []config.RolloutPolicy
}

func (f *Forecaster) survey(ctx context.Context, namespace string) (s *survey, err error) {
	s, in := &survey{namespace: namespace}, client.InNamespace(namespace)
	if s.workloads, s.hidden = workloads.List(ctx, f.Client.List, in); s.hidden != nil && !apierrors.IsForbidden(s.hidden) {
		return nil, s.hidden
	}
	s.workloads = slices.DeleteFunc(s.workloads, func(w *workloads.Workload) bool { return w.Object.GetDeletionTimestamp() != nil })
	var services corev1.ServiceList
	if err := f.Client.List(ctx, &services, in); err != nil {
		return nil, err
	}
	var policies config.RolloutPolicyList
	// The error is ignored, so that a user who may not list policies, or has not installed Perch, still gets a draft.
	_ = f.Client.List(ctx, &policies, in)
	s.services, s.policies = services.Items, policies.Items
	s.routed, err = rollout.RoutedServices(ctx, f.Client, namespace)
	return s, err
}

func selects(service *corev1.Service, w *workloads.Workload) bool {
	selector := traffic.Selector(service)
	return len(selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName && labels.ValidatedSetSelector(selector).Matches(labels.Set(w.Template.Labels))
}

func (s *survey) behind(service *corev1.Service) []*workloads.Workload {
	return slices.DeleteFunc(slices.Clone(s.workloads), func(w *workloads.Workload) bool { return !selects(service, w) })
}

func (s *survey) service(name string) *corev1.Service {
	if i := slices.IndexFunc(s.services, func(service corev1.Service) bool { return service.Name == name }); i >= 0 {
		return &s.services[i]
	}
	return nil
}

// find returns the workload that an argument of perch init stands for, and its Service, which may be empty.
func (s *survey) find(argument string) (_ *workloads.Workload, service string, _ error) {
	ref, isWorkload := workloads.Parse(argument)
	name := strings.TrimPrefix(strings.TrimPrefix(argument, "svc/"), "service/")
	if own := s.service(name); own != nil {
		w, err := s.onlyOneBehind(own)
		return w, name, err
	}
	found := slices.DeleteFunc(slices.Clone(s.workloads), func(w *workloads.Workload) bool { return w.Workload != ref && w.Name != argument })
	namesakes := slices.DeleteFunc(slices.Clone(s.workloads), func(w *workloads.Workload) bool { return w.Name != ref.Name })
	switch {
	case len(found) == 1:
		return found[0], s.serviceFor(found[0]), nil
	case len(found) > 1:
		return nil, "", fmt.Errorf("several workloads are named %s: give one of %s", argument, arguments(found))
	case isWorkload && len(namesakes) > 0 && s.hidden == nil:
		return nil, "", fmt.Errorf("%s does not exist: did you mean %s?", workloads.Title(ref), arguments(namesakes))
	case isWorkload:
		return nil, "", cmp.Or(s.hidden, fmt.Errorf("%s does not exist: create it, or correct the name or the namespace", workloads.Title(ref)))
	case strings.Contains(name, "/"):
		return nil, "", fmt.Errorf("%s is not of a kind that a policy can guard: give a Service, or deployment/NAME, statefulset/NAME or daemonset/NAME", argument)
	}
	return nil, "", fmt.Errorf("the Service %s does not exist in namespace %s, nor does a workload of that name: %s", name, s.namespace, s.correction(name))
}

func (s *survey) correction(service string) string {
	var names []string
	for _, known := range s.services {
		names = append(names, known.Name)
	}
	if meant := suggest.Closest(service, names); meant != "" {
		return "did you mean " + meant + "?"
	}
	return "create it, or correct the name or the namespace"
}

func (s *survey) onlyOneBehind(service *corev1.Service) (*workloads.Workload, error) {
	switch behind := s.behind(service); len(behind) {
	case 0:
		return nil, cmp.Or(s.hidden, fmt.Errorf("the selector of Service %s matches the pods of no workload: correct it, or name the workload as KIND/NAME", service.Name))
	case 1:
		return behind[0], nil
	default:
		return nil, fmt.Errorf("several workloads share Service %s: give one of %s, or --all", service.Name, arguments(behind))
	}
}

func arguments(all []*workloads.Workload) string {
	names := make([]string, len(all))
	for i, w := range all {
		names[i] = workloads.Argument(w.Workload)
	}
	return strings.Join(names, ", ")
}

// serviceFor chooses the Service by which a workload gets its requests. It is empty for a worker.
func (s *survey) serviceFor(w *workloads.Workload) (chosen string) {
	var best []int
	for i := range s.services {
		service := &s.services[i]
		routed, own, namesake := s.routed.Has(service.Name), len(s.behind(service)) == 1, service.Name == w.Name
		// One that is shared or only scraped says nothing of how the workload gets its work, unless a route leads to it.
		if !selects(service, w) || !routed && (!own && !namesake || onlyForOperators(service)) {
			continue
		}
		rank := ranks(own && routed, routed, own, service.Spec.ClusterIP != corev1.ClusterIPNone, namesake)
		if chosen == "" || cmp.Or(slices.Compare(rank, best), cmp.Compare(chosen, service.Name)) > 0 {
			chosen, best = service.Name, rank
		}
	}
	return chosen
}

// ranks makes merits comparable, the weightiest first.
func ranks(merits ...bool) []int {
	rank := make([]int, len(merits))
	for i, has := range merits {
		if has {
			rank[i] = 1
		}
	}
	return rank
}

var operatorsPort = regexp.MustCompile(`(^|-)(metrics|prometheus|prom|monitoring|telemetry|exporter|healthz?|pprof)$`)

// onlyForOperators reports whether all of a Service's ports are for metrics or probes. A port with no name goes by the Service's.
func onlyForOperators(service *corev1.Service) bool {
	return len(service.Spec.Ports) > 0 && !slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		return !operatorsPort.MatchString(cmp.Or(port.Name, service.Name))
	})
}

// policyFor names the policy that guards a workload, or is meant to. It is empty if there is none.
func (s *survey) policyFor(w *workloads.Workload) string {
	for _, policy := range s.policies {
		ref, service := workloads.OfPolicy(&policy), s.service(policy.Spec.Service)
		if workloads.Same(ref, w.Workload) || ref.Name == "" && service != nil && selects(service, w) {
			return policy.Name
		}
	}
	if len(s.policies) == 0 && w.Held() { // The user may not be allowed to list them.
		return w.Object.GetLabels()[keys.Policy]
	}
	return ""
}

// whyLeftOut says why a workload gets no policy with all the others, or is empty.
func (s *survey) whyLeftOut(w *workloads.Workload) string {
	flagger := func(other *workloads.Workload) bool {
		return other.Name == w.Name+"-primary" && strings.HasPrefix(ownerOf(other), "Canary ")
	}
	switch {
	case s.policyFor(w) != "":
		return "it has policy " + s.policyFor(w)
	case ownerOf(w) != "":
		return "it is owned by " + ownerOf(w) + ", which would undo a rollback"
	case slices.ContainsFunc(s.workloads, flagger):
		return "Flagger releases it: use perch import"
	case w.Object.GetLabels()["app.kubernetes.io/name"] == keys.Installation && strings.HasPrefix(w.Name, keys.Installation):
		return "it is a part of Perch, which cannot guard itself"
	}
	return ""
}

// takeName returns a name that no policy has, and remembers it.
func (s *survey) takeName(wanted string, w *workloads.Workload) string {
	for i := 0; ; i++ {
		var suffix string
		if i > 0 {
			suffix = strings.TrimSuffix(fmt.Sprintf("-%s-%d", strings.ToLower(w.Kind), i), "-1")
		}
		name := strings.TrimRight(wanted[:min(len(wanted), validation.LabelValueMaxLength-len(suffix))], "-.") + suffix
		if !slices.ContainsFunc(s.policies, func(p config.RolloutPolicy) bool { return p.Name == name }) {
			policy := config.RolloutPolicy{Spec: config.RolloutPolicySpec{Workload: &w.Workload}}
			policy.Name = name
			s.policies = append(s.policies, policy)
			return name
		}
	}
}

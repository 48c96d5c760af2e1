package traffic

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
)

// Split is the part of one Service's traffic that goes to its twin. At most one of
// Weight, Match and Mirror is set; with none, the twin gets nothing.
type Split struct {
	// Namespace holds the policy, the Service and the twin.
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	Service   string `json:"service"`
	Twin      string `json:"twin"`
	// Weight is a percentage of the Service's own share of each rule.
	Weight float64 `json:"weight,omitempty"`
	// Match picks the requests that go to the twin.
	Match *config.Match `json:"match,omitempty"`
	// Mirror is the percentage of requests that are copied to the twin.
	Mirror int32 `json:"mirror,omitempty"`
}

func (s Split) policy() types.NamespacedName  { return s.inNamespace(s.Policy) }
func (s Split) service() types.NamespacedName { return s.inNamespace(s.Service) }
func (s Split) twin() types.NamespacedName    { return s.inNamespace(s.Twin) }
func (s Split) idle() bool                    { return s.Weight == 0 && s.Match == nil && s.Mirror == 0 }

func (s Split) inNamespace(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: name}
}

// Backends returns the Services that a route's rules send to or mirror to, as they stand.
func Backends(route *unstructured.Unstructured) []types.NamespacedName {
	var services []types.NamespacedName
	for _, rule := range specOf(route).list("rules") {
		refs := rule.list("backendRefs")
		for _, filter := range rule.list("filters") {
			refs = append(refs, filter.child("requestMirror").child("backendRef"))
		}
		for _, ref := range refs {
			if service := ref.service(route.GetNamespace()); service.Name != "" && !slices.Contains(services, service) {
				services = append(services, service)
			}
		}
	}
	return services
}

// Shift makes split the edit of its policy on a route, and reports whether the route
// changed. Other policies' edits stay. On an error the route is left as it was.
func Shift(route *unstructured.Unstructured, split Split) (bool, error) {
	stored := readRecord(route)
	if split.idle() && !slices.Contains(Editors(route), split.policy()) {
		return false, nil
	}
	next := stored
	next.Splits = slices.DeleteFunc(slices.Clone(stored.Splits), func(s Split) bool { return s.policy() == split.policy() })
	if !split.idle() {
		next.Splits = append(next.Splits, split)
		slices.SortFunc(next.Splits, func(a, b Split) int { return strings.Compare(a.policy().String(), b.policy().String()) })
	}
	if len(stored.Splits) == 0 {
		next.Unresolved = unresolved(route, 0) != ""
	}
	rules, err := rewrite(route, stored, &next)
	// Taking an edit away must always work, whatever limit another policy's edit runs into.
	if err != nil && !split.idle() {
		return false, err
	}
	if reflect.DeepEqual(rules, specOf(route).list("rules")) && reflect.DeepEqual(next.Splits, stored.Splits) {
		return false, nil
	}
	if len(next.Splits) == 0 && len(stored.Splits) == 0 {
		return false, nil
	}
	next.noteOwners(route)
	specOf(route).setList("rules", rules)
	next.write(route)
	return true, nil
}

// KeepSplits puts the edits of a stored route back into an update of it. If they
// no longer fit, the update goes through as its author wrote it, and the error says why.
func KeepSplits(stored, update *unstructured.Unstructured) error {
	before := readRecord(stored)
	after := before
	rules, err := rewrite(update, before, &after)
	if err != nil {
		after = record{Owners: before.Owners}
		rules, _ = rewrite(update, before, &after)
	}
	if specOf(update) != nil {
		specOf(update).setList("rules", rules)
	}
	after.write(update)
	return err
}

// rewrite returns the route's rules without the edits of from and with those of to.
// It drops from `to` the splits that touch no rule, and sets its scale.
func rewrite(route *unstructured.Unstructured, from record, to *record) ([]node, error) {
	e := editor{kind: route.GetKind(), namespace: route.GetNamespace()}
	for _, rule := range specOf(route).list("rules") {
		e.rules = append(e.rules, rule.clone())
	}
	e.removeMatches(from.Splits)
	e.removeMirrors(from.Splits)
	e.removeWeights(from.Splits, from.Scale)

	e.addMatches(to.Splits)
	e.addMirrors(to.Splits)
	scale, err := e.addWeights(to.Splits)
	to.Scale = scale
	to.Splits = slices.DeleteFunc(slices.Clone(to.Splits), func(s Split) bool { return !e.touched[s.policy()] })
	if len(to.Splits) == 0 {
		to.Splits = nil
	}
	if err == nil {
		err = e.checkLimits()
	}
	if err != nil {
		err = fmt.Errorf("%s %s/%s: %w", route.GetKind(), route.GetNamespace(), route.GetName(), err)
	}
	return e.rules, err
}

// editor holds a private copy of one route's rules.
type editor struct {
	kind, namespace string
	rules           []node
	touched         map[types.NamespacedName]bool
}

func (e *editor) touch(s Split) {
	if e.touched == nil {
		e.touched = map[types.NamespacedName]bool{}
	}
	e.touched[s.policy()] = true
}

// sendsTo reports whether a rule gives the Service any traffic.
func (e *editor) sendsTo(rule node, service types.NamespacedName) bool {
	return slices.ContainsFunc(rule.list("backendRefs"), func(ref node) bool {
		return ref.service(e.namespace) == service && ref.weight() > 0
	})
}

func (e *editor) carriesRequests() bool { return e.kind == "HTTPRoute" || e.kind == "GRPCRoute" }

// Gateway API's limits on a route.
const (
	maxListLength   = 16
	maxRouteMatches = 128
	maxWeight       = 1_000_000
)

func (e *editor) checkLimits() error {
	if len(e.rules) > maxListLength {
		return fmt.Errorf("a match step needs %d rules and Gateway API allows %d: move some rules to another route", len(e.rules), maxListLength)
	}
	matches := 0
	for i, rule := range e.rules {
		for _, key := range []string{"backendRefs", "filters"} {
			if n := len(rule.list(key)); n > maxListLength {
				return fmt.Errorf("spec.rules[%d] needs %d %s and Gateway API allows %d: remove some", i, n, key, maxListLength)
			}
		}
		for _, match := range rule.list("matches") {
			matches++
			if n := max(len(match.list("headers")), len(match.list("queryParams"))); n > maxListLength {
				return fmt.Errorf("a match step needs %d headers or query parameters in one match and Gateway API allows %d: match on fewer", n, maxListLength)
			}
		}
	}
	if matches > maxRouteMatches {
		return fmt.Errorf("a match step needs %d matches and Gateway API allows %d: move some rules to another route", matches, maxRouteMatches)
	}
	return nil
}

package traffic

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
)

// Split is the part of one Service's traffic that goes to its candidate Service. At most one of Weight, Match and
// Mirror is set. With none, the candidate gets no traffic.
type Split struct {
	// Namespace is the namespace of the policy and of both Services.
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	Service   string `json:"service"`
	Candidate string `json:"twin"`
	// Weight is a percentage of the Service's own share of each rule.
	Weight float64 `json:"weight,omitempty"`
	// Match picks the requests that go to the candidate Service.
	Match *config.Match `json:"match,omitempty"`
	// Mirror is the percentage of requests that are copied to the candidate Service.
	Mirror int32 `json:"mirror,omitempty"`
	// Sticky, if set, keeps each client on the version that Weight has given it.
	Sticky *Sticky `json:"sticky,omitempty"`
}

func (s Split) policy() types.NamespacedName    { return s.inNamespace(s.Policy) }
func (s Split) service() types.NamespacedName   { return s.inNamespace(s.Service) }
func (s Split) candidate() types.NamespacedName { return s.inNamespace(s.Candidate) }
func (s Split) idle() bool                      { return s.Weight == 0 && s.Match == nil && s.Mirror == 0 }

func (s Split) inNamespace(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: name}
}

// Backends returns the Services that a route's rules now send or mirror requests to, including Perch's edits.
func Backends(route *unstructured.Unstructured) []types.NamespacedName {
	return backendsOf(specOf(route).list("rules"), route.GetNamespace())
}

// OwnBackends is Backends for the rules as their user wrote them, without any run's edits.
func OwnBackends(route *unstructured.Unstructured) []types.NamespacedName {
	return backendsOf(ownRules(route), route.GetNamespace())
}

// OwnPorts returns the ports of a Service that the user's own rules send to.
func OwnPorts(route *unstructured.Unstructured, service types.NamespacedName) []int32 {
	var ports []int32
	for _, rule := range ownRules(route) {
		for _, ref := range rule.targets() {
			if ref.service(route.GetNamespace()) == service {
				ports = append(ports, ref.port())
			}
		}
	}
	return ports
}

func backendsOf(rules []node, namespace string) []types.NamespacedName {
	var services []types.NamespacedName
	for _, rule := range rules {
		for _, ref := range rule.targets() {
			if service := ref.service(namespace); service.Name != "" && !slices.Contains(services, service) {
				services = append(services, service)
			}
		}
	}
	return services
}

// Shift edits a route so that it applies split, and reports whether the route changed. It replaces the earlier edit of
// the same policy, and keeps those of other policies. On an error the route is unchanged.
func Shift(route *unstructured.Unstructured, split Split) (bool, error) {
	stored := readRecord(route)
	if split.idle() && !slices.Contains(Editors(route), split.policy()) {
		return false, nil
	}
	next := stored
	next.Splits = withSplit(stored.Splits, split)
	rules, err := rewrite(route, ownRules(route), &next)
	// Removing an edit must always succeed, even if another policy's edit is over a limit.
	if err != nil && !split.idle() {
		return false, err
	}
	sameRules := reflect.DeepEqual(rules, specOf(route).list("rules"))
	if sameRules && reflect.DeepEqual(next.Splits, stored.Splits) {
		return false, nil
	}
	if len(next.Splits) == 0 && len(stored.Splits) == 0 {
		return false, nil
	}
	next.noteOwners(route)
	next.noteBaseline(route, split, !sameRules)
	specOf(route).setList("rules", rules)
	next.write(route)
	return true, nil
}

// Fits reports whether a split would change any rule of a route, or why Shift would refuse it.
func Fits(route *unstructured.Unstructured, split Split) (bool, error) {
	e := newEditor(route, ownRules(route))
	_, err := e.add(withSplit(readRecord(route).Splits, split))
	if err != nil && !split.idle() {
		return false, fmt.Errorf("%s: %w", Describe(route), err)
	}
	return e.touched[split.policy()], nil
}

// withSplit returns the splits with one policy's replaced.
func withSplit(splits []Split, split Split) []Split {
	splits = slices.DeleteFunc(slices.Clone(splits), func(s Split) bool { return s.policy() == split.policy() })
	if !split.idle() {
		splits = append(splits, split)
		slices.SortFunc(splits, func(a, b Split) int { return strings.Compare(a.policy().String(), b.policy().String()) })
	}
	return splits
}

// KeepSplits puts the edits of a stored route back into an update of it. If they
// no longer fit, the update goes through as its author wrote it, and the error says why.
func KeepSplits(stored, update *unstructured.Unstructured) error {
	before := readRecord(stored)
	own := editor{namespace: update.GetNamespace()}
	rules := specOf(update).list("rules")
	if len(before.Splits) > 0 && !fromManifest(update) && repeats(specOf(stored)["rules"], specOf(update)["rules"]) {
		rules = specOf(stored).list("rules")
	}
	// The update may be an old copy of the route, with the edits and the record of an earlier step.
	if theirs := readRecord(update); len(theirs.Rules) > 0 && annotation(update) != annotation(stored) {
		rules = own.undo(rules, theirs, true)
	}
	rules = own.undo(rules, before, fromManifest(update))
	after := before
	edited, err := rewrite(update, rules, &after)
	if err != nil {
		after, edited = record{Owners: before.Owners}, rules
	}
	if specOf(update) != nil {
		specOf(update).setList("rules", edited)
	}
	after.write(update)
	return err
}

// rewrite applies a record's edits to the user's rules, and returns the result. It also updates the record: it drops
// the splits that change no rule, and stores what undo will need.
func rewrite(route *unstructured.Unstructured, own []node, to *record) ([]node, error) {
	e := newEditor(route, own)
	scale, err := e.add(to.Splits)
	to.Scale = scale
	to.Splits = slices.DeleteFunc(slices.Clone(to.Splits), func(s Split) bool { return !e.touched[s.policy()] })
	if len(to.Splits) == 0 {
		to.Splits = nil
	}
	to.Rules = e.edits(to.Splits)
	if err != nil {
		err = fmt.Errorf("%s: %w", Describe(route), err)
	}
	rules := make([]node, len(e.rules))
	for i, rule := range e.rules {
		rules[i] = rule.node
	}
	return rules, err
}

// Describe names a route by its kind, namespace and name.
func Describe(route *unstructured.Unstructured) string {
	return route.GetKind() + " " + route.GetNamespace() + "/" + route.GetName()
}

// editor edits a private copy of one route's rules.
type editor struct {
	kind, namespace string
	rules           []*draft
	touched         map[types.NamespacedName]bool
}

// draft is a rule that is being edited.
type draft struct {
	node
	// own is the rule as its user wrote it, and index is its place among the user's rules.
	own   node
	index int
	// original is set in a copy, and match is what the copy asks for besides.
	original *draft
	match    *config.Match
	// cohort is set in a sticky split's copy, and cohortOf is that split's policy.
	cohort   *cohort
	cohortOf types.NamespacedName
	// splits are those that have added their candidate Service to the rule.
	splits []Split
}

func newEditor(route *unstructured.Unstructured, own []node) *editor {
	e := &editor{kind: route.GetKind(), namespace: route.GetNamespace(), touched: map[types.NamespacedName]bool{}}
	for i, rule := range own {
		e.rules = append(e.rules, &draft{node: rule.clone(), own: rule, index: i})
	}
	return e
}

// add makes the edits, and returns what the weights of a split rule were multiplied by.
func (e *editor) add(splits []Split) (scale int64, err error) {
	// The other edits are made even after an error, since Shift keeps them when it only takes one away.
	copyErr := e.addCopies(splits)
	e.addMirrors(splits)
	scale, err = e.addWeights(splits)
	e.addCookies(splits)
	return scale, cmp.Or(copyErr, err, e.checkLimits())
}

func (e *editor) addCopies(splits []Split) error {
	e.addMatches(splits)
	return e.addCohorts(splits)
}

func (e *editor) touch(rule *draft, s Split) {
	e.touched[s.policy()] = true
	rule.splits = append(rule.splits, s)
}

// appliesTo reports whether a split applies to a rule, which it does if the rule sends traffic to the Service. A rule
// that already names the candidate Service was written that way by the user, and is left alone.
func (e *editor) appliesTo(rule node, s Split) bool {
	return !e.refersTo(rule, s.candidate()) && slices.ContainsFunc(rule.list("backendRefs"), func(ref node) bool {
		return ref.service(e.namespace) == s.service() && ref.weight() > 0
	})
}

func (e *editor) refersTo(rule node, service types.NamespacedName) bool {
	return slices.ContainsFunc(rule.targets(), func(ref node) bool { return ref.service(e.namespace) == service })
}

func (e *editor) carriesRequests() bool { return e.kind == "HTTPRoute" || e.kind == "GRPCRoute" }

// Gateway API's limits on a route.
const (
	maxListLength   = 16
	maxRouteMatches = 128
	maxWeight       = 1_000_000
)

func (e *editor) checkLimits() error {
	step := "a match step"
	if slices.ContainsFunc(e.rules, func(rule *draft) bool { return rule.cohort != nil }) {
		step = "a sticky step"
	}
	if len(e.rules) > maxListLength {
		return fmt.Errorf("%s needs %d rules and Gateway API allows %d: move some rules to another route", step, len(e.rules), maxListLength)
	}
	matches := 0
	for i, rule := range e.rules {
		for _, key := range []string{"backendRefs", "filters"} {
			if n := len(rule.list(key)); n > maxListLength {
				return fmt.Errorf("spec.rules[%d] needs %d %s and Gateway API allows %d: remove some", i, n, key, maxListLength)
			}
		}
		for _, ref := range rule.list("backendRefs") {
			if n := max(len(ref.list("filters")), len(responseModifier(ref).list("add"))); n > maxListLength {
				return fmt.Errorf("a backendRef of spec.rules[%d] needs %d filters or added headers and Gateway API allows %d: remove some", i, n, maxListLength)
			}
		}
		for _, match := range rule.list("matches") {
			matches++
			if n := max(len(match.list("headers")), len(match.list("queryParams"))); n > maxListLength {
				return fmt.Errorf("%s needs %d headers or query parameters in one match and Gateway API allows %d: match on fewer", step, n, maxListLength)
			}
		}
	}
	if matches > maxRouteMatches {
		return fmt.Errorf("%s needs %d matches and Gateway API allows %d: move some rules to another route", step, matches, maxRouteMatches)
	}
	return nil
}

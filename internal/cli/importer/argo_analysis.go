package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	strictjson "sigs.k8s.io/json"

	"github.com/perch-delivery/perch/config"
)

// analysisRef is a Rollout's use of templates.
type analysisRef struct {
	Templates []templateRef `json:"templates"`
	Args      []argument    `json:"args"`
	DryRun    []dryRun      `json:"dryRun"`
}

type templateRef struct {
	TemplateName string `json:"templateName"`
	ClusterScope bool   `json:"clusterScope"`
}

type dryRun struct {
	MetricName string `json:"metricName"`
}

type analysisTemplateSpec struct {
	analysisRef `json:",inline"`
	Metrics     []argoMetric `json:"metrics"`
}

type argoMetric struct {
	Name                    string              `json:"name"`
	Interval                string              `json:"interval"`
	InitialDelay            string              `json:"initialDelay"`
	Count                   *intstr.IntOrString `json:"count"`
	SuccessCondition        string              `json:"successCondition"`
	FailureCondition        string              `json:"failureCondition"`
	FailureLimit            *intstr.IntOrString `json:"failureLimit"`
	ConsecutiveSuccessLimit *intstr.IntOrString `json:"consecutiveSuccessLimit"`
	// Provider has one entry, of many possible kinds.
	Provider map[string]json.RawMessage `json:"provider"`
}

var analysisTemplateHarmless = harmless{
	"spec.measurementRetention":          "a policy keeps its last historyLimit runs, with their measurements",
	"spec.metrics.inconclusiveLimit":     "analysis.noData says what happens without data; by default the run holds and raises an alert",
	"spec.metrics.consecutiveErrorLimit": "analysis.noData says what happens while the metrics cannot be read; by default the run holds and raises an alert",
}

// analysis is one use of templates, with the arguments and dry runs of all of them.
type analysis struct {
	*rollout
	when    config.HookTime
	args    arguments
	dryRuns []dryRun
	seen    []templateRef
	metrics []argoMetric
	places  []place
}

// convertAnalysis adds the criteria and hooks, and returns how long Argo would have measured.
func (a *rollout) convertAnalysis(at place, ref *analysisRef, when config.HookTime) time.Duration {
	n := &analysis{rollout: a, when: when, args: arguments{}}
	n.gather(at, *ref)
	var longest time.Duration
	for i, metric := range n.metrics {
		if err := n.convertMetric(n.places[i], metric); err != nil {
			a.note(Lost, n.places[i], "%v", err)
		}
		longest = max(longest, n.length(n.places[i], metric))
	}
	return longest
}

func (n *analysis) gather(at place, ref analysisRef) {
	n.dryRuns = append(n.dryRuns, ref.DryRun...)
	for _, arg := range ref.Args {
		n.args.declare(arg, n.rollout)
	}
	for i, t := range ref.Templates {
		if slices.Contains(n.seen, t) {
			continue
		}
		n.seen = append(n.seen, t)
		kind := "AnalysisTemplate"
		if t.ClusterScope {
			kind = "ClusterAnalysisTemplate"
		}
		o, found := n.find(argoGroup, kind, reference{Name: t.TemplateName})
		if !found {
			n.note(Lost, at.child("templates").index(i), "%s %s is not in the input: add it", kind, t.TemplateName)
			continue
		}
		spec := decode[analysisTemplateSpec](n.release, o, analysisTemplateHarmless).Spec
		for j, metric := range spec.Metrics {
			n.metrics, n.places = append(n.metrics, metric), append(n.places, place{o, "spec.metrics"}.index(j))
		}
		n.gather(place{o, "spec"}, spec.analysisRef)
	}
}

func (n *analysis) length(at place, m argoMetric) time.Duration {
	text, _ := n.args.fill(cmp.Or(m.Count, m.ConsecutiveSuccessLimit, &intstr.IntOrString{}).String())
	count, _ := strconv.Atoi(text) // What cannot be filled in adds no time.
	return n.filledDuration(at.child("initialDelay"), m.InitialDelay) + spanOf(max(1, count), n.filledDuration(at.child("interval"), m.Interval))
}

// filledDuration is 0 if an argument in the text has no value.
func (n *analysis) filledDuration(at place, text string) time.Duration {
	filled, _ := n.args.fill(text)
	return n.duration(at, filled, 0)
}

func (n *analysis) isDryRun(metric string) bool {
	return slices.ContainsFunc(n.dryRuns, func(d dryRun) bool {
		matches, _ := regexp.MatchString(d.MetricName, metric)
		return d.MetricName == metric || d.MetricName != "" && matches
	})
}

func (n *analysis) convertMetric(at place, m argoMetric) error {
	switch kinds := slices.Sorted(maps.Keys(m.Provider)); {
	case slices.Equal(kinds, []string{"prometheus"}):
		return n.convertPrometheus(at, m)
	case slices.Equal(kinds, []string{"job"}):
		return n.convertJob(at, m)
	case len(kinds) == 1 && argoStores[kinds[0]] != nil:
		if err := n.convertStore(at, m, kinds[0]); err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
		return nil
	default:
		return fmt.Errorf("%s reads from %q, "+otherStore, m.Name, strings.Join(kinds, ", "))
	}
}

func (n *analysis) convertPrometheus(at place, m argoMetric) error {
	var provider struct {
		Address    string          `json:"address"`
		Query      string          `json:"query"`
		RangeQuery json.RawMessage `json:"rangeQuery"`
	}
	connection, err := strictjson.UnmarshalStrict(m.Provider["prometheus"], &provider)
	switch {
	case err != nil || strings.TrimSpace(provider.Query) == "":
		return fmt.Errorf("%s has no query", m.Name)
	case provider.RangeQuery != nil:
		return fmt.Errorf("%s is a range query, and a criterion reads one number: rewrite it with max_over_time or the like", m.Name)
	case m.SuccessCondition == "" && m.FailureCondition == "":
		n.note(Changed, at, "left out: with no condition it always passes")
		return nil
	}
	text, queryErr := n.args.fill(provider.Query)
	success, successErr := n.args.fill(m.SuccessCondition)
	failure, failureErr := n.args.fill(m.FailureCondition)
	c, conditionErr := readConditions(success, failure)
	if err := cmp.Or(queryErr, successErr, failureErr, conditionErr); err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	for _, setting := range connection {
		if located, ok := errors.AsType[strictjson.FieldError](setting); ok {
			n.note(Changed, at.child("provider.prometheus."+located.FieldPath()), "left out: how Perch reaches Prometheus is set in the MetricSource")
		}
	}
	n.noteJudging(at, m, c.guarded)
	address, _ := n.args.fill(provider.Address) // An address from a Secret is left out: it belongs in the MetricSource.
	n.addCheck(at, check{name: m.Name, query: n.naming.translate(text), address: address, condition: c.on, observeOnly: n.isDryRun(m.Name)})
	return nil
}

func (n *analysis) noteJudging(at place, m argoMetric, guarded bool) {
	if m.FailureLimit != nil || m.ConsecutiveSuccessLimit != nil {
		n.note(Changed, at, "measurements are not counted: a criterion rolls back once it is false three scrapes in a row and chance cannot explain it")
	}
	if m.InitialDelay != "" {
		n.note(Changed, at.child("initialDelay"), "the criterion holds as soon as the query has a value")
	}
	if m.SuccessCondition != "" && m.FailureCondition != "" {
		n.note(Changed, at, "a value that meets neither condition paused the Rollout, and now rolls back")
	}
	if guarded {
		n.note(Todo, at, "its condition allowed for an empty or NaN result, which now holds the run as no data: if that is normal, give the query a value, as with `or vector(0)`")
	}
}

package importer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/config"
)

const (
	inStep       = "{analysis: {templates: [{templateName: a}]}}"
	inBackground = "analysis: {templates: [{templateName: a}]}"
	hashArgs     = "args: [{name: new, valueFrom: {podTemplateHashValue: Latest}}, {name: old, valueFrom: {podTemplateHashValue: Stable}}, {name: ns, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]"
)

// withJob has a Rollout whose template has a Job metric for each schedule.
func withJob(canary string, schedules ...string) string {
	var metrics []string
	for i, schedule := range schedules {
		metrics = append(metrics, fmt.Sprintf("{name: m%d, %s, %s}", i, schedule, jobProvider))
	}
	return rolloutWith("canary: {stableService: shop, "+canary+"}",
		"{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: ["+strings.Join(metrics, ", ")+"]}}")
}

// outline writes each step as its traffic and its time, with a ? for an approval.
func outline(steps []config.Step) string {
	var parts []string
	for _, s := range steps {
		traffic := "mirror"
		if s.Weight != nil {
			traffic = number(*s.Weight)
		} else if s.Match != nil {
			traffic = s.Match.Headers[0].Value
		}
		parts = append(parts, traffic+":"+s.For.Get().String()+map[bool]string{true: "?"}[s.Approval])
	}
	return strings.Join(parts, " ")
}

func TestStepsAreSplitToKeepRepeats(t *testing.T) {
	const (
		two  = "steps: [{setWeight: 10}, {pause: {duration: 50s}}, {setWeight: 40}, {pause: {duration: 30s}}], "
		hook = `{name: w, url: "http://h"}`
	)
	for name, c := range map[string]struct{ input, want string }{
		"in a step":            {withJob("steps: [{setWeight: 10}, "+inStep+", {setWeight: 40}]", "count: 3, interval: 20s"), "10:20s 10:20s 10:0s 40:0s"},
		"between pauses":       {withJob("steps: [{setWeight: 10}, {pause: {duration: 45s}}, "+inStep+", {pause: {duration: 7s}}, {pause: {}}]", "count: 2, interval: 20s"), "10:45s 10:20s 10:7s?"},
		"after a delay":        {withJob("steps: [{setWeight: 10}, "+inStep+"]", "count: 2, interval: 20s, initialDelay: 5s"), "10:5s 10:20s 10:0s"},
		"two schedules":        {withJob("steps: [{setWeight: 10}, "+inStep+"]", "count: 3, interval: 10s", "count: 3, interval: 20s"), "10:10s 10:10s 10:20s 10:0s"},
		"successes in a row":   {withJob("steps: [{setWeight: 10}, "+inStep+"]", "consecutiveSuccessLimit: 2, interval: 9s"), "10:9s 10:0s"},
		"to the end":           {withJob(two+inBackground, "interval: 20s"), "10:20s 10:20s 10:10s 40:20s 40:10s"},
		"to its count":         {withJob(two+inBackground, "count: 2, interval: 20s"), "10:20s 10:30s 40:30s"},
		"past the steps":       {withJob(two+inBackground, "count: 500, interval: 40s"), "10:40s 10:10s 40:30s"},
		"slower than steps":    {withJob(two+inBackground, "interval: 1m"), "10:50s 40:30s"},
		"from a later step":    {withJob(two+"analysis: {startingStep: 2, templates: [{templateName: a}]}", "count: 2, interval: 20s"), "10:50s 40:20s 40:10s"},
		"delayed into another": {withJob(two+inBackground, "count: 2, interval: 20s, initialDelay: 55s"), "10:50s 40:5s 40:20s 40:5s"},
		"while a person waits": {withJob("steps: [{setWeight: 10}, {pause: {}}], "+inBackground, "count: 3, interval: 5s"), "10:5s 10:5s 10:0s?"},
		"a dry run":            {withJob(two+"analysis: {dryRun: [{metricName: m0}], templates: [{templateName: a}]}", "interval: 20s"), "10:50s 40:30s"},
		"in an experiment": {withJob("steps: [{experiment: {duration: 50s, templates: [{name: c, specRef: canary, weight: 5}], analyses: [{name: a, templateName: a}]}}]", "count: 2, interval: 20s"),
			"5:20s 5:30s"},
		"iterations of each match": {canaryWith("interval: 15s, iterations: 2, match: [{headers: {x: {exact: a}}}, {headers: {x: {exact: b}}}], webhooks: [" + hook + "]"), "a:15s a:15s b:15s b:15s"},
		"iterations before a gate": {canaryWith(`interval: 15s, iterations: 3, mirror: true, webhooks: [` + hook + `, {name: g, type: confirm-promotion, url: "http://t/gate/check"}]`),
			"mirror:15s mirror:15s mirror:15s?"},
	} {
		t.Run(name, func(t *testing.T) {
			r := mustConvert(t, c.input)
			if got := outline(r.policy.Spec.Canary.Steps); got != c.want || r.lost > 0 || r.policy.Spec.Hooks[0].When != config.DuringSteps || !strings.Contains(r.notes, "the repeats") {
				t.Errorf("got %s, want %s\n%s", got, c.want, r.notes)
			}
		})
	}
}

func TestAJobGetsTheHashesFromItsVariables(t *testing.T) {
	r := mustConvert(t, analysed(hashArgs, `provider: {job: {spec: {template: {spec: {containers: [{name: t, image: t,
  command: [compare, "{{args.old}}"], args: ["-l", "rollouts-pod-template-hash={{ args.new }}"], env: [{name: URL, value: "http://shop-canary.{{args.ns}}/"}]}]}}}}}`))
	if r.lost > 0 || !strings.Contains(r.notes, "a script in the Job's image") {
		t.Fatalf("got\n%s", r.notes)
	}
	c := r.policy.Spec.Hooks[0].Job.Template.Spec.Containers[0]
	want := []string{"compare", "$(PERCH_STABLE_HASH)", "-l", "pod-template-hash=$(PERCH_CANDIDATE_HASH)", "http://shop-candidate.$(PERCH_NAMESPACE)/"}
	if got := slices.Concat(c.Command, c.Args, []string{c.Env[0].Value}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

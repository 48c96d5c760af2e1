package forecast

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/internal/text/plain"
)

// Draft is a first policy for a Service, with its forecast.
type Draft struct {
	Policy *config.RolloutPolicy
	*Forecast
}

// Draft fits a policy to a Service's routes and traffic.
func (f *Forecaster) Draft(ctx context.Context, namespace, service string) (*Draft, error) {
	var policies config.RolloutPolicyList
	// The error is ignored, so that a user who may not list policies, or has not installed Perch, still gets a draft.
	_ = f.Client.List(ctx, &policies, client.InNamespace(namespace))
	for _, p := range policies.Items {
		if p.Name == service || p.Spec.Service == service {
			return nil, fmt.Errorf("policy %s exists already, for Service %s: see what it does with `perch plan %[1]s`", p.Name, p.Spec.Service)
		}
	}
	policy := &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: service}}
	policy.Spec.Service, policy.Spec.Analysis.Source = service, f.onlySource(ctx)
	first, err := f.Forecast(ctx, policy)
	if err != nil {
		return nil, err
	}
	if first.Deployment == "" {
		return nil, errors.New(strings.Replace(first.Problems[0].Message, "spec.service", "the name or the namespace", 1))
	}
	minRequests := *policy.Spec.WithDefaults().Analysis.MinRequests
	if first.Has("RouteNotFound") {
		policy.Spec.BlueGreen = &config.BlueGreen{
			Preview: config.NewDuration(30 * time.Second), KeepPrevious: config.NewDuration(max(2*time.Minute, first.stepLength(minRequests, 100))),
		}
	} else {
		policy.Spec.Canary = &config.Canary{Steps: first.fitSteps(minRequests)}
	}
	final, err := f.Forecast(ctx, policy)
	return &Draft{policy, final}, err
}

// onlySource names the cluster's MetricSource, if it has just one and that is not the default.
func (f *Forecaster) onlySource(ctx context.Context) string {
	var sources config.MetricSourceList
	if f.Client.List(ctx, &sources) != nil || len(sources.Items) != 1 || sources.Items[0].Name == "default" {
		return ""
	}
	return sources.Items[0].Name
}

// stepLength returns how long a step needs for 1.5 times the given requests, in whole minutes and at most an hour.
func (f *Forecast) stepLength(requests int32, percent float64) time.Duration {
	return min(time.Hour, max(time.Minute, (f.timeToGather(requests*3/2, percent)+time.Minute-time.Second).Truncate(time.Minute)))
}

// fitSteps takes the default steps, and drops those that would not get enough requests in five minutes.
func (f *Forecast) fitSteps(minRequests int32) []config.Step {
	steps := defaultCanary(f.rps(), minRequests*3/2).Steps
	for i := range steps {
		steps[i].For = config.NewDuration(f.stepLength(minRequests, *steps[i].Weight))
	}
	last := steps[len(steps)-1]
	return append(slices.DeleteFunc(steps[:len(steps)-1], func(s config.Step) bool { return s.For.Get() > 5*time.Minute }), last)
}

//go:embed draft.yaml.tmpl
var draftText string

// YAML writes the policy with comments.
func (d *Draft) YAML() (string, error) {
	t, err := template.New("policy").Funcs(template.FuncMap{
		"brief":  func(d *config.Duration) string { return describe.Duration(d.Get()) },
		"list":   func(items []string) string { return plain.Line(strings.Join(items, ", ")) },
		"name":   scalar,
		"figure": func(x float64) string { return strconv.FormatFloat(twoDigits(x), 'f', -1, 64) },
		// Limits that today's figures meet with room to spare.
		"errorLimit":   func(rate float64) float64 { return min(1, max(0.01, 3*rate)) },
		"latencyLimit": func(p99 float64) float64 { return 2 * p99 },
	}).Parse(draftText)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = t.Execute(&text, struct {
		*Forecast
		Meta metav1.ObjectMeta
		Spec config.RolloutPolicySpec
	}{d.Forecast, d.Policy.ObjectMeta, d.Policy.Spec})
	return text.String(), err
}

// scalar quotes a name such as "on" or "123", which YAML would not read as text.
func scalar(name string) (string, error) {
	text, err := yaml.Marshal(name)
	return strings.TrimSpace(string(text)), err
}

func twoDigits(x float64) float64 {
	if x >= 100 {
		return math.Round(x)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 2, 64), 64)
	return rounded
}

// Package forecast says how the next release under a policy would go, from the cluster and today's traffic. It writes nothing.
package forecast

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/metrics"
	"github.com/perch-delivery/perch/metrics/source"
	"github.com/perch-delivery/perch/rollout"
	"github.com/perch-delivery/perch/rollout/outlook"
)

// Forecast is the output of `perch plan -o json`.
type Forecast struct {
	Namespace string `json:"namespace"`
	Policy    string `json:"policy"`
	outlook.Outlook
	// Shared and Effective are set if a shared policy matches.
	Shared    *config.Shared            `json:"shared,omitempty"`
	Effective *config.RolloutPolicySpec `json:"effective,omitempty"`
	Metrics   Metrics                   `json:"metrics"`
	Steps     []Step                    `json:"steps,omitempty"`
	BlueGreen bool                      `json:"-"`
	// LeastSeconds is how long a good release takes, without the start of pods, hooks, approvals and windows.
	LeastSeconds float64 `json:"leastSeconds,omitempty"`
}

// Forecaster looks at one cluster with its user's rights.
type Forecaster struct {
	Client client.Client
	// Sources replace the cluster's MetricSources of the same names.
	Sources []*config.MetricSource
	// Shared replace the cluster's shared policies of the same names, or are added to them.
	Shared []config.SharedPolicy
	// Prometheus, if not nil, is asked in place of a source's address.
	Prometheus *metrics.Client
	// WithoutMetrics leaves out all that needs Prometheus.
	WithoutMetrics bool
	// ControllerNamespace contains the sources' Secrets.
	ControllerNamespace string
	Now                 time.Time
}

// Forecast fails only if the cluster cannot be read. A problem with Prometheus is reported in the result.
func (f *Forecaster) Forecast(ctx context.Context, policy *config.RolloutPolicy) (*Forecast, error) {
	effective, unknown, err := f.effectiveOf(ctx, policy)
	if err != nil {
		return nil, err
	}
	spec := effective.Spec
	policy = &config.RolloutPolicy{ObjectMeta: policy.ObjectMeta, Spec: spec}
	if !effective.NamesSource {
		policy.Spec.Analysis.Source = "" // A run by pod count can do without the default, but not without one that is named.
	}
	seen, err := rollout.Foresee(ctx, f.Client, policy, f.givenSource(spec.Analysis.Source), f.Now)
	if err != nil {
		return nil, err
	}
	result := &Forecast{Namespace: policy.Namespace, Policy: policy.Name, Outlook: seen, Metrics: Metrics{Source: spec.Analysis.Source}, BlueGreen: spec.BlueGreen != nil}
	f.noteAdministration(ctx, result, effective, unknown)
	if seen.Workload == nil {
		result.Metrics.NotAsked = "there is no workload to ask about"
		return result, nil
	}
	if err := f.noteWorkload(ctx, result); err != nil {
		return nil, err
	}
	f.addMetrics(ctx, spec, result)
	if effective.DefaultSteps && (seen.Method != "" || result.rps() > 0) {
		fitted := policy.DeepCopy()
		if seen.Method == "" {
			fitted.Spec.Canary = fittedCanary(result.rps(), spec)
		} else {
			fitted.Spec = steps.FitToPods(policy.Spec, seen.Replicas, seen.InPlace)
		}
		if seen, err = rollout.Foresee(ctx, f.Client, fitted, f.givenSource(spec.Analysis.Source), f.Now); err != nil {
			return nil, err
		}
		spec, result.Outlook.Steps = fitted.Spec.WithDefaults(), seen.Steps
	}
	result.estimate(spec)
	return result, ctx.Err()
}

// errNoSource means that a run would do without a MetricSource.
var errNoSource = errors.New("there is no MetricSource for it")

func (f *Forecaster) addMetrics(ctx context.Context, spec config.RolloutPolicySpec, result *Forecast) {
	if f.WithoutMetrics {
		result.Metrics.NotAsked = "it was not needed"
		return
	}
	err := f.ask(ctx, spec.Service, spec.Analysis, result)
	if err == nil {
		return
	}
	if result.Metrics = (Metrics{Source: spec.Analysis.Source, NotAsked: err.Error()}); errors.Is(err, errNoSource) {
		result.Warn("NoMetricSource", "%v, so no requests are counted, and a release is judged by its pods alone", err)
	} else {
		result.Warn("PrometheusNotAsked", "traffic, queries and criteria were not checked, and the times leave out waiting for requests: %v", err)
	}
}

// defaultCanary has the weights that a run would choose at that rate.
func defaultCanary(rate float64, minRequests int32) *config.Canary {
	canary := &config.Canary{}
	for _, weight := range steps.DefaultWeights(rate, minRequests) {
		canary.Steps = append(canary.Steps, config.Step{Weight: &weight})
	}
	return canary
}

func (f *Forecaster) givenSource(name string) *config.MetricSource {
	if i := slices.IndexFunc(f.Sources, func(s *config.MetricSource) bool { return s.Name == name }); i >= 0 {
		return f.Sources[i]
	}
	return nil
}

func (f *Forecaster) findSource(ctx context.Context, name string, optional bool) (*config.MetricSource, error) {
	if given := f.givenSource(name); given != nil {
		return given, nil
	}
	s := &config.MetricSource{}
	switch err := f.Client.Get(ctx, client.ObjectKey{Name: name}, s); {
	case optional && apierrors.IsNotFound(err):
		return nil, errNoSource
	case meta.IsNoMatchError(err):
		return nil, fmt.Errorf("this cluster does not have Perch yet: put MetricSource %s in a file, and give it with -f", name)
	case err != nil:
		return nil, fmt.Errorf("%w: put the MetricSource in a file, and give it with -f", err)
	}
	return s, nil
}

func (f *Forecaster) ask(ctx context.Context, service string, analysis config.Analysis, result *Forecast) error {
	const elsewhere = "If it is out of reach from here, forward a port to it and give --prometheus http://127.0.0.1:PORT"
	s, err := f.findSource(ctx, analysis.Source, result.SourceOptional)
	if err != nil {
		return err
	}
	use := source.Use{Source: s.Spec, Service: client.ObjectKey{Namespace: result.Namespace, Name: service}, Analysis: analysis}
	switch refusal, err := use.Examine(ctx, f.Client); {
	case err != nil:
		return err
	case refusal == nil:
	case refusal.Reason == source.ReasonNotAllowed && result.SourceOptional:
		return errNoSource
	default:
		if !result.Has(refusal.Reason) {
			result.problem(refusal.Reason, "%s", refusal.Message)
		}
		return refusal
	}
	result.Metrics.byService = !metrics.ByPod(s.Spec)
	if f.Prometheus != nil {
		if err := result.measure(ctx, f.Prometheus, use, f.Now); err != nil {
			return fmt.Errorf("cannot query the address given by --prometheus: %w", err)
		}
		return nil
	}
	if s.Spec.Address == "" {
		return fmt.Errorf("MetricSource %s has no Prometheus, and its targets are read only during a run", s.Name)
	}
	connection, err := source.Connect(ctx, s, f.Client, f.ControllerNamespace)
	if err != nil {
		return fmt.Errorf("%w. To use credentials of your own, give --prometheus and --http-config", err)
	}
	defer connection.Close()
	if err := result.measure(ctx, connection.Client, use, f.Now); err != nil {
		return fmt.Errorf("cannot query MetricSource %s: %w. %s", s.Name, err, elsewhere)
	}
	return nil
}

func (f *Forecast) problem(reason, format string, args ...any) {
	f.Problems = append(f.Problems, outlook.Finding{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// Has reports whether there is a problem with that reason.
func (f *Forecast) Has(reason string) bool {
	return slices.ContainsFunc(f.Problems, func(p outlook.Finding) bool { return p.Reason == reason })
}

package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/metrics"
	"github.com/perch-delivery/perch/metrics/source"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// Queries runs a policy's own queries for one run.
type Queries struct {
	Client *metrics.Client
	// Source limits which series the queries may read. Service is the policy's Service.
	Source            config.MetricSourceSpec
	Service           string
	Analysis          config.Analysis
	Candidate, Stable metrics.Version
	// Interval is the scrape interval, or 0 if it is not known.
	Interval time.Duration
}

// queried is the values of a run's own queries at some time.
type queried struct {
	at                time.Time
	step              stepKey
	candidate, stable analysis.Gauges
}

// runQueries puts the values of the run's own queries into the gauges. While the targets are read, evaluations
// come more often than Prometheus has new samples, so values are used for several.
func (w *worker) runQueries(ctx context.Context, source *connection, r evidence.Request, candidate, stable *analysis.Gauges) {
	if source.Client == nil || len(r.Analysis.Queries) == 0 {
		return
	}
	q, now := &w.queried, w.clock.Now()
	if !w.Direct || q.step != w.Step || now.Sub(q.at) >= w.queryInterval()/4 {
		q.at, q.step = now, w.Step
		w.learnPrometheusInterval(ctx, source)
		Queries{Client: source.Client, Source: source.Spec, Service: serviceOf(r), Analysis: r.Analysis,
			Candidate: w.readerFor.candidate, Stable: w.readerFor.stable, Interval: w.queryInterval()}.Run(ctx, now, &q.candidate, &q.stable)
	}
	candidate.Queries, candidate.Gaps, stable.Queries, stable.Gaps = q.candidate.Queries, q.candidate.Gaps, q.stable.Queries, q.stable.Gaps
	if w.Direct {
		candidate.QueryInterval, stable.QueryInterval = w.queryInterval(), w.queryInterval()
	}
}

// learnPrometheusInterval is for a Service that had too few samples before its run to show the interval.
func (w *worker) learnPrometheusInterval(ctx context.Context, source *connection) {
	if !w.Direct || w.PrometheusInterval > 0 {
		return
	}
	now := w.clock.Now()
	if reader, err := metrics.NewReader(source.Client, source.Spec, w.readerFor.stable, w.readerFor.candidate, now.Add(-time.Minute)); err == nil {
		_, _ = reader.Read(ctx, now) // The queries that follow report a Prometheus that is down.
		w.PrometheusInterval = reader.Interval()
	}
}

// Run runs all queries in parallel for both versions. It puts each value into the gauges, or the reason why there is none.
func (q Queries) Run(ctx context.Context, at time.Time, candidate, stable *analysis.Gauges) {
	// rate() needs a window of four scrapes to survive a missed one.
	window := 4 * cmp.Or(q.Interval, 15*time.Second)
	var mu sync.Mutex
	var running sync.WaitGroup
	for gauges, version := range map[*analysis.Gauges]metrics.Version{candidate: q.Candidate, stable: q.Stable} {
		gauges.Queries, gauges.Gaps = map[string]float64{}, map[string]analysis.Gap{}
		for name, query := range q.Analysis.Queries {
			running.Go(func() {
				value, err := q.value(ctx, query, version, window, at)
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					gauges.Gaps[name] = gap(q.Analysis.Source, err)
				} else {
					gauges.Queries[name] = value
				}
			})
		}
	}
	running.Wait()
}

func (q Queries) value(ctx context.Context, query string, version metrics.Version, window time.Duration, at time.Time) (float64, error) {
	confined, err := source.Confine(q.Source, query, q.Service, version, window)
	if err != nil {
		return 0, err
	}
	value, err := q.Client.Value(ctx, confined.Text, version, window, at)
	if errors.Is(err, metrics.ErrEmpty) && confined.Narrowed {
		err = fmt.Errorf("%w in namespace %s; to read beyond it, the MetricSource needs policyQueries: Allowed", err, version.Namespace)
	}
	return value, err
}

func gap(sourceName string, err error) analysis.Gap {
	for cause, reason := range map[error]string{
		metrics.ErrEmpty: "QueryEmpty", metrics.ErrNotFinite: "QueryNotFinite",
		metrics.ErrSeveralSeries: "QuerySeveralSeries", metrics.ErrBadQuery: "QueryInvalid",
		source.ErrNotConfined: source.ReasonQueryNotConfined,
	} {
		if errors.Is(err, cause) {
			return analysis.Gap{Reason: reason, Message: err.Error()}
		}
	}
	reason, message := explain(sourceName, err)
	return analysis.Gap{Reason: reason, Message: message}
}

func invalidAnalysis(err error) error {
	return &source.Problem{Reason: "AnalysisInvalid", Message: fmt.Sprintf("the run's analysis is not valid: %v", err)}
}

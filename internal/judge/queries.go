package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/internal/source"
	"github.com/perch-delivery/perch/metrics"
)

// runQueries runs the policy's own queries for both versions, all at once.
func (w *worker) runQueries(ctx context.Context, c *connection, r Request, candidate, stable *analysis.Gauges) {
	// Four scrapes are the least over which rate() survives a missed one.
	window := 4 * cmp.Or(w.reader.Interval(), 15*time.Second)
	versions := map[*analysis.Gauges]metrics.Version{candidate: w.readerFor.candidate, stable: w.readerFor.stable}
	now := w.clock.Now()
	var mu sync.Mutex
	var running sync.WaitGroup
	for name, query := range r.Analysis.Queries {
		for gauges, version := range versions {
			running.Go(func() {
				value, err := c.Value(ctx, query, version, window, now)
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					gauges.Gaps[name] = gap(r.Analysis.Source, err)
				} else {
					gauges.Queries[name] = value
				}
			})
		}
	}
	running.Wait()
}

func gap(sourceName string, err error) analysis.Gap {
	for cause, reason := range map[error]string{
		metrics.ErrEmpty: "QueryEmpty", metrics.ErrNotFinite: "QueryNotFinite",
		metrics.ErrSeveralSeries: "QuerySeveralSeries", metrics.ErrBadQuery: "QueryInvalid",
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

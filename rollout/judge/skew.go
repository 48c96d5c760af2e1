package judge

import (
	"context"
	"fmt"
	"time"

	"github.com/perch-delivery/perch/metrics"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// skew keeps a worker from judging by what a store does not show yet. What the store does show is acted on at once.
// It is not part of the checkpoint, so a restarted controller waits again.
type skew struct {
	// by is how much later than the rest of its scrape a series may show. It is 0 while the targets are read.
	by time.Duration
	// askedOf is the connection whose store has been asked.
	askedOf *connection
	// found says that the store has shown requests of the candidate.
	found bool
	// enoughAt is the scrape by which the step had enough requests.
	enoughAt time.Time
}

// followSkew is called after a read that worked, so that a store which is down is not taken for a slow one.
func (w *worker) followSkew(ctx context.Context, source *connection) {
	reader, ok := w.reader.(*metrics.Reader)
	if !ok {
		w.skew.by = 0
		return
	}
	if w.skew.askedOf != source {
		w.skew.askedOf = source
		reader.AssumeSkew(source.Skew(ctx))
	}
	reader.AssumeSkew(w.skew.by)
	w.skew.by = reader.Skew()
}

// missedFrom is when requests that the candidate lacks start to count against it. Series that are new need time to show.
func (w *worker) missedFrom(r evidence.Request) time.Time {
	if w.skew.by == 0 || w.reader.ByService() && (w.skew.found || w.Borrowed != "") {
		return r.Routed
	}
	if r.Routed.Before(r.Since) {
		return r.Since.Add(w.skew.by)
	}
	return r.Routed.Add(w.skew.by)
}

// awaitLateSeries holds a pass back until the scrapes that gave the step its requests are complete.
func (w *worker) awaitLateSeries(r evidence.Request, result *evidence.Result) {
	s, requests := &w.skew, result.Measurements.Candidate.Requests
	if requests == 0 || r.Promoted {
		return
	}
	s.found = true
	passes := result.Verdict == evidence.Pass
	if s.enoughAt.IsZero() && (passes || requests >= int64(sharedPolicy(r).MinRequests)) {
		s.enoughAt = w.LastScrape
	}
	if passes && w.LastScrape.Sub(s.enoughAt) < s.by {
		result.Verdict, result.Reason = evidence.Incomplete, "AwaitingLateSeries"
		result.Message = fmt.Sprintf("MetricSource %s may show a new series, such as the candidate's first errors, up to %s late; waiting for that",
			r.Analysis.Source, s.by.Round(time.Second))
	}
}

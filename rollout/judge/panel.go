package judge

import (
	"context"
	"slices"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// panel judges one run by the Service's traffic, and by synthetic requests if its policy lists any.
type panel struct {
	traffic   *worker
	synthetic *synthetic

	// last is the traffic's latest result. It is for the request asked, and stands until due.
	last  evidence.Result
	asked evidence.Request
	due   time.Time
}

// evaluate returns a nil result if nothing has changed, and the time to wait before the next evaluation.
func (p *panel) evaluate(ctx context.Context, r evidence.Request) (*evidence.Result, time.Duration) {
	if r.Analysis.Synthetic == nil || r.Step == 0 {
		p.synthetic.stopSending()
		return p.traffic.evaluate(ctx, r)
	}
	clock := p.traffic.clock
	if !clock.Now().Before(p.due) || moved(p.asked, r) {
		result, wait := p.traffic.evaluate(ctx, r)
		if p.asked, p.due = r, clock.Now().Add(wait); result != nil {
			p.last = *result
		}
	}
	if p.traffic.reader == nil || p.last.Checkpoint == nil {
		// Nothing is known of the MetricSource yet, and it decides how the requests are shared out.
		p.synthetic.stopSending()
		return new(p.last), p.due.Sub(clock.Now())
	}
	own, checkpoint := p.synthetic.evaluate(ctx, r, p.traffic.reader.CountsUnrouted())
	result := combine(p.last, own, p.traffic.run.Suspects())
	result.Checkpoint = &config.Evidence{Cursor: p.last.Checkpoint.Cursor, State: p.last.Checkpoint.State, Synthetic: checkpoint}
	return &result, min(syntheticEvery, max(minLag, p.due.Sub(clock.Now())))
}

// moved reports whether a step has begun, or the candidate's traffic was withdrawn or given back.
func moved(before, now evidence.Request) bool {
	return keyOf(before) != keyOf(now) || before.Withdrawn.IsZero() != now.Withdrawn.IsZero()
}

// gravity lists the verdicts from the one that lets a run go on to the one that ends it.
var gravity = []evidence.Verdict{
	evidence.Pass, evidence.Incomplete, evidence.NoData, evidence.Mounting, evidence.Unavailable, evidence.Cleared, evidence.Suspect, evidence.Fail,
}

// combine returns the graver of two results, except that too few requests of one kind are made up for by the other.
// trafficSuspects says that the Service's traffic has an open suspicion, which only that traffic can clear.
func combine(traffic, synthetic evidence.Result, trafficSuspects bool) evidence.Result {
	decides := slices.Index(gravity, synthetic.Verdict) > slices.Index(gravity, traffic.Verdict)
	switch {
	case synthetic.Verdict == evidence.Cleared:
		decides = !trafficSuspects && traffic.Verdict != evidence.Fail
	case tooFewRequests(synthetic):
		decides = tooFewRequests(traffic)
	case tooFewRequests(traffic):
		decides = true
	}
	result := traffic
	if decides {
		result.Verdict, result.Reason, result.Message, result.Check, result.Stuck = synthetic.Verdict, synthetic.Reason, synthetic.Message, synthetic.Check, synthetic.Stuck
		result.At = synthetic.At
	}
	// The figures are those behind a failure, and else those of more requests.
	if blamed := result.Verdict == evidence.Fail || result.Verdict == evidence.Suspect; blamed && decides ||
		!blamed && synthetic.Measurements.Source != "" && synthetic.Measurements.Candidate.Requests >= traffic.Measurements.Candidate.Requests {
		result.Measurements, result.Interval = synthetic.Measurements, syntheticEvery
	}
	return result
}

func tooFewRequests(r evidence.Result) bool {
	return slices.Contains([]string{"TooFewRequests", "NoRoutedTraffic", "AwaitingRequests"}, r.Reason)
}

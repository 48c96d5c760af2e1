package analysis

import (
	"fmt"
	"math"
	"time"
)

// The names of the built-in checks. A criterion's name has no dot, so they cannot clash.
const (
	checkErrors       = "compare.errors"
	checkAvailability = "compare.availability"
	checkLatency      = "compare.latency"
	checkTraffic      = "compare.traffic"
)

// The tests share the false rollback rate in these parts.
const (
	errorsPart       = 0.7
	blocksPart       = 0.05
	availabilityPart = 0.05
	latencyPart      = 0.2
)

const (
	// minPast is the number of requests from which stable's past is used.
	minPast = 20
	// pastMemory is the time over which stable's past fades.
	pastMemory = 5 * time.Minute
	// sharpGrowth in one scrape holds a step, as it may be the start of a fault.
	sharpGrowth = 10
	// graceWarmups is how many warm-ups after the candidate's first request its slowness may still fade.
	graceWarmups = 3
)

// comparison is the evidence against a candidate over a whole run.
type comparison struct {
	Errors, Availability failureTest
	Blocks               blockTest
	Latency              latencyTest

	Past Counts
	// RecentCandidate and RecentStable count the requests of the last few scrapes.
	RecentCandidate, RecentStable float64
	FromPast                      bool

	// FirstRequest is when the candidate began to serve, and ColdSince when it last got new pods.
	FirstRequest, ColdSince time.Time
}

func errorsOf(c Counts) tally      { return tally{c.Errors, c.Requests} }
func unavailableOf(c Counts) tally { return tally{c.Unavailable, c.Requests} }

func (c *comparison) remember(s Scrape) {
	if s.Stable.Requests > 0 {
		c.Past = s.Stable.plus(c.Past, math.Exp(-max(0, s.End.Sub(s.Start).Seconds())/pastMemory.Seconds()))
	}
}

func (c *comparison) observe(p *Policy, step *stepState, s Scrape) {
	const keep, enough = 0.8, 20
	c.RecentCandidate = keep*c.RecentCandidate + s.Candidate.Requests
	c.RecentStable = keep*c.RecentStable + s.Stable.Requests
	switch {
	case step.Share >= 1 && s.End.After(step.Start):
		c.FromPast = true
	case c.RecentCandidate+c.RecentStable >= enough:
		c.FromPast = c.RecentStable < c.RecentCandidate/10
	default:
		// In thin traffic the last few scrapes say little, so the whole step decides.
		c.FromPast = step.Candidate.Requests >= enough/2 && step.Stable.Requests < step.Candidate.Requests/10
	}
	c.remember(s)
	if c.FirstRequest.IsZero() && s.Candidate.Requests > 0 {
		c.FirstRequest = s.Start
		if step.Start.After(s.Start) {
			c.FirstRequest = step.Start
		}
		c.ColdSince = c.FirstRequest
	}
	if p.ErrorTolerance > 0 {
		c.observeFailures(s, p.ErrorTolerance)
	}
	if p.LatencyTolerance > 0 {
		c.observeLatency(p, s)
	}
}

func (c *comparison) observeFailures(s Scrape, tolerance float64) {
	failed, unanswered := errorsOf(s.Stable), unavailableOf(s.Stable)
	if c.FromPast {
		failed, unanswered = standIn(errorsOf(c.Past), s.Candidate.Requests), standIn(unavailableOf(c.Past), s.Candidate.Requests)
	}
	c.Errors.observe(s.Start, errorsOf(s.Candidate), failed, c.FromPast, tolerance)
	c.Blocks.observe(s.Start, errorsOf(s.Candidate), failed, c.FromPast, tolerance)
	c.Availability.observe(s.Start, unavailableOf(s.Candidate), unanswered, c.FromPast, tolerance)
}

func (c *comparison) observeLatency(p *Policy, s Scrape) {
	stable := s.Stable
	if c.FromPast {
		stable = c.Past
	}
	c.Latency.watch(s.Candidate, stable)
	if c.warming(p, s.Start) || (c.FromPast && stable.Latency.Total < minPast) {
		return
	}
	c.Latency.observe(s.Start, s.Candidate.Latency, stable.Latency, c.FromPast, p.LatencyTolerance)
	if s.Start.Before(c.graceEnd(p)) {
		c.Latency.withhold(p.threshold(latencyPart))
	}
}

func (c *comparison) warming(p *Policy, at time.Time) bool {
	return p.Warmup > 0 && (c.FirstRequest.IsZero() || at.Before(c.ColdSince.Add(p.Warmup)))
}

func (c *comparison) graceEnd(p *Policy) time.Time {
	return c.FirstRequest.Add(graceWarmups * p.Warmup)
}

func (p *Policy) threshold(part float64) float64 { return 1 / (part * p.FalseRollbackRate) }

// failure gives the check that has enough evidence for a rollback, if there is one.
func (c *comparison) failure(p *Policy, now time.Time) *Check {
	failed := func(name, message string, since time.Time) *Check {
		return &Check{Name: name, Verdict: Fail, Reason: reasonFor(name), Message: fmt.Sprintf("%s, over the last %s", message, span(now.Sub(since)))}
	}
	decided := func(f *failureTest, part float64) bool {
		return f.decided(p.threshold(part)) || f.brokenFromTheStart(p.threshold(part), now.Sub(c.FirstRequest))
	}
	switch {
	case decided(&c.Availability, availabilityPart):
		return failed(checkAvailability, c.describe(&c.Availability, verbUnavailable, unavailableOf), c.Availability.Test.Since)
	case decided(&c.Errors, errorsPart):
		return failed(checkErrors, c.describe(&c.Errors, verbFailed, errorsOf), c.Errors.Test.Since)
	case c.Blocks.Failures.decided(p.threshold(blocksPart)):
		return failed(checkErrors, c.describe(&c.Blocks.Failures, verbFailed, errorsOf), c.Blocks.Failures.Test.Since)
	case c.Latency.decided(p.threshold(latencyPart), now):
		_, i := c.Latency.strongest()
		return failed(checkLatency, c.Latency.describe(i), c.Latency.Tests[i].Test.Since)
	}
	return nil
}

const (
	verbFailed      = "failed"
	verbUnavailable = "did not answer"
)

func reasonFor(check string) string {
	switch check {
	case checkAvailability:
		return "LessAvailable"
	case checkLatency:
		return "Slower"
	}
	return "MoreErrors"
}

func (c *comparison) describe(f *failureTest, verb string, of func(Counts) tally) string {
	if f.FromPast {
		return describeFailures(verb, f.Test.Candidate, of(c.Past), true)
	}
	return describeFailures(verb, f.Test.Candidate, f.Test.Stable, false)
}

// progress puts evidence on a scale from 0, at or below where it starts, to 1, at the threshold.
func progress(evidence, threshold float64) float64 {
	return max(0, min(1, math.Log(evidence)/math.Log(threshold)))
}

func mounting(test *sequential, progress float64) bool {
	return test.Strikes > 0 && (progress >= 0.5 || test.Growth >= sharpGrowth)
}

// checks gives the state of each comparison, and how near the nearest is to a rollback.
func (c *comparison) checks(p *Policy, step *stepState, now time.Time) (checks []Check, nearest float64) {
	candidate, stable := step.Candidate, c.stableFor(step)
	failures := func(name, verb string, f *failureTest, part float64, of func(Counts) tally) Check {
		near := progress(f.Test.evidence(), p.threshold(part))
		nearest = max(nearest, near)
		switch {
		case mounting(&f.Test, near):
			return Check{Name: name, Verdict: Mounting, Reason: reasonFor(name), Message: c.describe(f, verb, of)}
		case candidate.Requests == 0:
			return Check{Name: name, Verdict: NoData, Reason: reasonTooFew, Message: "candidate has had no requests in this step"}
		case math.IsNaN(of(candidate).Bad + of(stable).Bad):
			return Check{Name: name, Verdict: NoData, Reason: "NotMeasured", Message: "the data does not say which requests went unanswered"}
		}
		return Check{Name: name, Verdict: Pass, Message: describeFailures(verb, of(candidate), of(stable), c.FromPast)}
	}
	if p.ErrorTolerance > 0 {
		errors := failures(checkErrors, verbFailed, &c.Errors, errorsPart, errorsOf)
		// One block is no sign of anything: it may hold a blip that the finer test has already dismissed.
		if errors.Verdict != Mounting && c.Blocks.Failures.Test.Strikes > 1 {
			errors = failures(checkErrors, verbFailed, &c.Blocks.Failures, blocksPart, errorsOf)
		}
		checks = append(checks, errors, failures(checkAvailability, verbUnavailable, &c.Availability, availabilityPart, unavailableOf))
	}
	if p.LatencyTolerance > 0 {
		check, near := c.latencyCheck(p, candidate.Latency, stable.Latency, now)
		checks, nearest = append(checks, check), max(nearest, near)
	}
	return checks, nearest
}

func (c *comparison) latencyCheck(p *Policy, candidate, stable Histogram, now time.Time) (Check, float64) {
	evidence, i := c.Latency.strongest()
	near := progress(evidence, p.threshold(latencyPart))
	check := Check{Name: checkLatency, Verdict: NoData, Reason: "NotMeasured"}
	switch {
	case i >= 0 && mounting(&c.Latency.Tests[i].Test, near):
		check.Verdict, check.Reason, check.Message = Mounting, reasonFor(checkLatency), c.Latency.describe(i)
	case candidate.empty() || stable.empty():
		check.Message = "no latency histogram for both versions"
	case len(sharedBounds(candidate.Bounds, stable.Bounds)) == 0:
		check.Message = "the versions' histograms have no bound in common"
	case c.warming(p, now):
		check.Reason, check.Message = "WarmingUp", "the candidate is still warming up"
	default:
		check = Check{Name: checkLatency, Verdict: Pass, Message: fmt.Sprintf("candidate p50 %s and p99 %s, stable %s and %s",
			quantileText(candidate, 0.5), quantileText(candidate, 0.99), quantileText(stable, 0.5), quantileText(stable, 0.99))}
	}
	return check, near
}

// stableFor gives what stands for stable in a step.
func (c *comparison) stableFor(step *stepState) Counts {
	if c.FromPast {
		return c.Past
	}
	return step.Stable
}

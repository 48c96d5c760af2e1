package analysis

import "time"

// The comparison is made on periods of at least minPeriod, so that a spike of a few seconds is one outlier and not a trend.
// Where counts come faster, the quick tests see each of them. They act only on a gross failure, and at first only withdraw the traffic.

const (
	// minPeriod is a little under five seconds, since scrapes of that interval are not exact.
	minPeriod = 4500 * time.Millisecond
	// quickSuspicion is the evidence at which a quick test withdraws the traffic. That can be undone, so it is low.
	quickSuspicion = 50
	// A failure is gross from grossRate of the requests, and grossTimes as often as stable. For client errors it takes half of them.
	grossRate, grossTimes, grossClientErrors = 0.04, 10, 0.5
)

// quickTests have the same form as the comparison's own tests of failures.
type quickTests struct {
	Errors, Availability    failureTest
	ClientErrors, Redirects clientErrorTest
}

// failureCheck is one test of failures, with its part of the false rollback rate.
type failureCheck struct {
	*failureTest
	measure
	part float64
}

// failureChecks lists the comparison's tests. Availability comes before errors, since it is the more exact finding.
func (c *comparison) failureChecks() [4]failureCheck {
	return [...]failureCheck{
		{&c.Availability, availabilityMeasure, availabilityPart}, {&c.Errors, errorsMeasure, errorsPart},
		{&c.ClientErrors.Failures, clientErrorsMeasure, clientErrorsPart}, {&c.Redirects.Failures, redirectsMeasure, redirectsPart},
	}
}

func (q *quickTests) failureChecks() [4]failureCheck {
	return [...]failureCheck{
		{&q.Availability, availabilityMeasure, quickOtherPart}, {&q.Errors, errorsMeasure, quickErrorsPart},
		{&q.ClientErrors.Failures, clientErrorsMeasure, quickOtherPart}, {&q.Redirects.Failures, redirectsMeasure, quickOtherPart},
	}
}

// gross reports whether the latest scrape was a strike, and the last few are far worse than any tolerance.
func (f failureCheck) gross() bool {
	// The recent count fades by half with each scrape, so this asks for two failures within five scrapes.
	const moreThanOne = 1.05
	t := &f.Test
	if !t.isStrike() || t.Strikes < 2 || t.Recent.Bad < moreThanOne {
		return false
	}
	if !f.mayBeCold() {
		return t.Recent.rate() >= grossClientErrors
	}
	return t.Recent.rate() >= max(grossRate, grossTimes*t.Stable.rate())
}

// mayBeCold reports whether new pods could fail in this way only because they are still starting.
func (m measure) mayBeCold() bool { return m.check == checkErrors || m.check == checkAvailability }

// add appends the next scrape to a period.
func (s *Scrape) add(next Scrape) {
	if s.End.IsZero() {
		*s = next
		return
	}
	s.End, s.Candidate, s.Stable = next.End, s.Candidate.Add(next.Candidate), s.Stable.Add(next.Stable)
}

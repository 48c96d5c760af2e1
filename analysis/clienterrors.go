package analysis

import (
	"math"
	"time"
)

// clientErrorAlternatives divide the number of requests that the candidate serves.
var clientErrorAlternatives = alternatives{{1.3, 10}, {2, 40}, {5, 150}, {50, 300}}

// unknownShareTolerance applies when the candidate's share is not known. Extra client errors then look the same as
// requests that the candidate wrongly refused.
const unknownShareTolerance = 0.75

// clientErrorTest asks whether the candidate returns a client error where stable would have served the request. It
// counts served requests, not client errors. A crawler or a rate-limited client adds client errors, perhaps all to one
// version, but only a bad release reduces the number of served requests.
type clientErrorTest struct {
	Failures failureTest
	// Credit is how many requests the candidate should have served that are not yet matched with requests it received.
	Credit float64
}

// observe adds one scrape. If fromPast is set, stable is stable's past. due is how many requests the candidate should
// have served, given its share of the traffic, or NaN if that is not known.
func (t *clientErrorTest) observe(start time.Time, candidate, stable Counts, fromPast bool, due, tolerance float64) {
	o := observation{start: start, candidate: clientErrorsOf(candidate), stable: clientErrorsOf(stable), fromPast: fromPast}
	servedShare := stable.served() / stable.answered()
	if fromPast {
		o.stable = pastAsScrape(o.stable, 1)
		servedShare = 1 - o.stable.rate()
	}
	if !(servedShare > 0) {
		return
	}
	expected := candidate.answered() * servedShare
	if math.IsNaN(due) {
		tolerance = max(tolerance, unknownShareTolerance)
	} else {
		// With little traffic, less than one request is due in each scrape, so carry a small credit over.
		const carried = 2
		t.Credit = min(t.Credit, carried) + due
		expected = min(expected, t.Credit)
		t.Credit -= expected
	}
	if expected <= 0 {
		return
	}
	served, stableServed := candidate.served(), stable.served()
	if fromPast {
		stableServed = pastWeight * expected
	}
	part := (1 - tolerance) * expected / ((1-tolerance)*expected + stableServed)
	for i, alt := range clientErrorAlternatives {
		o.ratios[i] = -served*math.Log(alt.times) - (served+stableServed)*math.Log1p((1/alt.times-1)*part)
	}
	t.Failures.Test.observe(&clientErrorAlternatives, o)
	t.Failures.FromPast = fromPast
}

// redirectTolerance is wide, because moving a page is a normal change. Sending nearly everyone to a login page is not.
const redirectTolerance = 0.75

// observeClientErrors also applies the test to redirects, among the requests that got no client error.
func (c *comparison) observeClientErrors(p *Policy, step *stepState, s Scrape, clientErrors, redirects *clientErrorTest) {
	tolerance, due := p.ClientErrorTolerance, c.due(step, s)
	if tolerance == 0 {
		return
	}
	clientErrors.observe(s.Start, s.Candidate, c.stableIn(s), c.FromPast, due, tolerance)
	stable := asClientErrors(c.stableIn(s))
	redirects.observe(s.Start, asClientErrors(s.Candidate), stable, c.FromPast, due*(1-clientErrorsOf(stable).rate()), max(tolerance, redirectTolerance))
}

func asClientErrors(c Counts) Counts { return Counts{Requests: c.served(), ClientErrors: c.Redirects} }

// dilution is the factor by which stable's extra client errors lower its failure rate, compared with the candidate's.
// It is capped, so that a stable version that serves nothing does not excuse every failure.
func dilution(candidate, stable Counts) float64 {
	if stable.ClientErrors == 0 || candidate.Requests == 0 {
		return 1
	}
	const most = 10
	return max(1, (1-clientErrorsOf(candidate).rate())/max(1.0/most, 1-clientErrorsOf(stable).rate()))
}

// comparableLatency returns stable's histogram without the client errors that it has more of than the candidate. Those
// are assumed to be its fastest requests, so they would make the candidate look slow.
func comparableLatency(candidate, stable Counts) Histogram {
	ours, theirs := clientErrorsOf(candidate).rate(), clientErrorsOf(stable).rate()
	if candidate.Requests == 0 {
		ours = 0
	}
	h := stable.Latency
	if !(theirs > ours) || h.empty() {
		return h
	}
	extra := h.Total * (theirs - ours) / (1 - ours)
	within := make([]float64, len(h.Within))
	for i := range within {
		within[i] = max(0, h.Within[i]-extra)
	}
	return Histogram{Bounds: h.Bounds, Within: within, Total: max(0, h.Total-extra)}
}

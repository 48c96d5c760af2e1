package analysis

import (
	"fmt"
	"math"
	"time"
)

var failureAlternatives = alternatives{{2, 10}, {4, 40}, {10, 150}, {64, 300}}

const (
	// failureStrikes is three because one short spike can span two scrapes.
	failureStrikes = 3
	// assumedFailureRate is used for a stable version that has no traffic and no past.
	assumedFailureRate = 0.05
	// brokenRate is the failure rate from which a candidate counts as not working at all.
	brokenRate = 0.15
	// pastWeight is how many requests from stable's past are compared with each of the candidate's.
	pastWeight = 9
)

// failureTest compares how often the versions fail.
type failureTest struct {
	Test     sequential
	FromPast bool
}

// observe asks whether the candidate has a larger share of the scrape's failures than its share of the requests and the
// tolerance explain. The overall failure rate plays no part, so an outage of both versions is not evidence.
func (f *failureTest) observe(start time.Time, candidate, stable tally, fromPast bool, tolerance float64) {
	if candidate.Of == 0 || stable.Of == 0 || math.IsNaN(candidate.Bad+stable.Bad) {
		return
	}
	o := observation{start: start, candidate: candidate, stable: stable, fromPast: fromPast}
	part := tolerance * candidate.Of / (tolerance*candidate.Of + stable.Of)
	for i, alt := range failureAlternatives {
		o.ratios[i] = candidate.Bad*math.Log(alt.times) - (candidate.Bad+stable.Bad)*math.Log1p((alt.times-1)*part)
	}
	f.Test.observe(&failureAlternatives, o)
	f.FromPast = fromPast
}

func (f *failureTest) decided(threshold float64) bool {
	return f.Test.evidence() >= threshold && f.Test.Strikes >= failureStrikes && f.Test.isStrike()
}

// brokenFromTheStart decides after two scrapes instead of three for a candidate that has never worked. With slow scrapes,
// the third one would cause a third of the failed requests. A cold start does not match, because its failures decrease.
func (f *failureTest) brokenFromTheStart(threshold float64, serving time.Duration) bool {
	const (
		minServing = 10 * time.Second
		minTimes   = 10
		minKept    = 0.85
	)
	t := &f.Test
	latest := t.CandidateSwing.Last
	return t.Scrapes == 2 && t.Strikes == 2 && t.evidence() >= threshold && serving >= minServing &&
		latest.rate() >= max(brokenRate, minTimes*t.Stable.rate(), minKept*t.Candidate.rate())
}

// pastAsScrape builds a scrape of stable from its past. The same past is used for every scrape, so if it was good by
// luck, the error would add up. Using the highest plausible failure rate prevents that.
func pastAsScrape(past tally, requests float64) tally {
	rate := assumedFailureRate
	if past.Of >= minPast {
		rate = min(1, atMost(past.Bad)/past.Of)
	}
	return tally{Bad: rate * pastWeight * requests, Of: pastWeight * requests}
}

// describeFailures describes two tallies, as in "candidate failed 41 of 520 requests (7.9%), stable 9 of 9,870 (0.1%)".
func describeFailures(verb string, candidate, stable tally, fromPast bool) string {
	text := fmt.Sprintf("candidate %s %s of %s requests (%s)", verb, count(candidate.Bad), count(candidate.Of), percent(candidate.rate()))
	switch {
	case fromPast && stable.Of < minPast:
		return text + fmt.Sprintf("; stable has no traffic and no recent past, so %s is assumed for it", percent(assumedFailureRate))
	case fromPast:
		return text + fmt.Sprintf(", stable %s in its recent past, as it has too little traffic now", percent(stable.rate()))
	case stable.Of == 0:
		return text + ", stable had none"
	}
	return text + fmt.Sprintf(", stable %s of %s (%s)", count(stable.Bad), count(stable.Of), percent(stable.rate()))
}

// blockTest compares failures over blocks of scrapes. It catches a candidate that fails in bursts, which the test by
// single scrapes would dismiss one by one.
type blockTest struct {
	Failures          failureTest
	Start             time.Time
	Scrapes           int
	Candidate, Stable tally
	// Extra is how many of stable's requests are extra client errors, which only lower its failure rate.
	Extra float64
}

const blockScrapes = 12

func (b *blockTest) observe(start time.Time, candidate, stable tally, fromPast bool, tolerance, dilution float64) {
	if b.Scrapes == 0 {
		b.Start = start
	}
	b.Candidate, b.Stable = b.Candidate.plus(candidate), b.Stable.plus(stable)
	b.Extra += stable.Of * (1 - 1/dilution)
	if b.Scrapes++; b.Scrapes == blockScrapes {
		b.Failures.observe(b.Start, b.Candidate, b.Stable, fromPast, tolerance*b.Stable.Of/(b.Stable.Of-b.Extra))
		b.restart()
	}
}

// restart drops an unfinished block. If a block spanned a change of weight, an outage of both versions could look like a fault of one.
func (b *blockTest) restart() { *b = blockTest{Failures: b.Failures} }

package analysis

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

// This file resolves a suspicion. After a withdrawal stable has all the traffic, and how it does alone shows whether
// the candidate caused the failure.

const (
	// minAlone is the shortest time for which stable is measured alone. It lets the candidate's last answers be counted.
	minAlone = 2 * time.Second
	// minRecovery is how long stable must be healthy again before the candidate gets another try.
	minRecovery = 10 * time.Second
)

// window contains stable's counts over some scrapes in which it had all the traffic.
type window struct {
	Counts  Counts
	Flow    flow
	Seconds float64
}

func (w *window) add(s Scrape) {
	w.Counts, w.Seconds = w.Counts.Add(s.Stable), w.Seconds+s.seconds()
	w.Flow.add(s.Stable.served(), s.seconds())
}

// health says whether a version shows the failure for which the candidate is suspected.
type health int

const (
	unclear health = iota
	healthy
	failing
)

// failingRate is the rate of bad requests above which a version counts as failing like the candidate. It is nearer to
// stable's past rate than to the candidate's, because an outage may be milder a few seconds later.
func (s *suspicion) failingRate() float64 { return s.UsualRate + (s.Bad.rate()-s.UsualRate)/3 }

func (s *suspicion) healthOf(t tally) health { return healthAgainst(t.Bad, s.failingRate()*t.Of) }

// healthAgainst returns healthy if a count is clearly under the limit, and failing if it is clearly over.
func healthAgainst(count, limit float64) health {
	switch {
	case atMost(count) < limit:
		return healthy
	case atLeast(count) > max(0, limit):
		return failing
	}
	return unclear
}

// newNormalAfter is how long a change in stable must last before it replaces stable's past.
func (r *Run) newNormalAfter() time.Duration { return 2 * r.waitLimit() }

// observeSuspected adds a scrape that arrives while the candidate is suspected.
func (r *Run) observeSuspected(scrape Scrape) {
	s := r.state.Suspicion
	if s.Cleared != "" || s.isPause() {
		return
	}
	s.Later = s.Later.Add(scrape.Candidate)
	if r.routing.Restored.IsZero() || scrape.Start.Before(r.routing.Restored) {
		return
	}
	s.Alone.add(scrape)
	if s.StableFailed {
		s.Changed.add(scrape)
	}
	switch {
	case math.Round(s.Alone.Seconds) < minAlone.Seconds():
	case s.Gap != nil && r.state.Step.Share < 1:
		r.resolveCanaryGap()
	case s.Gap != nil:
		r.resolve(r.stableByRate())
	case s.Bad.Of > 0:
		r.resolve(r.stableByMeasure())
	}
}

func (r *Run) waitedEnough() bool { return r.state.Suspicion.Alone.Seconds >= r.waitLimit().Seconds() }

// stableByMeasure reports whether stable alone has as many bad requests as the candidate had, and describes what was seen.
func (r *Run) stableByMeasure() (health, string) {
	s, usual := r.state.Suspicion, r.state.Comparison.Usual
	t := s.measure(s.Alone.Counts)
	if s.Name == checkAvailability && usual.known() && !s.Worked {
		// Clients give up on the candidate's hung requests after the Service has gone back to stable, so those are
		// counted as stable's. They must not excuse the candidate. They come on top of stable's usual traffic, so
		// subtract the abandoned requests that exceed it.
		extra := max(0, min(s.Alone.Counts.Abandoned, t.Of-usual.rate()*s.Alone.Seconds))
		t = tally{t.Bad - extra, t.Of - extra}
	}
	seen := fmt.Sprintf("stable alone did so for %s of %s requests", count(t.Bad), count(t.Of))
	c := s.healthOf(t)
	if c == unclear && r.waitedEnough() && t.Of >= minPast && t.rate() > s.failingRate() {
		c = failing
	}
	return c, seen
}

// stableByRate reports whether stable alone answers as few requests as the candidate did, and describes what was seen.
func (r *Run) stableByRate() (health, string) {
	s := r.state.Suspicion
	served, line := s.Alone.Counts.served(), 0.0
	if s.Gap.Usual.known() {
		line = ((s.Gap.Answered+s.Gap.Stable)/s.Gap.Seconds + s.Gap.Usual.rate()) / 2 * s.Alone.Seconds
	}
	seen := fmt.Sprintf("stable alone served %s requests in %s", count(served), span(duration(s.Alone.Seconds)))
	switch {
	case atLeast(served) > line:
		return healthy, seen
	case atMost(served) < line, r.waitedEnough() && served <= line:
		return failing, seen
	}
	return unclear, seen
}

// judgeAlone evaluates the criterion that the candidate failed, with stable in the candidate's place.
func (r *Run) judgeAlone(stable Gauges) {
	s := r.state.Suspicion
	c := r.criterion(s.Name)
	if c == nil || s.Cleared != "" || s.Alone.Seconds == 0 {
		return
	}
	// A query covers the last four scrapes, which at first are from before the withdrawal.
	if c.readsQuery() && s.Alone.Seconds < 4*max(r.state.Interval, stable.QueryInterval).Seconds() {
		return
	}
	l := &evaluation{candidate: stable, stable: stable, stableCounts: r.state.Comparison.Past,
		step: &stepState{Candidate: s.Alone.Counts, Stable: s.Alone.Counts, Seconds: s.Alone.Seconds}}
	values := l.scope(s.Alone.Counts, reading{})
	if reason, _ := c.missing(l, values); reason != "" {
		r.resolve(unclear, "stable alone gave no value for it")
		return
	}
	met, err := c.isMet(values)
	trueByChance, _ := c.isMet(l.scope(s.Alone.Counts, reading{lenient: true}))
	enough := r.waitedEnough() || s.Alone.Counts.Requests >= min(r.state.Step.Candidate.Requests, max(minPast, float64(r.policy.MinRequests)))
	switch {
	case err != nil:
		r.resolve(unclear, "stable alone gave no value for it")
	case met && enough:
		r.resolve(healthy, "stable alone meets it")
	case !met && (!trueByChance || r.waitedEnough()):
		r.resolve(failing, "stable alone does not meet it")
	}
}

// resolve updates the suspicion with stable's health. The text in seen describes that health, for messages.
func (r *Run) resolve(stable health, seen string) {
	s := r.state.Suspicion
	switch {
	case stable == failing:
		if !s.StableFailed {
			s.StableFailed, s.Changed = true, s.Alone
		}
		s.Alone = window{}
		r.adoptChange()
	case stable == unclear && !r.waitedEnough():
	case s.StableFailed:
		if s.Alone.Seconds >= minRecovery.Seconds() {
			s.Cleared = "stable failed in the same way, and has recovered"
		}
	case stable == unclear:
		r.blame(seen, "that is too little to tell whether it fails too")
	case s.Gap != nil:
		r.blameForGap(seen, s.excuse(), true)
	default:
		r.blame(seen, s.excuse())
	}
}

// adoptChange replaces stable's past once a change in stable has lasted. It never adopts an outage, or any candidate
// would pass against it. It does nothing for a criterion, whose limit is fixed.
func (r *Run) adoptChange() {
	s, c := r.state.Suspicion, &r.state.Comparison
	now := s.Changed.Counts
	outage := now.Errors+now.Abandoned > now.Requests/2 || (s.Name == checkClientErrors && now.served() < now.Requests/10)
	if s.Changed.Seconds < r.newNormalAfter().Seconds() || outage || r.criterion(s.Name) != nil {
		return
	}
	if c.Usual = s.Changed.Flow; now.Requests >= minPast {
		c.Past = now
	}
	s.Cleared = fmt.Sprintf("stable has done the same for %s, so that is taken as normal now", span(duration(s.Changed.Seconds)))
}

// resolveCanaryGap resolves a gap in a step where stable had traffic too. Stable served requests throughout, so its
// health is known. Its rate after the withdrawal shows where the missing requests went.
func (r *Run) resolveCanaryGap() {
	const seen = "stable was not affected"
	s, share := r.state.Suspicion, r.state.Step.Share
	if _, toStable := s.Gap.whereMissing(share, s.Gap.Usual, 3); !r.mayBypass() && (!toStable || s.Gap.Abandoned+s.Later.Abandoned > 0) {
		r.blameForGap(seen, s.excuse(), true)
		return
	}
	if !r.waitedEnough() {
		return
	}
	r.state.Comparison.Usual = s.Alone.Flow
	lost, toStable := s.Gap.whereMissing(share, s.Alone.Flow, 2)
	switch {
	case r.mayBypass():
		r.blameForGap(seen, s.excuse(), lost)
	case toStable:
		r.state.Tries.ToStable, s.Cleared = r.state.Tries.ToStable+1, "no request seems to be lost, as stable served them"
	default:
		r.blameForGap(seen, cmp.Or(s.excuse(), "it is not clear that requests were lost"), true)
	}
}

// blameForGap blames the candidate for a gap, which takes more evidence than the withdrawal did. If chance may explain
// a silence, its evidence is carried over to the next try.
func (r *Run) blameForGap(seen, excuse string, lost bool) {
	s := r.state.Suspicion
	g := *s.Gap
	g.Abandoned += s.Later.Abandoned
	s.Check = g.check(Suspect, r.state.Step.Share)
	evidence := r.state.EarlierSilence + r.gapEvidence(&g, lost)
	if (g.Answered > 0 && lost) || (g.Answered == 0 && evidence >= r.silenceThreshold(&g)) {
		r.blame(seen, excuse)
		return
	}
	if s.Gap.Abandoned == 0 && s.Later.answered() == 0 && !r.waitedEnough() {
		// Clients may still give up on hung requests, which would decide this without another try.
		return
	}
	s.Cleared = "chance may explain that"
	if s.Later.answered() > 0 {
		r.state.Answered, r.state.EarlierSilence = true, 0
	} else if !r.state.Answered && !r.mayBypass() {
		r.state.EarlierSilence = evidence
	}
}

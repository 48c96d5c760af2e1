package analysis

import (
	"math"
	"time"
)

// tally is a number of bad requests, failed or slow, out of a number of requests.
type tally struct{ Bad, Of float64 }

func (t tally) rate() float64 { return t.Bad / t.Of }

func (t tally) plus(other tally) tally { return tally{t.Bad + other.Bad, t.Of + other.Of} }

// fade multiplies the tally by keep, so that older scrapes count less, and adds the latest.
func (t tally) fade(keep float64, latest tally) tally {
	return tally{keep*t.Bad + latest.Bad, keep*t.Of + latest.Of}
}

// alternative is one way in which the candidate may be worse than is tolerated.
type alternative struct {
	// times is how much worse.
	times float64
	// limit is the largest factor by which one scrape may multiply the evidence. Requests do not fail independently, so
	// a busy scrape says less than its counts suggest. Milder alternatives have lower limits.
	limit float64
}

type alternatives [4]alternative

// logRatios contains a scrape's log-likelihood ratio under each alternative.
type logRatios [len(alternatives{})]float64

// sequential is a test that stays valid however often it is evaluated. Each alternative's wealth is a product of
// likelihood ratios, summed over the scrapes at which a fault may have begun. For a healthy candidate no ratio has an
// expectation above 1. So, by Ville's inequality, the probability that the total ever reaches 1/α is at most α. The
// guards against bursts in observe only lower the ratios, so they keep that bound.
type sequential struct {
	Wealth  [len(alternatives{})]float64
	Scrapes float64
	// Growth is the factor by which the latest scrape changed the evidence.
	Growth float64

	// Strikes counts the scrapes that clearly raised the evidence since it was last low. That period began at Since,
	// and Candidate and Stable are its totals.
	Strikes           int
	Since             time.Time
	Candidate, Stable tally

	// Recent is the candidate's last few scrapes.
	Recent                      tally
	CandidateSwing, StableSwing swing
}

const (
	// strikeGrowth is the growth of the evidence at which a scrape counts as a strike.
	strikeGrowth = 1.2
	// lowEvidence is the level under which earlier strikes are forgotten.
	lowEvidence = 2
	// clearRecovery is the log-likelihood ratio above which the candidate counts as recovering.
	clearRecovery = 3
)

// observation is one scrape, as a test sees it.
type observation struct {
	start             time.Time
	candidate, stable tally
	// fromPast means that the stable tally was built from its past, so it does not show how stable varies between scrapes.
	fromPast bool
	ratios   logRatios
}

func (s *sequential) evidence() float64 {
	total := 0.0
	for _, wealth := range s.Wealth {
		total += wealth
	}
	return total
}

func (s *sequential) observe(alts *alternatives, o observation) {
	known := s.dispersion()
	s.CandidateSwing.observe(o.candidate, true)
	if !o.fromPast {
		s.StableSwing.observe(o.stable, false)
	}
	updated := max(known, s.dispersion())
	recovery := s.recovery(o.candidate) - clearRecovery
	s.Recent = s.Recent.fade(0.5, o.candidate)

	stake := onsetWeight(s.Scrapes)
	before := s.evidence() + stake
	s.Scrapes++
	for i, alt := range alts {
		ratio := min(o.ratios[i]/known, o.ratios[i]/updated)
		switch {
		case recovery > 0 && ratio > 0:
			ratio = 0
		case recovery > 0:
			// Without this, the evidence from one spike in a service that never fails would stay for ever.
			ratio -= recovery
		}
		s.Wealth[i] = (s.Wealth[i] + stake/float64(len(alts))) * min(math.Exp(ratio), alt.limit)
	}
	s.Growth = s.evidence() / before
	s.limit(1e15)
	s.record(o)
}

func (s *sequential) record(o observation) {
	// A jump begins a new period, so that a stray failure before a spike is not taken for a part of it.
	const jump, fewest = 10, 2
	jumped := o.candidate.Bad >= fewest && o.candidate.rate() >= jump*s.Candidate.rate()
	switch {
	case s.isStrike() && (s.Strikes == 0 || jumped):
		s.Strikes, s.Since, s.Candidate, s.Stable = 1, o.start, tally{}, tally{}
	case s.isStrike():
		s.Strikes++
	case s.Growth < 1 && s.evidence() < lowEvidence:
		s.Strikes = 0
	}
	s.Candidate, s.Stable = s.Candidate.plus(o.candidate), s.Stable.plus(o.stable)
}

// isStrike reports whether the latest scrape was a strike.
func (s *sequential) isStrike() bool { return s.Growth >= strikeGrowth }

// limit scales the evidence down to at most the given level.
func (s *sequential) limit(level float64) {
	if evidence := s.evidence(); evidence > level {
		for i := range s.Wealth {
			s.Wealth[i] *= level / evidence
		}
	}
}

// onsetWeight is the prior weight of a fault that begins after this many scrapes. The weights add up to 1. Most faults
// are there from the start. Later weights fall slowly, so that a late fault takes only a scrape or two more to find.
func onsetWeight(scrapes float64) float64 {
	const atStart, halfBy = 0.5, 40.0
	if scrapes == 0 {
		return atStart
	}
	return (1 - atStart) * halfBy / ((scrapes + halfBy - 1) * (scrapes + halfBy))
}

// recovery is the log-likelihood ratio for the candidate doing better now than in its last few scrapes.
func (s *sequential) recovery(now tally) float64 {
	if s.Recent.Bad == 0 || now.rate() >= s.Recent.rate() {
		return 0
	}
	rate := s.Recent.plus(now).rate()
	return xLogRatio(now.Bad, rate*now.Of) + xLogRatio(s.Recent.Bad, rate*s.Recent.Of)
}

func xLogRatio(x, y float64) float64 {
	if x == 0 {
		return 0
	}
	return x * math.Log(x/y)
}

// dispersion is how many requests count as one, because they fail together.
func (s *sequential) dispersion() float64 {
	// The estimates are noisy, and a little dispersion is covered by the tolerance.
	const slack = 1.8
	return max(1, s.CandidateSwing.factor()/slack, s.StableSwing.factor()/slack)
}

// swing measures how much more a rate varies from one scrape to the next than chance explains.
type swing struct {
	Last        tally
	Sum, Weight float64
}

func (w *swing) factor() float64 {
	const prior = 2
	return (w.Sum + prior) / (w.Weight + prior)
}

// observe adds Pearson's statistic for this scrape against the previous one. For the candidate only falls count, since
// a rise may be the fault that the test is looking for.
func (w *swing) observe(now tally, fallsOnly bool) {
	last := w.Last
	w.Last = now
	both := last.plus(now)
	if last.Of == 0 || both.Bad < 1 || both.Of-both.Bad < 1 || (fallsOnly && now.rate() > last.rate()) {
		return
	}
	statistic := square(now.rate()-last.rate()) / (both.rate() * (1 - both.rate()) * (1/now.Of + 1/last.Of))
	// Cap each jump, so that one, such as the start of an outage, cannot make the test insensitive.
	const keep, largestJump = 0.95, 12
	w.Sum = keep*w.Sum + min(statistic, largestJump*max(1, w.factor()))
	w.Weight = keep*w.Weight + 1
}

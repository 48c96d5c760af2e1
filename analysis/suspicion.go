package analysis

import (
	"fmt"
	"slices"
	"time"
)

// If stable had no traffic to compare with, a failure may come from something that both versions depend on. So the
// candidate is only suspected. Its traffic is withdrawn, and how stable then does alone decides: see alone.go.

const (
	// switchLag is how long stable's answers may still be counted as the candidate's after a switch.
	switchLag = 3 * time.Second
	// maxWithdrawals is how many withdrawals one step may have before a person must decide.
	maxWithdrawals = 4
)

// Routing says when the step's traffic moved.
type Routing struct {
	// Routed is when the gateway reported on the step's routes. No request counts as missing before then.
	Routed time.Time
	// Withdrawn is when the candidate's traffic was withdrawn, and Restored when stable had all of it again.
	Withdrawn, Restored time.Time
	// Limit is the candidate's share of the traffic while ShareLimit keeps that under the step's, and else 0.
	Limit float64
}

// suspicion is a failure whose cause is not known yet.
type suspicion struct {
	Check
	At time.Time
	// Gap is set if the failure is missing requests.
	Gap *gap
	// Bad, Bound and UsualRate are set if a comparison failed. Bad counts the candidate's bad requests while it was
	// failing. For latency those are the ones slower than Bound. UsualRate is the rate of such requests in stable's past.
	Bad              tally
	Bound, UsualRate float64
	// Tainted says that the comparison's evidence came from stable's past.
	Tainted bool
	// Worked says that the candidate had been healthy in this step. Later is what it did after At.
	Worked bool
	// Unsteady says that its failure rate rose or fell, as when an outage begins or ends.
	Unsteady bool
	Later    Counts

	// Until is set for a pause, and is when the candidate may try again. Trial is what that try has to show, if anything.
	Until time.Time
	Trial *trial

	// Withdrawn says that the traffic has been taken away.
	Withdrawn bool
	// Alone is what stable has done since it was last found failing. Changed is what it has done since it was first found failing.
	Alone, Changed window
	StableFailed   bool
	// Cleared is the reason why the candidate may try again. It is empty until then.
	Cleared string
}

func (s *suspicion) isPause() bool { return s != nil && !s.Until.IsZero() }

// tries sums up the suspicions of one step.
type tries struct {
	// Withdrawals leaves out the Pauses.
	Withdrawals, Pauses int
	Trial               *trial
	// Blamed says that the candidate has failed once while stable was healthy.
	Blamed bool
	// ToStable counts the tries in which the candidate's missing requests went to stable.
	ToStable int
}

// weightsIgnored reports whether the gateway ignores the weights. It takes two tries, since a peak in traffic can look the same.
func (t tries) weightsIgnored() bool { return t.ToStable > 1 }

// Route records when the step's traffic moved. It is not part of a checkpoint, so call it before Observe.
func (r *Run) Route(routing Routing) {
	r.routing = routing
	if step := &r.state.Step; step.Limit != routing.Limit {
		r.state.Comparison.endPeriod(&r.policy, step)
		r.state.Comparison.Blocks.restart()
		step.Limit, step.Silent, step.Short = routing.Limit, gap{}, gap{}
	}
	if s := r.state.Suspicion; s != nil && !routing.Withdrawn.IsZero() {
		s.Withdrawn = true
	}
}

// Suspects reports whether the step's verdict is Suspect or Cleared.
func (r *Run) Suspects() bool { return r.state.Suspicion != nil && r.state.Failure == nil }

func (r *Run) routed() time.Time { return latestOf(r.routing.Routed, r.state.Step.Start) }

// hadTrafficBy reports whether the candidate had had its traffic for at least switchLag at time t.
func (r *Run) hadTrafficBy(t time.Time) bool { return t.Sub(r.routed()) >= switchLag }

func (r *Run) suspect(s *suspicion, began, now time.Time) {
	if began.Sub(r.state.Step.Start) > pastMemory {
		// After so long without a fault, this is a new incident and not a second failure.
		r.state.Tries.Blamed = false
	}
	s.Verdict, s.At, s.Tainted = Suspect, now, r.state.Comparison.FromPast
	r.state.Suspicion = s
	r.state.Tries.Withdrawals++
}

// suspectComparison opens a suspicion for a test that has failed against stable's past.
func (r *Run) suspectComparison(f *finding, now time.Time) {
	s := &suspicion{Check: f.Check, Bad: f.test.Candidate, Bound: f.bound, UsualRate: assumedFailureRate}
	if past := s.measure(r.state.Comparison.Past); past.Of >= minPast {
		s.UsualRate = past.rate()
	}
	whole := s.measure(r.state.Step.Candidate)
	before := tally{max(0, whole.Bad-s.Bad.Bad), whole.Of - s.Bad.Of}
	s.Worked = r.hadTrafficBy(f.test.Since) && s.healthOf(before) == healthy
	if latest := f.test.CandidateSwing.Last; s.Name != checkLatency {
		const change = 1.15
		steady := s.Bad.rate() * latest.Of
		s.Unsteady = atMost(latest.Bad) < steady/change || atLeast(latest.Bad) > steady*change
	}
	r.suspect(s, f.test.Since, now)
}

func (r *Run) suspectGap(g gap, now time.Time) {
	step := &r.state.Step
	worked := g.Answered > 0 || (step.Candidate.answered() > 0 && (step.Share < 1 || r.hadTrafficBy(g.Since)))
	r.suspect(&suspicion{Check: g.check(Suspect, step.Share), Gap: &g, Worked: worked}, g.Since, now)
}

// failCriterion fails the run. If stable had too little traffic to show the same failure, it only suspects the candidate.
func (r *Run) failCriterion(check *Check, now time.Time) {
	c := r.criterion(check.Name)
	aboutPods := !slices.ContainsFunc(c.reads, func(ref reference) bool { return ref.field != "ready" && ref.field != "restarts" })
	if (!r.state.Comparison.FromPast || aboutPods) && !r.state.Step.Promoted {
		r.state.Failure = check
		return
	}
	// A breach is seen one scrape after it began, and the first scrape of a step may not count.
	began := r.state.Step.Breaches[check.Name].Since
	r.suspect(&suspicion{Check: *check, Worked: r.hadTrafficBy(began.Add(-2 * r.state.Interval))}, began, now)
}

func (r *Run) criterion(name string) *criterion {
	if i := slices.IndexFunc(r.criteria, func(c criterion) bool { return c.Name == name }); i >= 0 {
		return &r.criteria[i]
	}
	return nil
}

// measure counts the requests that are bad in the way that the candidate's were.
func (s *suspicion) measure(c Counts) tally {
	if m := measureOf(s.Name); m.of != nil {
		return m.of(c)
	}
	return c.Latency.over(s.Bound)
}

// blame fails the run for a failure that stable did not share. If it is the step's first and there is an excuse, it
// clears the candidate for another try instead.
func (r *Run) blame(stable, excuse string) {
	s := r.state.Suspicion
	if excuse != "" && !r.state.Tries.Blamed {
		r.state.Tries.Blamed, s.Cleared = true, stable+", but "+excuse
		return
	}
	failure := s.Check
	failure.Verdict, failure.Message = Fail, s.Message+"; "+stable
	if r.state.Tries.Blamed {
		failure.Message += "; this was the candidate's second failure in this step"
	}
	r.state.Failure = &failure
}

// excuse returns a reason to think that the failure was a short outage, which ended before stable got the traffic. It
// returns an empty string if there is none.
func (s *suspicion) excuse() string {
	switch {
	case s.Worked:
		return "the candidate had worked before"
	case s.Unsteady:
		return "the candidate's failures were not steady"
	case s.Name != checkLatency && s.Bad.rate() < brokenRate:
		return "the candidate had served most requests"
	case s.Gap != nil && s.Later.answered() > 0, s.Bad.Of > 0 && s.healthOf(s.measure(s.Later)) == healthy:
		return "the candidate had recovered"
	}
	return ""
}

// endSuspicion ends the suspicion when the step starts again, and drops the evidence that can no longer be trusted.
func (r *Run) endSuspicion() {
	s, c := r.state.Suspicion, &r.state.Comparison
	if s.Tainted {
		c.dropEvidence()
	}
	if s.Gap != nil && !s.StableFailed && s.Gap.Usual.known() && !r.mayBypass() {
		c.Usual = s.Gap.Usual
	}
	if r.state.Tries.Trial = s.Trial; s.Trial != nil {
		c.capFailures(&r.policy)
	}
	r.state.Suspicion = nil
}

// suspicionVerdict returns the verdict while there is a suspicion, and whether a person must decide.
func (r *Run) suspicionVerdict(now time.Time) (check Check, stuck bool) {
	s := r.state.Suspicion
	check = s.Check
	switch {
	case s.isPause() && s.Withdrawn && !now.Before(s.Until):
		check.Verdict = Cleared
		return check, false
	case s.isPause():
		check.Message += ", so it is tried again in " + span(max(0, s.Until.Sub(now)))
		return check, false
	case s.Cleared != "" && r.state.Tries.Withdrawals >= maxWithdrawals:
		check.Message += fmt.Sprintf("; %s. The candidate has lost its traffic %d times in this step, and is not tried again", s.Cleared, r.state.Tries.Withdrawals)
		return check, true
	case s.Cleared != "":
		check.Verdict, check.Message = Cleared, check.Message+"; "+s.Cleared
		return check, false
	case s.StableFailed:
		check.Reason, check.Message = "StableFailsToo", check.Message+"; stable fails in the same way, so the candidate is tried again when that is over"
	case s.Withdrawn:
		check.Message += "; waiting to see how stable does alone"
	}
	return check, !r.routing.Withdrawn.IsZero() && now.Sub(r.routing.Withdrawn) > r.newNormalAfter()+r.waitLimit()
}

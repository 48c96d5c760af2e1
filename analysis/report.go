package analysis

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Verdict is how a step or one check stands.
type Verdict string

const (
	// Pass means that nothing speaks against the candidate.
	Pass Verdict = "Pass"
	// Mounting means that evidence against the candidate is building. It lasts a bounded time.
	Mounting Verdict = "Mounting"
	// NoData means that there is too little to judge by.
	NoData Verdict = "NoData"
	// Fail means that the candidate is bad. It stays for the rest of the run.
	Fail Verdict = "Fail"
)

const reasonTooFew = "TooFewRequests"

// Check is the state of one comparison or criterion.
type Check struct {
	Name    string
	Verdict Verdict
	// Reason is one word for the cause, and Message a sentence with the figures.
	Reason, Message string
	ObserveOnly     bool
}

// Gauges are one version's values at the moment of a look. NaN stands for one that is not known.
type Gauges struct {
	// Ready is the share of pods that are ready.
	Ready    float64
	Restarts float64
	Queries  map[string]float64
	// Gaps says why a query has no value.
	Gaps map[string]Gap
}

// Gap is the cause of a missing value, as one word and as a sentence.
type Gap struct{ Reason, Message string }

// Report is the outcome of a look.
type Report struct {
	// Check is the step's verdict, with the name of the check that decided it, if one did.
	Check
	Checks []Check
	// Candidate and Stable are the step's totals.
	Candidate, Stable Counts
	// StableFromPast says that Stable is stable's recent past, as it has too little traffic now.
	StableFromPast bool
	// Evidence is how near the comparison is to failing the candidate, from 0 to 1.
	Evidence float64
}

// Judge evaluates the criteria and says how the step stands. Call it once per scrape:
// a criterion fails only after it has been false at several calls in a row.
func (r *Run) Judge(now time.Time, candidate, stable Gauges) Report {
	step, comparison := &r.state.Step, &r.state.Comparison
	report := Report{Candidate: step.Candidate, Stable: comparison.stableFor(step), StableFromPast: comparison.FromPast}
	report.Checks, report.Evidence = comparison.checks(&r.policy, step, now)
	report.Evidence = min(report.Evidence, 0.99)
	compared := len(report.Checks)
	report.Checks = append(report.Checks, r.judgeCriteria(&look{
		now: now, step: step, candidate: candidate, stable: stable, stableCounts: report.Stable,
		interval: r.state.Interval, patience: r.patience(), enough: r.enough(),
	})...)

	if r.state.Failure == nil {
		r.state.Failure = first(report.Checks, Fail)
	}
	if failure := r.state.Failure; failure != nil {
		report.Check = *failure
		i := slices.IndexFunc(report.Checks, func(c Check) bool { return c.Name == failure.Name })
		if i < 0 {
			report.Checks = append(report.Checks, *failure)
		} else {
			report.Checks[i] = *failure
		}
		if i < compared {
			report.Evidence = 1
		}
		return report
	}
	report.Check = r.verdict(now, &report, report.Checks[:compared], report.Checks[compared:])
	return report
}

func (r *Run) judgeCriteria(l *look) []Check {
	if l.step.Breaches == nil {
		l.step.Breaches = map[string]breach{}
	}
	checks := make([]Check, len(r.criteria))
	for i, c := range r.criteria {
		b := l.step.Breaches[c.Name]
		checks[i] = c.judge(l, &b)
		l.step.Breaches[c.Name] = b
	}
	return checks
}

// first finds a check with the given verdict among those that count.
func first(checks []Check, verdict Verdict) *Check {
	for _, c := range checks {
		if c.Verdict == verdict && !c.ObserveOnly {
			return &c
		}
	}
	return nil
}

func (r *Run) enough() bool { return r.state.Step.Candidate.Requests >= float64(r.policy.MinRequests) }

// patience is how long mounting evidence may hold a step.
func (r *Run) patience() time.Duration {
	return min(max(time.Minute, 5*r.state.Interval), 10*time.Minute)
}

// verdict gives the verdict on a step in which nothing has failed.
func (r *Run) verdict(now time.Time, report *Report, comparisons, criteria []Check) Check {
	step := &r.state.Step
	doubt := first(comparisons, Mounting)
	if doubt == nil && step.Silence.suspicious(step.Share) {
		doubt = &Check{Name: checkTraffic, Verdict: Mounting, Reason: "NoTraffic", Message: step.Silence.describe(step.Share, now)}
	}
	if r.holds(doubt, now) {
		return *doubt
	}
	breached := first(criteria, Mounting)
	if breached != nil && (r.enough() || now.Sub(step.Breaches[breached.Name].Since) < r.patience()) {
		return *breached
	}
	gap := first(criteria, NoData)
	switch {
	case gap != nil && (r.enough() || gap.Reason != reasonTooFew):
		return *gap
	case !r.enough():
		return Check{Verdict: NoData, Reason: reasonTooFew, Message: fmt.Sprintf("candidate has served %s of the %s requests that a step needs (minRequests); stable has served %s",
			count(step.Candidate.Requests), count(float64(r.policy.MinRequests)), count(step.Stable.Requests))}
	}
	return Check{Verdict: Pass, Reason: "Passed", Message: passMessage(report, comparisons, doubt)}
}

// holds reports whether a doubt still holds the step.
func (r *Run) holds(doubt *Check, now time.Time) bool {
	step := &r.state.Step
	if doubt == nil {
		step.MountingSince = time.Time{}
		return false
	}
	if step.MountingSince.IsZero() {
		step.MountingSince = now
	}
	since := step.MountingSince
	if end := r.state.Comparison.graceEnd(&r.policy); doubt.Name == checkLatency && end.After(since) {
		since = end
	}
	return now.Sub(since) < r.patience()
}

// passMessage says what was seen, and how large a regression that leaves room for.
func passMessage(report *Report, comparisons []Check, doubt *Check) string {
	candidate, stable := report.Candidate, report.Stable
	if candidate.Requests == 0 {
		return "candidate has had no requests, and minRequests is 0; any regression in them would have gone unseen"
	}
	unseen := "an error rate of up to " + percent(min(1, atMost(candidate.Errors)/candidate.Requests))
	var notes []string
	for _, c := range comparisons {
		if c.Name != checkLatency {
			continue
		}
		margin := 1.25 / math.Sqrt(candidate.Latency.Total)
		ratio := candidate.Latency.Quantile(min(1, 0.5+margin)) / stable.Latency.Quantile(0.5)
		if c.Verdict == NoData {
			notes = append(notes, "latency was not compared: "+c.Message)
		} else if ratio > 0 && !math.IsInf(ratio, 0) {
			unseen += fmt.Sprintf(" or a median latency of up to %s times stable's", number(max(1, ratio), 3))
		}
	}
	if doubt != nil {
		notes = append(notes, fmt.Sprintf("%s stayed in doubt without enough evidence for a rollback", doubt.Name))
	}
	summary := describeFailures(verbFailed, errorsOf(candidate), errorsOf(stable), report.StableFromPast)
	return strings.Join(append([]string{summary, unseen + " could have gone unseen"}, notes...), "; ")
}

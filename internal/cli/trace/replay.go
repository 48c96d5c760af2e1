package trace

import (
	"math"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// Outcome is the verdict on a trace, as perch replay prints it.
type Outcome struct {
	Trace string `json:"trace"`
	// Verdict is rollback, pass or inconclusive.
	Verdict string `json:"verdict"`
	// Time is that of the deciding row: a json.Number of seconds, or a string.
	Time   any    `json:"time"`
	Reason string `json:"reason"`
}

// GaugesAt gives what was known of both versions at some time, besides their requests.
type GaugesAt func(time.Time) (candidate, stable analysis.Gauges)

// NoGauges is for a trace from a file, which knows nothing of pods or queries.
func NoGauges(time.Time) (candidate, stable analysis.Gauges) {
	unknown := analysis.Gauges{Ready: math.NaN(), Restarts: math.NaN()}
	return unknown, unknown
}

// Replay judges a trace of at least one scrape as one step.
func (t *Trace) Replay(policy analysis.Policy, gaugesAt GaugesAt) (Outcome, error) {
	run, err := analysis.New(policy)
	if err != nil {
		return Outcome{}, err
	}
	run.BeginStep(analysis.Step{Start: t.Scrapes[0].Start, Recorded: true})
	var report analysis.Report
	for i, s := range t.Scrapes {
		run.Observe(s)
		candidate, stable := gaugesAt(s.End)
		switch report = run.Judge(s.End, candidate, stable); report.Verdict {
		case analysis.Fail:
			return Outcome{Verdict: "rollback", Time: t.label(i), Reason: report.Name + ": " + report.Message}, nil
		case analysis.Suspect:
			// What stable would have done alone is not in the trace.
			return Outcome{Verdict: "rollback", Time: t.label(i), Reason: report.Name + ": " + report.Message + "; a run would try again if stable alone failed too"}, nil
		}
	}
	outcome := Outcome{Verdict: "inconclusive", Time: t.label(len(t.Scrapes) - 1), Reason: report.Message}
	switch {
	case report.Verdict == analysis.Pass:
		outcome.Verdict = "pass"
	case report.Verdict == analysis.Mounting:
		outcome.Reason = "the trace ends while evidence is mounting; " + report.Name + ": " + report.Message
	case report.Name != "":
		outcome.Reason = report.Name + ": " + report.Message
	}
	return outcome, nil
}

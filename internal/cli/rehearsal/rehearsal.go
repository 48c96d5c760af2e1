// Package rehearsal explains what a rehearsal has seen: what works, what does not, and how to fix it. It is pure.
package rehearsal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/rollout/outlook"
)

// Result is how one check came out.
type Result string

const (
	OK Result = "ok"
	// Warning means that releases would be judged rightly, within a limit that the user should know.
	Warning Result = "warning"
	Failed  Result = "failed"
	// Skipped means that the check does not apply, or that the rehearsal did not get to it.
	Skipped Result = "skipped"
)

// Finding is one line of a report. A failure or a warning has a Reason for programs, and a Fix.
type Finding struct {
	Check   string `json:"check"`
	Result  Result `json:"result"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Report is the output of `perch rehearse -o json`.
type Report struct {
	Namespace string    `json:"namespace"`
	Service   string    `json:"service,omitempty"`
	Workload  string    `json:"workload"`
	Passed    bool      `json:"passed"`
	Findings  []Finding `json:"findings"`
	// EstimatedCost is how many requests a release that fails half of them would usually fail, if that is known.
	EstimatedCost *float64 `json:"estimatedCost,omitempty"`
}

func ok(format string, args ...any) Finding {
	return Finding{Result: OK, Message: fmt.Sprintf(format, args...)}
}

func skipped(message string) Finding { return Finding{Result: Skipped, Message: message} }

func failed(reason, format string, args ...any) Finding {
	return Finding{Result: Failed, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func warning(reason, format string, args ...any) Finding {
	return Finding{Result: Warning, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// seen is an ended rehearsal, with nothing nil in it.
type seen struct {
	*config.RolloutRun
	config.RehearsalStatus
	survey  config.Survey
	counts  config.Measurements
	verdict config.Verdict
}

// Explain reports on a rehearsal that has its verdict. policy is the spec that a real release would follow.
func Explain(run *config.RolloutRun, policy config.RolloutPolicySpec) Report {
	s := seen{RolloutRun: run, RehearsalStatus: *run.Status.Rehearsal, verdict: *run.Status.Verdict}
	if s.Survey != nil {
		s.survey = *s.Survey
	}
	if run.Status.Measurements != nil {
		s.counts = *run.Status.Measurements
	}
	report := Report{Namespace: run.Namespace, Service: run.Spec.Policy.Service, Workload: run.Spec.Policy.Workload.Name}
	add := func(check string, f Finding) {
		f.Check = check
		report.Findings = append(report.Findings, f)
	}
	add("copy", s.copy())
	add("gateway", s.gateway())
	add("routing", s.routing())
	add("versions", s.versions())
	add("errors", s.errors())
	add("latency", s.latency())
	for _, f := range s.criteria() {
		add("criteria", f)
	}
	cost, requests := s.cost(policy)
	add("cost", cost)
	report.EstimatedCost = requests
	report.Passed = !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Result == Failed })
	return report
}

// Obstacle says why a workload cannot be rehearsed now, or is empty.
func Obstacle(o outlook.Outlook) string {
	const instead = "`perch plan` checks its metrics without starting anything"
	switch {
	case o.Workload != nil && o.Workload.Kind != config.KindDeployment:
		return fmt.Sprintf("only a Deployment can run a copy beside its pods, and %s is a %s: %s", o.Workload.Name, o.Workload.Kind, instead)
	case o.Method == config.MethodRecreate:
		return fmt.Sprintf("Deployment %s must never run two versions at once (%s), and a rehearsal starts a copy: %s", o.Workload.Name, o.Why, instead)
	case len(o.Problems) > 0:
		return "a release could not start, so there is nothing to rehearse: " + o.Problems[0].Message
	}
	for _, w := range o.Warnings {
		if slices.Contains([]string{"SecondWriter", "Frozen", "PausedByUser", "LeftPaused", "NoReplicas", "WaitingForRollout"}, w.Reason) {
			return "a rehearsal cannot start now: " + w.Message
		}
	}
	return ""
}

// copy reports on the copy's pods and requests, and on whatever ended the rehearsal that no other check explains.
func (s seen) copy() Finding {
	switch v := s.verdict; v.Reason {
	case "Passed", "NoRequests", "ErrorsNotVisible", "MetricsUnavailable", "RouteRefused", "TrafficNotShifted", "NoTraffic", "MissingRequests", "CriterionFailed":
		if c := s.counts.Candidate; c.Requests > 0 {
			return ok("a copy of %s started, and served %d requests, of which %d failed", describe.Version(s.Spec.Stable), c.Requests, c.Errors)
		}
		if s.Survey == nil {
			return skipped("the rehearsal ended before the copy was needed")
		}
		return ok("a copy of %s started, and became ready", describe.Version(s.Spec.Stable))
	case "Interrupted":
		return failed(v.Reason, "the rehearsal ended early: %s", v.Message).fix("run it again")
	case "CandidateNotReady", "CandidateCrashing", "CandidateUnavailable":
		return failed(v.Reason, "%s", v.Message).fix("a new pod of the running version must be able to start, or no release can: check its image, its quota and its configuration")
	default:
		if v.Check == "" {
			return failed(v.Reason, "%s", v.Message).fix("do that, and rehearse again")
		}
		figures, _, _ := strings.Cut(v.Message, "; ") // The rest tells what a release would do next.
		return failed(v.Reason, "the copy did worse than the same version's other pods, and lost its traffic at once: %s", figures).
			fix("look for what treats Service %s or new pods differently: a mesh or TLS policy that names only Service %s, or a readiness probe that passes too early",
				s.Status.CandidateService, s.Spec.Policy.Service)
	}
}

// criteria has a finding for each of the policy's own.
func (s seen) criteria() (all []Finding) {
	for _, check := range s.counts.Checks {
		switch {
		case check.ObserveOnly || !slices.ContainsFunc(s.Spec.Policy.Analysis.Criteria, func(c config.Criterion) bool { return c.Name == check.Name }):
		case check.State == config.CheckPassing:
			all = append(all, ok("%s passes: %s", check.Name, check.Message))
		case check.State == config.CheckNoData:
			all = append(all, warning("CriterionHasNoData", "%s had no value: %s", check.Name, check.Message).
				fix("if it needs more than this short time, nothing; otherwise correct its query, or a release will wait for it"))
		default:
			all = append(all, failed("CriterionFails", "the running version itself fails %s: %s", check.Name, check.Message).
				fix("loosen it, or a release that is no better will be rolled back"))
		}
	}
	return all
}

// figure keeps two digits, since these are all estimates.
func figure(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 2, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func seconds(x float64) time.Duration { return time.Duration(x * float64(time.Second)) }

func brief(d time.Duration) string { return max(0, d).Round(100 * time.Millisecond).String() }

package view

import (
	"fmt"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

// Run is one run in words.
type Run struct {
	*config.RolloutRun
	Standing
	describe.Change
	// Headline says what has become of the candidate, and Why gives the cause.
	Headline, Why string
	Took          string
	Steps         []Step
	Offers        []Offer
	// Policy is nil if it is gone or cannot be read.
	Policy *config.RolloutPolicy
	// Newer is the policy's latest run, if that is another.
	Newer string
	// Since is what has happened to the service since its latest run ended, if a person should know.
	Since *Update
	// Measures are the latest step's figures, and Measured dates them.
	Measures []describe.Measure
	Measured string
	// Outdated says that the figures and the checks are no longer being taken.
	Outdated bool
}

// Update is a state with its explanation.
type Update struct {
	State
	Message string
}

// RunOf describes a run. Its policy may be nil. group has the members that it may wait for.
func RunOf(run *config.RolloutRun, policy *config.RolloutPolicy, group cluster.Listing, now time.Time) Run {
	r := Run{
		RolloutRun: run, Policy: policy, Standing: runStanding(run, policy, group), Change: describe.ChangeOf(run),
		Measures: measuresOf(run, now), Measured: describe.WhenMeasured(run, now), Outdated: describe.Outdated(run, now),
	}
	if run.Status.EndedAt != nil {
		now = run.Status.EndedAt.Time
	}
	r.Took = describe.Elapsed(run.CreationTimestamp.Time, now)
	for i, step := range plannedSteps(run) {
		r.Steps = append(r.Steps, r.stepOf(int32(i+1), step, now))
	}
	r.Headline, r.Why = r.headline(), r.why()
	if policy == nil || run.Spec.Rehearsal != nil {
		return r
	}
	if policy.Status.Runs > run.Spec.Number {
		r.Newer = policy.Status.Run
	} else {
		r.Since = r.since()
	}
	r.Offers = r.offers()
	return r
}

// since is for the policy's latest run.
func (r Run) since() *Update {
	if !r.Status.Phase.Ended() {
		return nil
	}
	now, state := describe.PolicyState(r.Policy), policyState(r.Policy)
	hasProblem := state.Tone.NeedsPerson() && now.Reason != config.ReasonRolledBack
	switch {
	case r.Spec.Retry && hasProblem:
		return &Update{State{"The retry cannot start: " + state.Label, state.Tone}, now.Message}
	case hasProblem:
		return &Update{State{"The service now: " + state.Label, state.Tone}, now.Message}
	case r.Spec.Retry && now.Condition != config.ConditionReady:
		return &Update{State{"A retry was asked for", Busy}, "Its run has not started yet. If that lasts, run `perch doctor`."}
	}
	return nil
}

func (r Run) why() string {
	switch status := r.Status; {
	case status.Verdict != nil && !r.isHeld():
		return status.Verdict.Message
	case status.Reason == config.ReasonAwaitingApproval:
		return untilApproved[r.Spec.Method]
	}
	return r.Status.Message
}

// isHeld reports whether the run's state is something that it waits for, and not its phase.
func (r Run) isHeld() bool {
	return r.State.Tone.NeedsPerson() && r.State != PhaseState(r.Status.Phase)
}

var untilApproved = map[config.Method]string{
	"":                    "It keeps its traffic, and is still judged, until someone approves or aborts.",
	config.MethodPodCount: "It keeps its pods, and is still judged, until someone approves or aborts.",
	config.MethodRecreate: "The stable version runs on until someone approves. It then stops, and the candidate starts in its place.",
}

func (r Run) headline() string {
	switch status := r.Status; {
	case r.Spec.Rehearsal != nil:
		return r.rehearsalHeadline()
	case status.Phase == config.PhasePromoted:
		return r.Candidate + " was promoted"
	case status.Phase == config.PhaseRolledBack && r.Spec.Method != "":
		return fmt.Sprintf("%s was rolled back, and %s has all the pods again", r.Candidate, r.Stable)
	case status.Phase == config.PhaseRolledBack:
		return fmt.Sprintf("%s was rolled back, and %s kept serving", r.Candidate, r.Stable)
	case status.Phase == config.PhaseSuperseded:
		return r.Candidate + " was superseded by another template"
	case status.Reason == config.ReasonStableDown:
		return fmt.Sprintf("%s failed, but %s has no ready pod", r.Candidate, r.Stable)
	case status.Phase == config.PhasePromoting:
		return r.Candidate + " is being promoted"
	case status.Phase == config.PhaseSuperseding:
		return r.Candidate + " is being superseded"
	case status.Verdict != nil:
		return r.Candidate + " is being rolled back"
	}
	return r.trialHeadline()
}

func (r Run) rehearsalHeadline() string {
	if r.Status.Phase.Ended() {
		return "This was a rehearsal with " + r.Candidate + ", and it released nothing"
	}
	return "This is a rehearsal with " + r.Candidate + ", and it releases nothing"
}

// trialHeadline is for a run that has no verdict.
func (r Run) trialHeadline() string {
	switch status := r.Status; {
	case status.Reason == config.ReasonAwaitingApproval && r.Spec.Method == config.MethodRecreate:
		return fmt.Sprintf("%s waits for approval to stop %s", r.Candidate, r.Stable)
	case status.Reason == config.ReasonAwaitingApproval:
		return fmt.Sprintf("%s has passed step %d and waits for approval", r.Candidate, status.Step)
	case status.ServingStep > 0 && int(status.ServingStep) <= len(r.Steps):
		return fmt.Sprintf("%s is on trial with %s", r.Candidate, r.Steps[status.ServingStep-1].Traffic)
	case r.Spec.Method != "":
		return r.Candidate + " has no pod on trial at the moment"
	}
	// It may have had traffic before, and lost it because it is suspect or has no ready pod.
	return r.Candidate + " has no traffic at the moment"
}

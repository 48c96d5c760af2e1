package view

import (
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// Step is one step of a run, taken or not.
type Step struct {
	Number        int32
	Traffic       string
	State         State
	Time, Result  string
	NeedsApproval bool
	Approval      *config.Approval
	// Progress is how much of its minimum time has passed, in percent.
	Progress int
}

// plannedSteps leaves out what a rehearsal never gets to: a blue/green policy's switch, and its approval.
func plannedSteps(run *config.RolloutRun) []steps.Step {
	all := steps.OfRun(run)
	if run.Spec.Rehearsal == nil {
		return all
	}
	first := all[0]
	first.Approval = false
	return []steps.Step{first}
}

func (r Run) stepOf(number int32, planned steps.Step, now time.Time) Step {
	step := Step{Number: number, Traffic: planned.String(), Time: "at least " + describe.Duration(planned.For), NeedsApproval: planned.Approval}
	step.Approval = describe.Approval(r.RolloutRun, number)
	var record config.StepStatus
	if int(number) <= len(r.Status.Steps) {
		record = r.Status.Steps[number-1]
	}
	step.State, step.Result = r.stepState(number, record), record.Result
	switch {
	case r.Spec.Rehearsal != nil && record.EndedAt == nil:
		step.Time = "until enough requests are counted"
	case record.StartedAt == nil:
	case record.EndedAt == nil:
		elapsed := now.Sub(record.StartedAt.Time)
		step.Time = describe.Elapsed(record.StartedAt.Time, now) + " of " + step.Time
		step.Progress = int(min(100, max(0, 100*elapsed/max(planned.For, 1))))
	default:
		step.Time, step.Progress = "took "+describe.Elapsed(record.StartedAt.Time, record.EndedAt.Time), 100
	}
	return step
}

func (r Run) stepState(number int32, record config.StepStatus) State {
	verdict := r.Status.Verdict
	switch {
	case number < r.Status.Step:
		return State{"Passed", Good}
	case verdict == nil && number > r.Status.Step:
		return State{"To come", Quiet}
	case verdict == nil && record.StartedAt == nil && !r.isHeld():
		return State{"Starting", Busy}
	case verdict == nil:
		return r.State
	case verdict.Outcome == config.PhasePromoted && !r.Spec.Promote:
		return State{"Passed", Good}
	case verdict.Outcome == config.PhasePromoted:
		return State{"Skipped", Quiet}
	case record.StartedAt == nil:
		return State{"Not reached", Quiet}
	case r.Spec.Rehearsal != nil:
		return State{"Ended", Quiet}
	}
	return State{"Stopped", PhaseState(verdict.Outcome).Tone}
}

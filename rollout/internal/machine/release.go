package machine

import (
	"fmt"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// release is one reconcile of a policy that has an active run.
type release struct {
	*machine
	// status is the run's, as this reconcile will write it.
	status *config.RolloutRunStatus
	// measured means that this reconcile records new measurements.
	measured bool
}

func (r *release) state() State { return StateOf(r.status) }

func (r *release) rehearsing() bool { return r.Run.Spec.Rehearsal != nil }

// reconcile first makes the transitions that can happen in several states, and then runs the action of the state that results.
func (r *release) reconcile() *report {
	if r.rehearsing() {
		return r.rehearse()
	}
	if r.status.Phase == "" {
		r.announce()
	}
	if r.status.Phase != config.PhasePromoted {
		r.Policy.Status.Group = nil // Those were the members of an earlier run.
	}
	switch r.state() {
	case Ended:
		r.keepStable()
		return r.close()
	case Replacing:
		return r.replace()
	default:
	}
	var blocked *report
	if !r.state().goingBack() {
		r.followCommands()
	}
	if !r.state().goingBack() {
		r.followReadiness()
		blocked = r.followEvidence()
	}
	var latest *report
	switch r.state() {
	case Pending, Scaling, Shifting, Judging, CheckingStable:
		latest = r.runSteps(blocked)
	case PreparingPromotion, Merging:
		latest = r.promote()
	default:
		latest = r.withdraw()
	}
	r.keepStable() // Last, so that it cannot delay a rollback.
	return latest
}

func (r *release) announce() {
	r.status.Phase = config.PhasePreparing
	if fault := r.Run.Spec.Fault; fault != nil {
		why := cause{reason.Reason(fault.Reason), fault.Check, fault.Message}
		if why.reason != reason.GroupRolledBack {
			why.message = "it failed after its promotion: " + why.message
		}
		r.conclude(config.PhaseRolledBack, why)
		r.start(timerTakingBack)
		return
	}
	candidate, stable := r.Run.Spec.Candidate, r.Run.Spec.Stable
	what := Images(candidate)
	if changed := candidate.ConfigChangedFrom(stable); changed != "" {
		what += " with the change of " + changed
	}
	r.event(r.in.Run(), reason.Started, fmt.Sprintf("Releasing %s in place of %s", what, Images(stable)))
}

// keepStable keeps the accepted version running, with the accepted configuration, for as long as the run may need to go back to it.
func (r *release) keepStable() {
	w := r.workloadIs
	if !w.Guarded || !w.Paused || r.status.CommittedAt != nil || r.state() == TakingBack && w.HandedOver {
		return
	}
	if !w.Accepted {
		r.trackConfig()
	}
	r.do(r.workload.KeepStable())
}

// conclude records the verdict. No wait from before it goes on afterwards.
func (r *release) conclude(outcome config.Phase, c cause) *report {
	status := r.status
	if r.rehearsing() {
		outcome = config.PhaseRehearsed // Whatever has ended it, there is no version to reject.
	}
	status.Verdict = &config.Verdict{Outcome: outcome, Reason: string(c.reason), Check: c.check, Message: c.message, At: *r.now()}
	status.Evictions = nil
	r.timers.stopAllBut(timerRestarted)
	r.recordMeasurements()
	if n := status.Step; n > 0 && status.Steps[n-1].EndedAt == nil {
		status.Steps[n-1].EndedAt = r.now()
	}
	switch outcome {
	case config.PhasePromoted:
		status.Phase, status.Suspicion = config.PhasePromoting, nil
	case config.PhaseRolledBack:
		status.Phase = config.PhaseRollingBack
		r.warn(r.in.Run(), reason.RollingBack, c.message)
	case config.PhaseRehearsed:
		status.Phase = config.PhaseFinishing
	default:
		status.Phase = config.PhaseSuperseding
	}
	return waiting(reason.Reason(status.Phase), "%s", c.message)
}

// end puts the run in its last phase.
func (r *release) end() *report {
	status, verdict := r.status, r.status.Verdict
	status.Phase, status.Reason, status.Message = verdict.Outcome, verdict.Reason, verdict.Message
	status.EndedAt, status.Marks = r.now(), nil
	status.ServingStep, status.Weight, status.WeightLimit = 0, 0, 0
	if verdict.Outcome == config.PhasePromoted {
		status.Weight = 100
	} else {
		status.Evidence = nil
	}
	for _, hook := range r.Spec.Hooks {
		if hook.When == config.AfterEnd {
			status.Hooks = append(status.Hooks, config.HookStatus{Name: hook.Name, State: config.HookPending})
		}
	}
	emit := r.event
	if verdict.Outcome == config.PhaseRolledBack {
		emit = r.warn
	}
	text := fmt.Sprintf("%s: %s", Images(r.Run.Spec.Candidate), verdict.Message)
	emit(r.in.Run(), reason.Reason(verdict.Outcome), text)
	if workload := r.workloadIs.Object; workload != nil {
		emit(workload, reason.Reason(verdict.Outcome), fmt.Sprintf("Run %s of %s", r.Run.Name, text))
	}
	return waiting(reason.Ending, "run %s has ended", r.Run.Name)
}

// close is the action of the state Ended. The policy remembers a rejection, since the run's record may be deleted.
func (r *release) close() *report {
	if r.status.Phase == config.PhaseRolledBack {
		r.Policy.Status.Rejected = &config.Rejection{Revision: r.Run.Spec.Candidate, Run: r.Run.Name, Message: r.status.Message}
		if r.workloadIs.Guarded {
			r.Policy.Status.Rejected.WorkloadUID = r.workloadIs.Object.GetUID()
		}
	}
	if r.status.Phase == config.PhasePromoted && (r.beginWatch() || r.keepGroup()) {
		return waiting(reason.Ending, "run %s has ended", r.Run.Name)
	}
	r.status.Evidence = nil
	r.do(change.DropFinalizer(r.in.Run()))
	return waiting(reason.Ending, "run %s has ended", r.Run.Name)
}

// step is the one with that number, from 1.
func (r *release) step(number int32) steps.Step { return steps.OfRun(r.Run)[number-1] }

// serving is the step whose traffic is in force, with the weight that it has now. It is the zero step if there is none.
func (r *release) serving() steps.Step {
	if r.status.ServingStep == 0 {
		return steps.Step{}
	}
	step := r.step(r.status.ServingStep)
	if step.Kind != config.StepPods {
		step.Weight = r.status.Weight
	}
	return step
}

// servingHash is the version that the user's Services must lead to.
func (r *release) servingHash() string {
	switch r.serving().Kind {
	case config.StepCutover:
		return r.Run.Spec.Candidate.Hash
	case config.StepPods:
		return Unpinned
	default:
		return r.Run.Spec.Stable.Hash
	}
}

func (r *release) position() string {
	return fmt.Sprintf("step %d of %d", r.status.Step, len(steps.OfRun(r.Run)))
}

func (r *release) stableDown() bool { return r.workloadIs.Stable.Down(r.in.Now) }

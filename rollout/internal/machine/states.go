package machine

import (
	"github.com/perch-delivery/perch/config"
)

// State is where a run stands. It follows from the run's status alone, so it is not stored.
// docs/architecture.md has a diagram.
type State string

const (
	// Pending: the candidate has not been started. The run waits for its gates, and for a stable version to compare with.
	Pending State = "Pending"
	// Scaling: the candidate is growing to the size that the next step needs. It has the previous step's traffic, or none.
	Scaling State = "Scaling"
	// Shifting: the step's traffic has been asked for, and the gateway has not confirmed it yet.
	Shifting State = "Shifting"
	// Judging: the candidate has the step's traffic. The run waits for the step's time, its analysis and its gates.
	Judging State = "Judging"
	// CheckingStable: requests failed, and the candidate may not be the cause, or may get over it. Stable has all traffic until the analysis can tell, or wants another try.
	CheckingStable State = "CheckingStable"

	// PreparingPromotion: the candidate has passed, and is growing to the size that the hand-over needs.
	PreparingPromotion State = "PreparingPromotion"
	// Merging: the user's own Services are being opened to the candidate, and the routes restored. The run can still be aborted.
	Merging State = "Merging"
	// Replacing: the run has committed. The workload has the candidate's instances, and is replacing the old ones.
	Replacing State = "Replacing"

	// TakingBack: the workload could not finish a promotion, or a promoted version has failed. The candidate serves until stable has its instances again.
	TakingBack State = "TakingBack"
	// Withdrawing: the run was rolled back or superseded, or its rehearsal is over. The candidate loses its traffic, drains, and is removed.
	Withdrawing State = "Withdrawing"

	// Ended: only the run's record is left.
	Ended State = "Ended"
)

// StateOf finds the state that a run is in.
func StateOf(status *config.RolloutRunStatus) State {
	timers, verdict := timers{&status.Marks}, status.Verdict
	switch {
	case status.Phase.Ended():
		return Ended
	case status.CommittedAt != nil:
		return Replacing
	case verdict == nil:
		return stepState(status)
	case verdict.Outcome == config.PhasePromoted && timers.running(timerSized):
		return Merging
	case verdict.Outcome == config.PhasePromoted:
		return PreparingPromotion
	case timers.running(timerTakingBack):
		return TakingBack
	}
	return Withdrawing
}

func stepState(status *config.RolloutRunStatus) State {
	switch {
	case status.Step == 0:
		return Pending
	case status.Suspicion != nil:
		return CheckingStable
	case status.ServingStep != status.Step:
		return Scaling
	case !timers{&status.Marks}.running(timerShifted):
		return Shifting
	}
	return Judging
}

// goingBack reports whether the verdict is against the candidate.
func (s State) goingBack() bool { return s == TakingBack || s == Withdrawing }

// policyState is where a policy with no active run stands.
type policyState string

const (
	// attaching: the policy does not guard a workload yet.
	attaching policyState = "Attaching"
	// idle: the workload has the accepted template, and behaves as if Perch were not there.
	idle policyState = "Idle"
	// held: the workload is paused with a new template. A run starts as soon as nothing stands in its way.
	held policyState = "Held"
	// rejected: the workload is paused with a template that was rolled back. It stays so until a fix or a retry.
	rejected policyState = "Rejected"
	// bypassed: the workload was updated without a run, because Perch's webhook was switched off.
	bypassed policyState = "Bypassed"
	// recreated: the workload was created again with the rejected template, and Perch's webhook missed it.
	recreated policyState = "Recreated"
	// detaching: the policy is being deleted, or now names another workload.
	detaching policyState = "Detaching"
)

func policyStateOf(status *config.RolloutPolicyStatus, workload WorkloadFacts) policyState {
	switch {
	case workload.Leaving:
		return detaching
	case workload.RecreatedWithRejected:
		return recreated
	case !workload.Guarded:
		return attaching
	case workload.Accepted:
		return idle
	case !workload.Paused:
		return bypassed
	case status.Rejected != nil:
		return rejected
	}
	return held
}

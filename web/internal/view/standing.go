package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

// Standing is how a service or a run stands. A run gives only the first thing that it waits for, so the others are added here.
type Standing struct {
	State State
	// AlsoPaused says that the run is paused, while its state is something else.
	AlsoPaused bool
	// Notes say what else the run waits for.
	Notes []string
}

// holds are the states of a release that stays where it is, by the reason that its policy or its run gives.
var holds = map[string]State{
	config.ReasonAwaitingApproval: {"Awaiting approval", Waiting},
	config.ReasonHeldWithoutData:  {"Waiting for data", Waiting},
	config.ReasonFrozen:           {"Frozen", Waiting},
	config.ReasonOutsideWindow:    {"Outside window", Waiting},
	config.ReasonPaused:           {"Paused", Waiting},
	config.ReasonStableDown:       {"Stable down", Bad},
	describe.ReasonPausedByUser:   {"Paused by user", Waiting},
	describe.ReasonNoReplicas:     {"Scaled to zero", Waiting},
}

// policyState is all that a policy says without its run.
func policyState(policy *config.RolloutPolicy) State {
	state := describe.PolicyState(policy)
	label := words(state.Reason)
	if state.Reason == describe.ReasonNoWorkload {
		label = "Workload not found" // The reason names a Deployment, whatever the kind.
	}
	hold, isHeld := holds[state.Reason]
	switch {
	case state.Condition == config.ConditionStalled:
		return State{label, Bad}
	case isHeld:
		return hold
	case policy.Status.Accepted == nil:
		return State{label, Waiting} // Until it is attached, deploys go out unguarded.
	}
	return State{label, cmp.Or(conditionTones[state.Condition], Quiet)}
}

// runState is the run's phase, unless something holds it. Its policy may be nil.
func runState(run *config.RolloutRun, policy *config.RolloutPolicy) State {
	status := run.Status
	hold, isHeld := holds[status.Reason]
	switch {
	case run.Spec.Rehearsal != nil:
		return rehearsalState(status.Phase)
	case status.Phase.Ended():
	case isStalled(run, policy):
		return State{words(status.Reason), Bad}
	case isHeld:
		return hold
	case status.Verdict != nil:
	case failingHook(run) != nil:
		return State{"Hook failing", Waiting}
	case run.Spec.Paused:
		return holds[config.ReasonPaused]
	case describe.WaitsForGroup(run):
		return State{"Waiting for its group", Busy}
	}
	return PhaseState(status.Phase)
}

// rehearsalState never asks for a person, since the one who began the rehearsal gets its report.
func rehearsalState(phase config.Phase) State {
	switch {
	case phase == config.PhaseRehearsed:
		return PhaseState(phase)
	case phase.Ended():
		return State{"Rehearsal stopped", Quiet}
	}
	return State{"Rehearsing", Busy}
}

// isStalled reports whether a run waits for a fix. Only its policy's conditions say so.
func isStalled(run *config.RolloutRun, policy *config.RolloutPolicy) bool {
	if policy == nil {
		return false
	}
	state := describe.PolicyState(policy)
	return state.Condition == config.ConditionStalled && state.Reason == run.Status.Reason
}

// failingHook returns a hook that the run must get past and whose last attempt has failed, or nil.
func failingHook(run *config.RolloutRun) *config.HookStatus {
	for i, status := range run.Status.Hooks {
		ignored := slices.ContainsFunc(run.Spec.Policy.Hooks, func(h config.Hook) bool { return h.Name == status.Name && h.OnFailure == config.HookIgnore })
		if status.State == config.HookPending && status.Attempts > 0 && !ignored {
			return &run.Status.Hooks[i]
		}
	}
	return nil
}

// ownState is a service's state, without regard to its group.
func ownState(policy *config.RolloutPolicy, listing cluster.Listing) State {
	if run := listing.Active(policy.Namespace, policy.Name); run != nil {
		return runState(run, policy)
	}
	return policyState(policy)
}

// serviceStanding is that of the run under way, or if that is nil the policy's.
func serviceStanding(policy *config.RolloutPolicy, run *config.RolloutRun, group cluster.Listing) Standing {
	if run == nil {
		return Standing{State: policyState(policy)}
	}
	return runStanding(run, policy, group)
}

func runStanding(run *config.RolloutRun, policy *config.RolloutPolicy, group cluster.Listing) Standing {
	s := Standing{State: runState(run, policy)}
	if run.Status.Verdict != nil || run.Status.Phase.Ended() || run.Spec.Rehearsal != nil {
		return s
	}
	if hook := failingHook(run); hook != nil && run.Status.Reason != config.ReasonWaitingForHook {
		s.Notes = append(s.Notes, fmt.Sprintf("Hook %s fails: %s", hook.Name, hook.Message))
	}
	if run.Spec.Paused && run.Status.Reason != config.ReasonPaused {
		s.AlsoPaused = s.State != holds[config.ReasonPaused]
		s.Notes = append(s.Notes, fmt.Sprintf("It is paused, and takes no further step until `perch resume %s -n %s`", run.Spec.PolicyName, run.Namespace))
	}
	if !describe.WaitsForGroup(run) {
		return s
	}
	for _, member := range run.Status.Group {
		if other := group.Policy(run.Namespace, member.Policy); other != nil && !member.Settled && ownState(other, group).Tone.NeedsPerson() {
			s.State.Tone = Waiting
			s.Notes = append(s.Notes, fmt.Sprintf("%s needs a person: %s", other.Name, ownState(other, group).Label))
		}
	}
	return s
}

package machine

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// Neighbours are the policies and runs of the namespace. They may be out of date, and are needed only if InGroup.
type Neighbours struct {
	Policies []config.RolloutPolicy
	Runs     []config.RolloutRun
}

// InGroup reports whether the decision may depend on other policies.
func (in *Input) InGroup() bool {
	record := in.Record()
	if run := record.Run; run != nil {
		return record.Spec.Group != nil || run.Spec.Origin != nil || len(run.Status.Group) > 0
	}
	return len(in.Policy.Status.Group) > 0 || in.Policy.Status.Rejected != nil && rolledBackWithGroup(record.LastRun)
}

// neighbour is another policy, with its runs. The two are cached apart, so either may be ahead of the other.
type neighbour struct {
	*config.RolloutPolicy
	runs runList
	// runAwaited means that the policy counts a run that the cache has yet to show.
	runAwaited bool
}

// neighbours are in order of name.
type neighbours []*neighbour

// runsCatchUp is how long a run may be missing once its policy has come to rest. After that its record counts as deleted.
const runsCatchUp = time.Minute

func (m *machine) neighbours() neighbours {
	if m.others != nil {
		return m.others
	}
	policies, runs := m.in.Neighbours.Policies, m.in.Neighbours.Runs
	m.others = make(neighbours, 0, len(policies))
	for i := range policies {
		if other := &policies[i]; other.Name != m.Policy.Name {
			m.others = append(m.others, &neighbour{RolloutPolicy: other})
		}
	}
	slices.SortFunc(m.others, func(a, b *neighbour) int { return strings.Compare(a.Name, b.Name) })
	for i := range runs {
		if owner := m.others.named(runs[i].Spec.PolicyName); owner != nil && runs[i].Spec.Rehearsal == nil {
			owner.runs = append(owner.runs, &runs[i])
		}
	}
	for _, other := range m.others {
		slices.SortFunc(other.runs, func(a, b *config.RolloutRun) int { return cmp.Compare(a.Spec.Number, b.Spec.Number) })
		if other.Status.Runs > other.runs.lastNumber() {
			until := other.changedAt().Add(runsCatchUp)
			other.runAwaited = other.isBusy() || !m.passed(until)
			m.wakeAt(until)
		}
	}
	return m.others
}

// named is nil if there is no such policy.
func (all neighbours) named(name string) *neighbour {
	if at, found := slices.BinarySearchFunc(all, name, func(n *neighbour, name string) int { return strings.Compare(n.Name, name) }); found {
		return all[at]
	}
	return nil
}

// outcomeOf is empty for a run that has no verdict yet.
func outcomeOf(run *config.RolloutRun) config.Phase {
	switch {
	case run.Status.Phase.Ended():
		return run.Status.Phase
	case run.Status.Verdict != nil:
		return run.Status.Verdict.Outcome
	case run.Spec.Fault != nil:
		return config.PhaseRolledBack
	}
	return ""
}

func isActive(run *config.RolloutRun) bool { return slices.Contains(run.Finalizers, keys.Finalizer) }

// byCommand reports whether a person has taken a run out of its group.
func byCommand(run *config.RolloutRun) bool { return run.Spec.Promote || run.Spec.Undo }

func rolledBackWithGroup(run *config.RolloutRun) bool {
	if run != nil && run.Spec.Fault != nil {
		return run.Spec.Fault.Reason == config.ReasonGroupRolledBack
	}
	return run != nil && run.Status.Verdict != nil && run.Status.Verdict.Reason == config.ReasonGroupRolledBack
}

// runList is runs of one policy, oldest first.
type runList []*config.RolloutRun

func (l runList) last() *config.RolloutRun {
	if len(l) == 0 {
		return nil
	}
	return l[len(l)-1]
}

func (l runList) lastNumber() int64 {
	if len(l) == 0 {
		return 0
	}
	return l.last().Spec.Number
}

// lastTry is the latest run that tried a version, and did not only take a promotion back. It may be nil.
func (l runList) lastTry() *config.RolloutRun {
	for _, run := range slices.Backward(l) {
		if run.Spec.Fault == nil {
			return run
		}
	}
	return nil
}

// from is the first run from that number on that tried a version and was not superseded, or nil.
func (l runList) from(number int64) *config.RolloutRun {
	for _, run := range l {
		if run.Spec.Number >= number && run.Spec.Fault == nil && outcomeOf(run) != config.PhaseSuperseded {
			return run
		}
	}
	return nil
}

// unreleased gives the runs since the last promotion that has stayed, and that one's number. A newer version carries their changes on.
func (l runList) unreleased() (runList, int64) {
	for i, run := range slices.Backward(l) {
		if outcomeOf(run) == config.PhasePromoted && (i+1 == len(l) || l[i+1].Spec.Fault == nil) {
			return l[i+1:], run.Spec.Number
		}
	}
	return l, 0
}

func (l runList) hasOrigin(origin *config.Origin) bool {
	return origin != nil && slices.ContainsFunc(l, func(run *config.RolloutRun) bool { return run.Spec.Origin != nil && *run.Spec.Origin == *origin })
}

// waitedFor reports whether one of the runs was still bound to a run of that policy, from that number on.
func (l runList) waitedFor(policy string, from int64) bool {
	return slices.ContainsFunc(l, func(run *config.RolloutRun) bool {
		at, found := memberList(run.Status.Group).find(policy)
		return found && !run.Status.Group[at].Settled && run.Status.Group[at].FromRun >= from
	})
}

// undecided is the run that is on its way through its steps, or nil.
func (n *neighbour) undecided() *config.RolloutRun {
	if last := n.runs.last(); last != nil && outcomeOf(last) == "" && !byCommand(last) {
		return last
	}
	return nil
}

func (n *neighbour) changedAt() (at time.Time) {
	for _, condition := range n.Status.Conditions {
		at = later(at, condition.LastTransitionTime.Time)
	}
	return at
}

// isBusy reports whether the policy, as the cache has it, is still in a run or has yet to look at a change.
// Its status then says nothing of how its last run has ended.
func (n *neighbour) isBusy() bool {
	stalled := meta.FindStatusCondition(n.Status.Conditions, config.ConditionStalled)
	return n.Status.Runs < n.runs.lastNumber() || meta.IsStatusConditionTrue(n.Status.Conditions, config.ConditionReconciling) ||
		stalled != nil && (stalled.Reason == string(reason.MemberRejected) || stalled.Reason == string(reason.GroupInvalid))
}

// pendingRun is the number of the run that the cache will show for its new version, or 0 if none is to come.
func (n *neighbour) pendingRun() int64 {
	switch status := &n.Status; {
	case status.Runs < n.runs.lastNumber(): // What it says is pending has its run.
	case status.Pending != nil || status.Incoming != nil:
		return status.Runs + 1
	case n.runAwaited && n.isBusy():
		return status.Runs
	}
	return 0
}

func (n *neighbour) hasPending() bool { return n.pendingRun() > 0 }

// newVersion gives the number that the run of its new version has or will have, or 0 if it has no new version.
func (n *neighbour) newVersion() int64 {
	if run := n.undecided(); run != nil {
		return run.Spec.Number
	}
	return n.pendingRun()
}

// isRejected reports whether its template was rolled back, and has not been replaced.
func (n *neighbour) isRejected() bool {
	switch last := n.runs.last(); {
	case n.hasPending():
		return false
	case last != nil && isActive(last):
		return outcomeOf(last) == config.PhaseRolledBack
	case last == nil || n.Status.Runs > last.Spec.Number:
		return n.Status.Rejected != nil
	default:
		return outcomeOf(last) == config.PhaseRolledBack && (n.Status.Rejected != nil || n.isBusy())
	}
}

func (n *neighbour) isWithdrawn() bool { return n.isRejected() && rolledBackWithGroup(n.runs.last()) }
func (n *neighbour) hasFailed() bool   { return n.isRejected() && !rolledBackWithGroup(n.runs.last()) }

// wasReleasedWith reports whether a policy is among the members of its latest release.
func (n *neighbour) wasReleasedWith(policy string) (found bool) {
	if run := n.runs.lastTry(); run != nil {
		_, found = memberList(run.Status.Group).find(policy)
	}
	return found
}

func (n *neighbour) isIn(group *config.Group) bool {
	return group != nil && n.Spec.Group != nil && n.Spec.Group.Name == group.Name
}

// progress is how far a member's version has got. Each is further than the one before, but for the last.
type progress int

const (
	awaited progress = iota
	inSteps
	passedSteps
	promoting
	watched
	// standing means that only the rollback of one of its own members can still take it back.
	standing
	settledForGood
	failed
)

// progressOf also returns the run that shows it, if there is one.
func (all neighbours) progressOf(member config.GroupMember) (progress, *config.RolloutRun) {
	n := all.named(member.Policy)
	if n == nil || member.Settled {
		return settledForGood, nil
	}
	run := n.runs.from(member.FromRun)
	switch {
	case run == nil:
		return n.progressWithoutRun(member.FromRun)
	case outcomeOf(run) == config.PhaseRolledBack:
		return failed, run
	case outcomeOf(run) == config.PhasePromoted:
		return n.progressAfter(run)
	case run.Status.Reason == string(reason.WaitingForGroup) && !n.hasPending():
		return passedSteps, run
	}
	return inSteps, run
}

func (n *neighbour) progressWithoutRun(from int64) (progress, *config.RolloutRun) {
	switch {
	case n.Status.Runs >= from && n.isRejected():
		return failed, n.runs.last() // The run's record has been deleted.
	case n.hasPending(), n.isWithdrawn(), n.isBusy(), n.runAwaited:
		return awaited, nil
	}
	return settledForGood, nil
}

func (n *neighbour) progressAfter(promoted *config.RolloutRun) (progress, *config.RolloutRun) {
	newer := n.runs[slices.Index(n.runs, promoted)+1:]
	switch {
	case len(newer) > 0 && newer[0].Spec.Number == promoted.Spec.Number+1 && newer[0].Spec.Fault != nil:
		return failed, newer[0]
	case isActive(promoted):
		return promoting, promoted
	case len(newer) > 0:
		return settledForGood, promoted
	case n.Status.Watch != nil && n.Status.Watch.Run == promoted.Name, n.isBusy(), n.runAwaited:
		return watched, promoted
	}
	return standing, promoted
}

// allStand reports whether none of the members can go back any more, for a fault of its own or with a member of its own.
// A member that has left does not count as gone until the one that lists it has seen that too.
func (all neighbours) allStand(members memberList, except string) bool {
	var followed []string
	for next := slices.Clip(members); len(next) > 0; next = next[1:] {
		member := next[0]
		if member.Settled || member.Policy == except {
			continue
		}
		if progress, _ := all.progressOf(member); progress != standing {
			return false
		}
		if !slices.Contains(followed, member.Policy) {
			followed, next = append(followed, member.Policy), append(next, all.named(member.Policy).Status.Group...)
		}
	}
	return true
}

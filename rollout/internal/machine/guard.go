package machine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// restOfApply is how long Perch waits for the other objects of an apply. Tools write configuration and Services before workloads.
const restOfApply = 3 * time.Second

// guard looks after an attached workload between runs, and starts the next run.
func (m *machine) guard() *report {
	tracked := m.trackConfig()
	if tracked.Pending {
		return m.checking()
	}
	m.updateRejection()
	switch policyStateOf(&m.Policy.Status, m.workloadIs) {
	case idle:
		return m.rest(tracked.Copies)
	case rejected:
		return m.keepRejected()
	default:
		return m.startRun(tracked)
	}
}

func (m *machine) trackConfig() TrackedConfig {
	changedAt := m.timers.startedAt(timerConfigChanged)
	tracked := m.workload.TrackConfig(!changedAt.IsZero() && m.passed(changedAt.Add(restOfApply)))
	if tracked.Rejected != nil {
		m.Policy.Status.Rejected = tracked.Rejected
	}
	if tracked.Changed {
		m.startWait(timerConfigChanged, restOfApply)
	}
	m.do(tracked.Set)
	return tracked
}

// updateRejection forgets a rejection once the template has changed, or someone has asked for a retry.
func (m *machine) updateRejection() {
	rejection, w := m.Policy.Status.Rejected, m.workloadIs
	switch {
	case rejection == nil:
	case w.Accepted, w.LikeRejected != Identical, m.broughtBack(),
		slices.ContainsFunc(m.in.Runs, func(run config.RolloutRun) bool { return run.Name == rejection.Run && run.Spec.Retry }):
		m.Policy.Status.Rejected = nil
	case rejection.WorkloadUID != w.Object.GetUID():
		m.Policy.Status.Rejected = rejection.DeepCopy()
		m.Policy.Status.Rejected.WorkloadUID = w.Object.GetUID()
	}
}

// rest is the action of the state idle.
func (m *machine) rest(copies []config.ConfigCopy) *report {
	m.timers.stop(timerConfigChanged, timerEvicted)
	if m.do(m.workload.Resume()).Pending {
		return m.checking()
	}
	m.do(m.workload.Tidy(slices.Concat(copies, m.keptForUndo())))
	if failed := m.answerGroup(); failed != nil {
		return failed
	}
	if failed := m.answerFault(); failed != nil {
		return failed
	}
	if p := m.problem(); p != nil {
		return m.stallOn(p, "%s. Until then, a new version would be held")
	}
	stable := Images(*m.Policy.Status.Accepted)
	if was := meta.FindStatusCondition(m.in.Policy.Status.Conditions, config.ConditionReady); was != nil && was.Reason == string(reason.Attaching) {
		m.event(m.in.Policy, reason.Attached, fmt.Sprintf("Guarding %s, with %s as stable", m.workloadIs.Title(), stable))
	}
	m.startRehearsal()
	return ready(reason.Guarding, "%s is stable", stable)
}

// keepRejected is the action of the state rejected.
func (m *machine) keepRejected() *report {
	m.timers.stop(timerConfigChanged)
	rejection := m.Policy.Status.Rejected
	if !m.do(m.workload.KeepStable()).Pending {
		m.replaceTainted(rejection.Revision)
	}
	// Without its Service, stable is not serving either. That matters more than the rollback.
	if p := m.traffic.Problem(); p != nil && p.Reason == reason.ServiceNotFound {
		return m.stallOn(p, "%s. Until then, a fix or a retry would be held")
	}
	accepted := *m.Policy.Status.Accepted
	what, fix := Images(rejection.Revision), "Deploy a fix, or run "+m.Command("undo")
	if changed := rejection.Revision.ConfigChangedFrom(accepted); changed != "" {
		what += " with the change of " + changed
		fix = fmt.Sprintf("Deploy a fix, or put back the contents of %s along with the template", changed)
	}
	if m.workloadIs.Origin != nil {
		fix = "Commit a fix or a revert" // A Delivery would overwrite a change of the workload alone. Its own status names the command.
	}
	if rolledBackWithGroup(m.LastRun) {
		fix = "It is tried again with the fix for that"
	}
	return stalled(reason.RolledBack, "%s was rolled back by run %s: %s. %s is serving. %s", what, rejection.Run, rejection.Message, Images(accepted), fix)
}

// evictEvery spaces out the evictions, and the attempts that a disruption budget refuses.
const evictEvery = 10 * time.Second

// replaceTainted replaces, one at a time, stable's instances that may have read rejected configuration.
func (m *machine) replaceTainted(rejected config.Revision) {
	replace := m.workload.ReplaceTainted(rejected)
	if !replace.Pending {
		m.timers.stop(timerEvicted)
		return
	}
	m.wakeAfter(evictEvery)
	if next := m.timers.startedAt(timerEvicted).Add(evictEvery); !m.passed(next) {
		m.wakeAt(next)
	} else if len(replace.Writes) > 0 {
		m.timers.stop(timerEvicted)
		m.start(timerEvicted)
		m.do(replace)
	}
}

// startRun is the action of the state held.
func (m *machine) startRun(tracked TrackedConfig) *report {
	if m.Temporary() {
		return m.checking() // It is about to be deleted, which lets the template roll out.
	}
	stable := m.do(m.workload.KeepStable())
	w := m.workloadIs
	candidate := strings.Join(w.Images, ", ")
	if w.PausedByUser {
		return ready(reason.PausedByUser, "%s is paused by its user: the release of %s starts when it is resumed", w.Title(), candidate)
	}
	if p := m.problem(); p != nil {
		// These two may only mean that the Service's part of the apply is still to come.
		if until := m.applyEndsAt(); (p.Reason == reason.SelectorMismatch || p.Reason == reason.PortMismatch) && !m.passed(until) {
			m.wakeAt(until)
			return waiting(reason.Checking, "waiting for the rest of the apply: %s", p.Message)
		}
		m.wakeAfter(p.RecheckAfter)
		return stalled(p.Reason, "%s is held: %s", candidate, p.Message)
	}
	switch {
	case m.timers.running(timerConfigChanged) && !m.passed(m.startWait(timerConfigChanged, restOfApply)):
		return waiting(reason.ConfigChanged, "the configuration of %s has changed; waiting for the rest of the apply", w.Title())
	case tracked.Lost != "":
		return stalled(reason.ConfigNotFound, "%s is gone, so stable's new pods read Perch's copy of it: create it again", tracked.Lost)
	case stable.Pending:
		return waitingOn(stable, m.checking())
	}
	m.timers.stop(timerConfigChanged)
	wanted := *w.Wanted
	wanted.Config = tracked.Copies
	run := m.newRun(*m.Policy.Status.Accepted, wanted)
	run.Spec.Precedent = precedentOf(wanted, run.Spec.Stable, m.in.Runs)
	m.do(change.Do(change.Create, run, "the template is new"))
	return waiting(reason.Starting, "starting run %s for %s", run.Name, candidate)
}

// applyEndsAt is when the apply that made the policy Reconciling should be over. It is zero if the policy is not Reconciling.
func (m *machine) applyEndsAt() time.Time {
	if c := meta.FindStatusCondition(m.in.Policy.Status.Conditions, config.ConditionReconciling); c != nil {
		return c.LastTransitionTime.Add(restOfApply)
	}
	return time.Time{}
}

func (m *machine) newRun(stable, candidate config.Revision) *config.RolloutRun {
	policy := m.Policy
	number, effective := policy.Status.Runs+1, m.in.effective()
	run := &config.RolloutRun{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: policy.Namespace, Name: fmt.Sprintf("%s-%d", policy.Name, number),
			Labels:          map[string]string{keys.Policy: policy.Name},
			Finalizers:      []string{keys.Finalizer, keys.AlertFinalizer},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(policy, config.GroupVersion.WithKind("RolloutPolicy"))},
		},
		Spec: config.RolloutRunSpec{
			PolicyName: policy.Name, Number: number, Policy: m.Spec, DefaultSteps: effective.DefaultSteps, Shared: effective.Shared,
			Stable: stable, Candidate: candidate, Origin: m.workloadIs.Origin,
		},
	}
	run.Spec.Policy.Workload, run.Spec.Method = policy.Status.Workload, m.trafficIs.Method
	if run.Spec.DefaultSteps && run.Spec.Method != "" {
		run.Spec.Policy, run.Spec.DefaultSteps = steps.FitToPods(run.Spec.Policy, m.workloadIs.Replicas, m.workloadIs.InPlace), false
	}
	if len(policy.Labels) > 0 {
		run.Annotations = map[string]string{keys.PolicyLabels: labels.Set(policy.Labels).String()}
	}
	return run
}

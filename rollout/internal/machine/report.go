package machine

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/text/plain"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// report is what a policy says of itself: which of its three conditions is true, and why.
// A function that returns a *report for one goal returns nil once that goal is reached.
type report struct {
	condition string
	reason    reason.Reason
	message   string
}

func ready(why reason.Reason, format string, args ...any) *report {
	return &report{config.ConditionReady, why, fmt.Sprintf(format, args...)}
}

func waiting(why reason.Reason, format string, args ...any) *report {
	return &report{config.ConditionReconciling, why, fmt.Sprintf(format, args...)}
}

func stalled(why reason.Reason, format string, args ...any) *report {
	return &report{config.ConditionStalled, why, fmt.Sprintf(format, args...)}
}

// waitingOn gives a driver's own account of a pending goal, if it has one, and else the usual report.
func waitingOn(set change.Set, usual *report) *report {
	if set.Reason == "" {
		return usual
	}
	return waiting(set.Reason, "%s", set.Message)
}

// stallOn reports a problem, in a format that has one %s for the problem's message.
func (m *machine) stallOn(p *Problem, format string) *report {
	m.wakeAfter(p.RecheckAfter)
	return stalled(p.Reason, format, p.Message)
}

const afterOutage = "; waiting longer, as the API server was down and the gateway may not have reconnected"

// annotate adds to a report what is true in any state.
func (m *machine) annotate(r *report) *report {
	if m.prolonged && !strings.Contains(r.message, afterOutage) {
		r.message += afterOutage
	}
	if m.in.WriteError != "" {
		r.message += "; " + m.in.WriteError
		if m.Run == nil {
			r.condition, r.reason = config.ConditionStalled, reason.WriteRefused
		}
	}
	return r
}

// reportRun writes a report into the run's status, and returns it as the policy should say it.
func (r *release) reportRun(latest *report) *report {
	status := r.status
	if r.rehearsing() {
		if !status.Phase.Ended() {
			r.showShare()
			status.Reason, status.Message = string(latest.reason), latest.message
		}
		return r.reportRehearsal()
	}
	r.Policy.Status.Run, r.Policy.Status.Runs = r.Run.Name, r.Run.Spec.Number
	if status.Phase.Ended() {
		return latest
	}
	r.showShare()
	changed := status.Reason != string(latest.reason)
	status.Reason, status.Message = string(latest.reason), latest.message
	if v := status.Verdict; v != nil && v.Outcome != config.PhasePromoted && v.Message != latest.message {
		status.Message = fmt.Sprintf("%s (%s)", v.Message, latest.message)
	}
	switch {
	case !changed:
	case latest.reason == reason.AwaitingApproval:
		r.event(r.in.Run(), latest.reason, status.Message)
	case latest.reason == reason.HeldWithoutData, latest.reason == reason.StableDown:
		r.warn(r.in.Run(), latest.reason, status.Message)
	}
	return &report{latest.condition, latest.reason, fmt.Sprintf("run %s: %s", r.Run.Name, status.Message)}
}

// reportPolicy writes a report into the policy's conditions, and into the workload's.
func (m *machine) reportPolicy(r *report) {
	status := &m.Policy.Status
	status.ObservedGeneration, status.Weight, status.Method = m.Policy.Generation, 0, ""
	if m.workloadIs.Guarded {
		status.Method = m.trafficIs.Method
	}
	if m.Run != nil {
		status.Weight = m.Run.Status.Weight
	}
	if incoming := status.Incoming; incoming != nil && !m.workloadIs.IncomingStored && !m.passed(incoming.Expires.Time) {
		// The webhook has admitted a change that is not stored yet. Its conditions stay until then.
		m.wakeAt(incoming.Expires.Time)
		return
	}
	status.Incoming = nil
	was := meta.FindStatusCondition(m.in.Policy.Status.Conditions, config.ConditionStalled)
	if r.condition == config.ConditionStalled && r.reason != reason.RolledBack && (was == nil || was.Reason != string(r.reason)) {
		m.warn(m.in.Policy, r.reason, r.message)
	}
	SetCondition(m.Policy, r.condition, r.reason, r.message, metav1.NewTime(m.in.Now))
	m.showFailure(r)
}

// showFailure makes `kubectl rollout status` fail for as long as the policy is stalled.
func (m *machine) showFailure(r *report) {
	w := m.workloadIs
	// A second write of the workload in one plan would conflict with the first.
	updated := slices.ContainsFunc(m.plan.Changes, func(write change.Write) bool { return write.Before == w.Object })
	if !w.Guarded || w.Leaving && !w.Accepted || updated {
		return
	}
	var message string
	if r.condition == config.ConditionStalled {
		message = r.message
	}
	m.do(m.workload.ShowFailure(message))
}

// maxMessage keeps a condition readable, and well inside the API's limit.
const maxMessage = 2000

// SetCondition makes one of a policy's three conditions the true one. kstatus takes whichever of
// Reconciling and Stalled it meets first, so the two are never there together.
func SetCondition(policy *config.RolloutPolicy, condition string, why reason.Reason, message string, now metav1.Time) {
	message = plain.TruncateChars(message, maxMessage)
	conditions := &policy.Status.Conditions
	for _, kind := range []string{config.ConditionReady, config.ConditionReconciling, config.ConditionStalled} {
		next := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: string(why), Message: message,
			ObservedGeneration: policy.Generation, LastTransitionTime: now}
		switch kind {
		case condition:
			meta.SetStatusCondition(conditions, next)
		case config.ConditionReady:
			next.Status = metav1.ConditionFalse
			meta.SetStatusCondition(conditions, next)
		default:
			meta.RemoveStatusCondition(conditions, kind)
		}
	}
}

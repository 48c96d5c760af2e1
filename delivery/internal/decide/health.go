package decide

import (
	"fmt"
	"slices"
	"time"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/delivery/internal/plan"
	"github.com/perch-delivery/perch/internal/kube/origin"
	"github.com/perch-delivery/perch/internal/text/plain"
)

// resourceHealth is the health of one resource.
type resourceHealth struct {
	health  config.Health
	message string
	// rolledBack is true if a run of the applied revision has rejected the resource's version, and inherited if an earlier one has.
	rolledBack, inherited bool
	// rejection is the cause that the run gave.
	rejection string
	// hook is true if it is a hook's.
	hook bool
	// releasing is true while its policy has a run, or is about to.
	releasing bool
	// setup is true for a policy's own problem, which does not fail the revision.
	setup bool
	// needsPerson is true if it does not go on until someone acts.
	needsPerson bool
}

var bySeverity = []config.Health{"", config.HealthHealthy, config.HealthProgressing, config.HealthMissing, config.HealthFailed}

func (v resourceHealth) worseThan(other resourceHealth) bool {
	if v.rolledBack != other.rolledBack {
		return v.rolledBack
	}
	if v.health == other.health && v.inherited != other.inherited {
		return other.inherited
	}
	if v.health == other.health {
		return v.needsPerson && !other.needsPerson
	}
	return slices.Index(bySeverity, v.health) > slices.Index(bySeverity, other.health)
}

const (
	// runGrace is how long a run that the plan predicted may take to appear.
	runGrace = 15 * time.Second
	// maxMessages keeps the status small when many resources are unhealthy.
	maxMessages        = 50
	maxResourceMessage = 500
)

// updateHealth brings the health of each resource, and of the applied revision, up to date.
func (d *decision) updateHealth() {
	d.Status.Resources = slices.DeleteFunc(d.Status.Resources, func(r config.Resource) bool {
		key := plan.KeyOf(r.ObjectRef)
		return r.Obsolete && (d.Inventory[key] == nil || d.DeliveredBy[key] != "")
	})
	d.worst, d.healths = resourceHealth{health: config.HealthHealthy}, map[plan.Key]resourceHealth{}
	all := make([]resourceHealth, len(d.Status.Resources))
	for i := range d.Status.Resources {
		r := &d.Status.Resources[i]
		if r.Pending = r.Pending && d.isPending(plan.KeyOf(r.ObjectRef)); r.Pending {
			all[i] = d.pendingHealth(*r)
		} else if !r.Obsolete {
			all[i] = d.healthOf(*r, d.Inventory[plan.KeyOf(r.ObjectRef)])
		}
	}
	d.judgeInherited(all)
	d.noteHealth(all)
	if d.objectsHealthy = d.worst.health == config.HealthHealthy; d.objectsHealthy && d.awaitedHook() != nil {
		d.worst = hookWait(*d.awaitedHook())
	}
	if head := d.head(); head != nil {
		d.judge(head)
	}
}

// noteHealth takes the health of each resource, in their order.
func (d *decision) noteHealth(all []resourceHealth) {
	messages := 0
	for i, v := range all {
		r := &d.Status.Resources[i]
		if r.Obsolete {
			continue
		}
		d.healths[plan.KeyOf(r.ObjectRef)] = v
		if r.Health, r.Message = v.health, ""; v.health == config.HealthHealthy {
			continue
		}
		if messages++; messages <= maxMessages {
			r.Message = plain.Excerpt(d.Mask.Text(v.message), maxResourceMessage)
		}
		v.message, v.rejection = fmt.Sprintf("%s: %s", r.ObjectRef, d.Mask.Text(v.message)), d.Mask.Text(v.rejection)
		if v.worseThan(d.worst) {
			d.worst = v
		}
		if d.causedByRevision(*r, v) && v.worseThan(d.culprit) {
			d.culprit = v
		}
	}
}

// isPending reports whether a resource that was yet to be written still is. A crash may have come between the write and its record.
func (d *decision) isPending(key plan.Key) bool {
	return d.applied == nil || d.applied.Touches[key] || d.toRetry(d.Inventory[key]) != nil
}

// pendingHealth leaves out how the earlier version is doing, unless the revision's configuration has reached it and was rolled back.
func (d *decision) pendingHealth(r config.Resource) resourceHealth {
	if live := d.Inventory[plan.KeyOf(r.ObjectRef)]; live != nil && d.Guard(live) != nil {
		if run := d.lastRun(d.Guard(live)); isRolledBack(run) {
			return rolledBackBy(run.Name, run.Status.Verdict.Message)
		}
	}
	return resourceHealth{health: config.HealthProgressing, message: "it is not applied yet"}
}

func isRolledBack(run *config.RolloutRun) bool {
	return run != nil && run.Status.Verdict != nil && run.Status.Verdict.Outcome == config.PhaseRolledBack && !run.Spec.Retry
}

func (d *decision) healthOf(r config.Resource, live *unstructured.Unstructured) resourceHealth {
	key := plan.KeyOf(r.ObjectRef)
	switch {
	case live == nil && d.expired(r), key.GroupKind == plan.Job && d.hasTakenBack(): // Going back runs no Job.
		return resourceHealth{health: config.HealthHealthy}
	case live == nil:
		return resourceHealth{health: config.HealthMissing, message: "it is not in the cluster"}
	case live.GetUID() == d.Delivery.UID: // A Delivery that delivers itself cannot wait for itself.
		return resourceHealth{health: config.HealthHealthy}
	case key.GroupKind == plan.Policy && d.Policies[key.NamespacedName] != nil:
		return d.policyHealth(d.Policies[key.NamespacedName])
	}
	if policy := d.Guard(live); policy != nil {
		v := d.policyHealth(policy)
		if !v.rolledBack && d.undoneBeforeVerdict(r, policy) {
			return resourceHealth{health: config.HealthFailed, rolledBack: true, message: "`perch undo` took its new version out"}
		}
		if v.health != config.HealthHealthy {
			return v
		}
	}
	return d.ownHealth(live)
}

// ownHealth goes by an object's own status.
func (d *decision) ownHealth(live *unstructured.Unstructured) resourceHealth {
	v := statusHealth(live)
	if v.health != config.HealthProgressing {
		return v
	}
	if d.rests(live) {
		return resourceHealth{health: config.HealthHealthy}
	}
	if pause := usersPause(d.Guard(live)); pause != "" {
		v.needsPerson, v.message = true, pause
	}
	return v
}

// usersPause says that a workload's new template has no run yet because its user has paused it, or is empty. The policy may be nil.
func usersPause(policy *config.RolloutPolicy) string {
	if policy == nil {
		return ""
	}
	if ready := meta.FindStatusCondition(policy.Status.Conditions, config.ConditionReady); ready != nil && ready.Reason == "PausedByUser" {
		return ready.Message
	}
	return ""
}

// undoneBeforeVerdict reports whether a version that the applied revision was releasing has been undone.
func (d *decision) undoneBeforeVerdict(r config.Resource, policy *config.RolloutPolicy) bool {
	return d.applied != nil && slices.Contains(d.applied.Undone, r.ObjectRef) && d.head().Health != config.HealthHealthy && d.lastRun(policy) != nil
}

// running reports whether an object is a Job with no outcome yet. kstatus counts one as current from its start.
func running(live *unstructured.Unstructured) bool {
	suspended, _, _ := unstructured.NestedBool(live.Object, "spec", "suspend")
	completed, _, _ := unstructured.NestedString(live.Object, "status", "completionTime")
	return live.GroupVersionKind().GroupKind() == plan.Job && !suspended && completed == ""
}

func statusHealth(live *unstructured.Unstructured) resourceHealth {
	result, err := kstatus.Compute(live)
	switch {
	case err != nil:
		return resourceHealth{health: config.HealthProgressing, message: "its status cannot be read: " + err.Error()}
	case result.Status == kstatus.CurrentStatus && !running(live):
		return resourceHealth{health: config.HealthHealthy}
	case result.Status == kstatus.FailedStatus:
		return resourceHealth{health: config.HealthFailed, message: result.Message}
	}
	return resourceHealth{health: config.HealthProgressing, message: result.Message}
}

// expired reports whether a Job has deleted itself, and had not failed when last seen.
func (d *decision) expired(r config.Resource) bool {
	if r.Health == config.HealthFailed || r.Health == config.HealthMissing && d.head().Health != config.HealthProgressing {
		return false
	}
	if d.applied == nil || d.rollback() != nil || d.head().Health == config.HealthApplying {
		return r.Kind == "Job" && r.Health == config.HealthHealthy
	}
	return slices.ContainsFunc(d.applied.Of.Objects, func(o plan.Object) bool { return o.ObjectRef == r.ObjectRef && plan.Expires(o.Source) })
}

// awaitsRun covers the short time after tracked configuration has changed and before the policy has seen that.
func (d *decision) awaitsRun(policy *config.RolloutPolicy) bool {
	if policy.Status.Workload == nil || policy.Status.Accepted == nil || len(policy.Status.Accepted.Config) == 0 {
		return false
	}
	key := plan.WorkloadKey(policy.Namespace, *policy.Status.Workload)
	left := d.head().AppliedAt.Add(runGrace).Sub(d.Now)
	if live := d.Inventory[key]; live == nil || left <= 0 || !comesFrom(live, d.origin()) {
		return false
	}
	d.recheck(left)
	return true
}

// comesFrom reports whether a revision has put its origin on a workload. A failed revision's is still there after a revert.
func comesFrom(live *unstructured.Unstructured, revision config.Origin) bool {
	from := origin.In(live.GetAnnotations(), plan.Template(live))
	return from != nil && *from == revision
}

func (d *decision) policyHealth(policy *config.RolloutPolicy) resourceHealth {
	run := d.lastRun(policy)
	ready := meta.FindStatusCondition(policy.Status.Conditions, config.ConditionReady)
	switch {
	case isRolledBack(run):
		return rolledBackBy(run.Name, run.Status.Verdict.Message)
	case waitsForPerson(policy, run) != "":
		return resourceHealth{health: config.HealthProgressing, releasing: true, needsPerson: true, message: waitsForPerson(policy, run)}
	case run != nil && !run.Status.Phase.Ended():
		// The run's own message changes with each measurement.
		return resourceHealth{health: config.HealthProgressing, releasing: true, message: fmt.Sprintf("run %s is under way", run.Name)}
	case run == nil && d.awaitsRun(policy), ready == nil, policy.Status.ObservedGeneration != policy.Generation:
		return resourceHealth{health: config.HealthProgressing, releasing: true, message: fmt.Sprintf("waiting for policy %s to see the change", policy.Name)}
	case meta.IsStatusConditionTrue(policy.Status.Conditions, config.ConditionStalled):
		if policy.Status.Rejected != nil {
			return d.rejectionHealth(policy, run)
		}
		return resourceHealth{health: config.HealthFailed, setup: true, message: ready.Message}
	case meta.IsStatusConditionTrue(policy.Status.Conditions, config.ConditionReconciling):
		return resourceHealth{health: config.HealthProgressing, releasing: true, message: fmt.Sprintf("policy %s is reconciling", policy.Name)}
	}
	return resourceHealth{health: config.HealthHealthy}
}

// waitsForPerson says why a policy's run does not go on by itself, or is empty. That run may be an earlier revision's, and own is then nil.
func waitsForPerson(policy *config.RolloutPolicy, own *config.RolloutRun) string {
	busy := meta.FindStatusCondition(policy.Status.Conditions, config.ConditionReconciling)
	if busy == nil || policy.Status.Run == "" {
		return ""
	}
	say := func(what, verb string) string {
		return fmt.Sprintf("run %s %s `perch %s %s -n %s`", policy.Status.Run, what, verb, policy.Name, policy.Namespace)
	}
	switch busy.Reason {
	case config.ReasonAwaitingApproval:
		return say("is awaiting approval: run", "approve")
	case config.ReasonPaused:
		return say("is paused: run", "resume")
	case "PausedByUser":
		return say("waits until its Deployment's pause is lifted: see", "status")
	case config.ReasonFrozen:
		return say("waits for a freeze to end: see", "status")
	case "WaitingForHook":
		if own != nil && slices.ContainsFunc(own.Status.Hooks, func(h config.HookStatus) bool { return h.State == config.HookPending && h.Attempts > 0 }) {
			return say("waits for a hook that fails: see", "status")
		}
	case "OutsideWindow":
		return say("waits for the next release window: see", "status")
	case config.ReasonHeldWithoutData:
		return say("has no data to be judged by: see", "status")
	case config.ReasonStableDown:
		return say("fails, and stable has no ready pod to go back to: see", "status")
	}
	return ""
}

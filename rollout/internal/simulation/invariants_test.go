package simulation

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/decide"
	"github.com/perch-delivery/perch/rollout/internal/workload/deployment"
	"github.com/perch-delivery/perch/traffic"
)

// recovery is how long the cluster may take to get over what a user did to it.
const recovery = 20 * time.Second

// recently leaves out the time in which Perch was down. A controller that crashes after every write is down more often than not.
func (h *history) recently(t time.Time) bool {
	before, _ := slices.BinarySearchFunc(h.downAt, t, time.Time.Compare)
	return h.now.Sub(t)-time.Duration(len(h.downAt)-before)*tick < recovery
}

// checkRun must pass whenever a run's status is written.
func (h *history) checkRun(was, run *config.RolloutRun) {
	image, status := imageOf(&run.Spec.Candidate.Template), &run.Status
	if status.Reason == "" || status.Message == "" || status.Reason == "Working" {
		h.fail("run %s does not say what it is doing", run.Name)
	}
	if run.Spec.Paused && getsMore(was, run) {
		h.fail("run %s is paused, and has begun a step", run.Name)
	}
	if run.Spec.Policy.BlueGreen != nil && status.ServingStep == 2 || admitted(run) {
		h.cutOver[image] = true
	}
	if h.replacesAll() && admitted(was) {
		h.emptyAt = h.now
	}
	if status.Suspicion != nil && was.Status.Suspicion == nil {
		h.suspicions++
	}
	if isRehearsal(run) {
		h.checkRehearsal(was, run)
	}
	h.checkFreeze(was, run)
	h.checkVerdict(was, run)
}

func (h *history) checkVerdict(was, run *config.RolloutRun) {
	status := &run.Status
	_, rolledBack := h.rolledBack[run.UID]
	switch {
	case status.Verdict != nil && status.Verdict.Outcome == config.PhaseRolledBack:
		if !rolledBack {
			h.rolledBack[run.UID] = false
			h.rollbacks++
			h.checkRejection(run)
		}
		if was.Status.CommittedAt != nil || run.Spec.Fault != nil && was.Status.Verdict == nil {
			h.lastPromoted = imageOf(&run.Spec.Stable.Template)
			h.takenBack++
		}
	case rolledBack:
		h.fail("run %s has taken back its rollback", run.Name)
	case status.Verdict != nil && status.Verdict.Outcome == config.PhasePromoted:
		h.checkPromotion(was, run)
	}
}

func (h *history) checkPromotion(was, run *config.RolloutRun) {
	image := imageOf(&run.Spec.Candidate.Template)
	if !run.Spec.Promote && !earned(run, h.qualityOf(run.Spec.Candidate)) {
		h.fail("%s was promoted unjudged", image)
	}
	h.passed[image] = true
	if run.Status.CommittedAt != nil && was.Status.CommittedAt == nil {
		if run.Spec.Abort {
			h.fail("%s was promoted after an abort", image)
		}
		h.promoted[image], h.lastPromoted = true, image
		h.acceptedValues.Insert(h.valueOf(run.Spec.Candidate))
		if h.promotions++; h.promotions <= 2 && h.random.IntN(3) == 0 {
			h.secondThoughtsIn = 1 + h.random.IntN(8)
		}
	}
}

// earned reports whether a run has gone through all that its policy asks for.
func earned(run *config.RolloutRun, q byte) bool {
	planned, taken := steps.OfRun(run), run.Status.Steps
	for i, step := range planned {
		if i >= len(taken) || taken[i].StartedAt == nil || taken[i].EndedAt == nil ||
			taken[i].EndedAt.Sub(taken[i].StartedAt.Time) < step.For || step.Approval && !approved(run, int32(i+1)) {
			return false
		}
	}
	return q == good || q == unused && run.Spec.Policy.Analysis.NoData.Then == config.NoDataPromote
}

// checkAlert must pass whenever the receiver is told of a rollback.
func (h *history) checkAlert(alert config.Alert) {
	switch told, happened := h.rolledBack[alert.RunUID]; {
	case !happened:
		h.fail("an alert says that run %s was rolled back, and it was not", alert.Run)
	case !told:
		h.rolledBack[alert.RunUID] = true
		h.alerted++
	}
}

// audit decides again, and checks that this leaves the snapshot alone, and that each planned write changes something.
func (h *history) audit(s *decide.Snapshot) {
	encode := func() string {
		text, err := json.Marshal([]any{s.Policy, s.Runs, s.Rehearsal, s.Workloads, s.Network.Services, s.Network.Routes, s.Network.Slices})
		if err != nil {
			h.fail("%v", err)
		}
		return string(text)
	}
	before := encode()
	plan := decide.Decide(s)
	if encode() != before {
		h.fail("a decision has changed the objects that it was given")
	}
	idle := plan.Run != nil && equality.Semantic.DeepEqual(plan.Run.Status, s.Run().Status) ||
		plan.Policy != nil && equality.Semantic.DeepEqual(plan.Policy.Status, s.Policy.Status) ||
		slices.ContainsFunc(plan.Changes, func(w change.Write) bool { return equality.Semantic.DeepEqual(w.Before, w.Object) })
	if idle {
		h.fail("a write changes nothing: %+v", plan)
	}
}

// abandoned is a Deployment left paused with no ReplicaSet: at zero replicas, with no revision history, and its policy deleted.
func (h *history) abandoned() bool {
	return h.policy == nil && len(h.owned) == 0 && h.set == nil
}

// checkTick must pass at every moment.
func (h *history) checkTick() {
	for _, rs := range h.owned {
		if image := imageOf(&rs.Spec.Template); deployment.Size(rs) > 0 && !h.promoted[image] {
			h.fail("the Deployment runs %s, which was never promoted", image)
		}
	}
	h.checkShare()
	if h.abandoned() || h.betweenVersions() || quality(h.lastPromoted) == neverReady || h.acceptedSuffers() {
		h.emptyAt = h.now
	}
	if h.replicas() == 0 || h.recently(h.emptyAt) || h.recently(h.resetAt) || h.recently(h.slippedAt) {
		return
	}
	for _, service := range h.network.routes[0] {
		if service != name {
			h.checkRequests(service)
		}
	}
	h.checkRequests(name) // Clients inside the cluster use the Service whatever the route says.
	h.checkCapacity()
}

func (h *history) checkCapacity() {
	var ready int32
	for _, p := range h.pods {
		if p.ready() && (h.promoted[p.image] || h.set != nil) {
			ready++
		}
	}
	if need := h.replicas() - h.maxUnavailable(); ready < need && !h.recently(h.scaledAt) && !h.recently(h.grewAt) {
		h.fail("%d accepted pods are ready, and %d must be", ready, need)
	}
}

func (h *history) checkRequests(service string) {
	pods := h.network.gateway[0].pods[service]
	// A Deployment that is scaled down to its maxUnavailable in mid-rollout may stop its last pod, with or without Perch.
	allowed := service == name && h.recently(h.thinnedAt) && h.recently(h.twoVersionsAt)
	// A candidate that loses its readiness has its traffic until Perch has seen that. A route's weight never puts it behind the user's Service.
	allowed = allowed || h.recently(h.unreadyAt) && (service != name || len(h.cutOver) > 0)
	if len(pods) == 0 && !allowed {
		h.fail("requests go to Service %s, which has no endpoints", service)
	}
	for _, p := range pods {
		if p.DeletionTimestamp != nil && !h.now.Before(p.stopsAt) {
			h.fail("requests to Service %s go to pod %s, which has stopped", service, p.Name)
		}
		if service == name && !h.promoted[p.image] && !h.passed[p.image] && !h.cutOver[p.image] {
			h.fail("the user's Service leads to %s, which is unjudged", p.image)
		}
	}
}

// checkRest must pass once users have stopped and time has passed.
func (h *history) checkRest() {
	if plan := decide.Decide(h.snapshot(h.list(&h.live), nil)); plan.Writes() {
		h.fail("Perch still writes: %+v", plan)
	}
	if len(h.services) != 1 || !reflect.DeepEqual(h.route.Object["spec"], userRoute().Object["spec"]) || len(h.route.GetAnnotations()) > 0 || len(h.owned) != len(h.sets) {
		h.fail("something of a run is left")
	}
	if h.set != nil {
		h.checkSetAtRest()
	}
	h.checkServiceAtRest()
	h.checkCopies()
	if len(h.configMaps) == 0 && (slices.ContainsFunc(h.sets, deployment.Frozen) || len(h.template().Annotations) > 0) {
		h.fail("a template still has a mark of Perch's")
	}
	for _, run := range h.runs {
		if !run.Status.Phase.Ended() || len(run.Finalizers) > 0 {
			h.fail("run %s is still %s: %s", run.Name, run.Status.Phase, run.Status.Message)
		}
	}
	if h.policy == nil && len(h.runs) > 0 || h.policy != nil && len(h.runs) > int(h.policy.Spec.HistoryLimit) {
		h.fail("%d runs are kept", len(h.runs))
	}
	h.checkNoRehearsalIsLeft()
	h.checkAlerts()
	h.checkOutcome()
}

// checkServiceAtRest allows a Service to differ from what its user wrote only while that would select no running pod.
func (h *history) checkServiceAtRest() {
	service := h.services[0]
	moved := h.paused() && slices.ContainsFunc(h.pods, func(p *pod) bool { return p.Labels["team"] != h.selector["team"] })
	if !moved && !h.abandoned() && (!maps.Equal(service.Spec.Selector, h.selector) || len(service.Annotations) > 0) {
		h.fail("the Service is left with %v and %v", service.Spec.Selector, service.Annotations)
	}
	if moved && h.policy != nil && !maps.Equal(traffic.Selector(service), h.selector) {
		h.fail("the user's selector reads %v", traffic.Selector(service))
	}
}

func (h *history) checkAlerts() {
	if h.alerted < h.rollbacks {
		h.fail("%d of %d rollbacks were never alerted", h.rollbacks-h.alerted, h.rollbacks)
	}
	status := h.channel.Status
	if status.Pending > 0 || status.Dropped > 0 || len(status.Seen) > 0 {
		h.fail("the channel is not at rest: %+v", status)
	}
	if len(status.Outbox) > 0 && (h.policy == nil || !h.paused() && !h.promotedFails()) {
		h.fail("the service is well, and an alert is still open: %+v", status.Outbox[0])
	}
}

// promotedFails reports whether the policy has a fault on record, and the accepted version really is bad.
func (h *history) promotedFails() bool {
	status := h.policy.Status
	return status.Watch != nil && status.Watch.Fault != nil && (h.qualityOf(*status.Accepted) == failing || h.qualityOf(*status.Accepted) == neverReady)
}

func (h *history) checkOutcome() {
	want := imageOf(h.template())
	switch {
	case h.policy == nil:
		if h.workload().GetLabels()[keys.Policy] != "" {
			h.fail("the workload is still labelled")
		}
		return
	case h.policy.DeletionTimestamp != nil:
		h.fail("the policy does not go")
	case h.paused():
		want = imageOf(&h.policy.Status.Accepted.Template)
		if h.policy.Status.Rejected == nil || !meta.IsStatusConditionTrue(h.policy.Status.Conditions, config.ConditionStalled) || !h.showsFailure() {
			h.fail("the workload is held, and no rollback is reported: %v", h.policy.Status.Conditions)
		}
	case h.promotedFails():
		if !meta.IsStatusConditionTrue(h.policy.Status.Conditions, config.ConditionStalled) {
			h.fail("the promoted version fails, and the policy does not say so: %v", h.policy.Status.Conditions)
		}
	case !meta.IsStatusConditionTrue(h.policy.Status.Conditions, config.ConditionReady) || h.showsFailure():
		h.fail("the policy is not Ready: %v", h.policy.Status.Conditions)
	}
	if int32(len(h.pods)) != h.replicas() || slices.ContainsFunc(h.pods, func(p *pod) bool { return p.image != want }) {
		h.fail("want only %d pods of %s", h.replicas(), want)
	}
}

package simulation

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/stamp"
	"github.com/perch-delivery/perch/rollout/internal/decide"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// recovery is how long the cluster may take to get over what a user did to it.
const recovery = 20 * time.Second

func (h *history) recently(t time.Time) bool { return h.now.Sub(t) < recovery }

// checkVerdict holds whenever a run is written.
func (h *history) checkVerdict(run *config.RolloutRun) {
	image, status := imageOf(run.Spec.Candidate.Template), run.Status
	if status.Phase != "" && (status.Reason == "" || status.Message == "" || status.Reason == "Working") {
		h.fail("run %s does not say what it is doing", run.Name)
	}
	if status.Verdict == nil || status.Verdict.Outcome != config.PhasePromoted {
		return
	}
	if !run.Spec.Promote && (quality(image) != good || int(status.Step) < len(status.Steps) || slices.ContainsFunc(status.Steps,
		func(s config.StepStatus) bool { return s.StartedAt == nil || s.EndedAt == nil })) {
		h.fail("%s was promoted unjudged", image)
	}
	h.passed[image] = true
	if status.CommittedAt != nil {
		h.promoted[image], h.lastPromoted = true, image
	}
}

// abandoned is a Deployment left paused with no ReplicaSet: at zero replicas, with no revision history, and its policy deleted.
func (h *history) abandoned() bool { return h.policy == nil && len(h.owned()) == 0 }

// checkTick holds at every moment.
func (h *history) checkTick() {
	for _, rs := range h.owned() {
		if image := imageOf(rs.Spec.Template); workload.Size(rs) > 0 && !h.promoted[image] {
			h.fail("the Deployment runs %s, which was never promoted", image)
		}
	}
	replicas := workload.Replicas(h.deployment)
	if h.abandoned() || quality(h.lastPromoted) == neverReady {
		h.emptyAt = h.now
	}
	if replicas == 0 || h.recently(h.emptyAt) || h.recently(h.resetAt) {
		return
	}
	h.checkRequests()
	var ready int32
	for _, p := range h.pods {
		if p.ready() && h.promoted[p.image] {
			ready++
		}
	}
	if need := replicas - workload.MaxUnavailable(h.deployment); ready < need && !h.recently(h.scaledAt) {
		h.fail("%d accepted pods are ready, and %d must be", ready, need)
	}
}

func (h *history) checkRequests() {
	gateway := h.network.gateway[0]
	// Clients inside the cluster use the Service whatever the route says.
	for _, service := range append(slices.Clone(h.network.routes[0]), name) {
		if len(gateway[service]) == 0 {
			h.fail("requests go to Service %s, which has no endpoints", service)
		}
		for _, p := range gateway[service] {
			if p.DeletionTimestamp != nil && !h.now.Before(p.stopsAt) {
				h.fail("requests to Service %s go to pod %s, which has stopped", service, p.Name)
			}
			if service == name && !h.promoted[p.image] && !h.passed[p.image] && !h.cutOver[p.image] {
				h.fail("the user's Service leads to %s, which is unjudged", p.image)
			}
		}
	}
}

// checkRest holds once users have stopped and time has passed.
func (h *history) checkRest() {
	if plan := decide.Decide(h.observe()); plan.Writes() {
		h.fail("Perch still writes: %+v", plan)
	}
	if len(h.services) != 1 || !maps.Equal(h.services[0].Spec.Selector, appLabels()) || len(h.services[0].Annotations) > 0 ||
		!reflect.DeepEqual(h.route.Object["spec"], userRoute().Object["spec"]) || len(h.route.GetAnnotations()) > 0 || len(h.owned()) != len(h.sets) {
		h.fail("something of a run is left")
	}
	for _, run := range h.runs {
		if !run.Status.Phase.Ended() || len(run.Finalizers) > 0 {
			h.fail("run %s is still %s: %s", run.Name, run.Status.Phase, run.Status.Message)
		}
	}
	h.checkOutcome()
}

func (h *history) checkOutcome() {
	d := h.deployment
	want := imageOf(d.Spec.Template)
	switch {
	case h.policy == nil:
		if d.Labels[stamp.Policy] != "" {
			h.fail("the Deployment is still labelled")
		}
		return
	case h.policy.DeletionTimestamp != nil:
		h.fail("the policy does not go")
	case d.Spec.Paused:
		want = imageOf(h.policy.Status.Accepted.Template)
		if h.policy.Status.Rejected == nil || !meta.IsStatusConditionTrue(h.policy.Status.Conditions, config.ConditionStalled) || !workload.MarkedFailed(d) {
			h.fail("the Deployment is held, and no rollback is reported: %v", h.policy.Status.Conditions)
		}
	case !meta.IsStatusConditionTrue(h.policy.Status.Conditions, config.ConditionReady) || workload.MarkedFailed(d):
		h.fail("the policy is not Ready: %v", h.policy.Status.Conditions)
	}
	if int32(len(h.pods)) != workload.Replicas(d) || slices.ContainsFunc(h.pods, func(p *pod) bool { return p.image != want }) {
		h.fail("want only %d pods of %s", workload.Replicas(d), want)
	}
}

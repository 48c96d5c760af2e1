package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/rollout/internal/admit"
	"github.com/perch-delivery/perch/rollout/internal/workload/inplace"
	"github.com/perch-delivery/perch/traffic"
)

// An image's name ends in its quality.
const (
	good       = 'g'
	failing    = 'f'
	neverReady = 'n'
	// unused gets no requests to be judged by.
	unused = 'u'
)

func quality(image string) byte                { return image[len(image)-1] }
func imageOf(t *corev1.PodTemplateSpec) string { return t.Spec.Containers[0].Image }

func (h *history) runUser() {
	if !h.faulty || h.usersAway || h.policy == nil || h.policy.DeletionTimestamp != nil || h.rehearse() {
		return
	}
	switch n := h.random.IntN(100); {
	case n < 35:
		h.deployNew("gggffnu"[h.random.IntN(7)])
	case n < 45:
		h.deploy(h.images[h.random.IntN(len(h.images))])
	case n < 58:
		h.scaleTo([]int32{0, 1, 2, 4, 7, 12}[h.random.IntN(6)])
	case n < 68:
		h.reapply()
	case n < 70:
		h.log("the channel cannot be written for a while")
		h.channelLockedUntil = h.now.Add(40 * time.Second)
	case n < 74:
		h.log("Prometheus is down for a while")
		h.blindUntil = h.now.Add(10 * time.Second)
	case n < 78 && h.set != nil: // Only a Deployment can be resumed.
	case n < 78:
		h.log("user: resume")
		h.updateDeployment(func(d *appsv1.Deployment) { d.Spec.Paused = false })
	case n < 80:
		h.log("user: delete the policy")
		h.delete(h.policy)
	default:
		h.command()
	}
}

func (h *history) deployNew(q byte) {
	h.images = append(h.images, fmt.Sprintf("v%d%c", len(h.images), q))
	h.deploy(h.images[len(h.images)-1])
}

func (h *history) deploy(image string) {
	h.log("user: deploy %s", image)
	h.update(func(t *corev1.PodTemplateSpec) {
		t.Spec.Containers[0].Image = image
		// Where it can, going back is `kubectl rollout undo`, which copies a ReplicaSet's template.
		for _, rs := range h.owned {
			if imageOf(&rs.Spec.Template) == image && !h.paused() {
				t.Annotations = maps.Clone(rs.Spec.Template.Annotations)
			}
		}
	})
}

// update goes through the hold webhook, which fails closed.
func (h *history) update(change func(*corev1.PodTemplateSpec)) {
	if h.set == nil {
		h.updateDeployment(func(d *appsv1.Deployment) { change(&d.Spec.Template) })
	} else if !h.down() {
		after := h.set.Copy()
		change(after.Template)
		after.Object.SetGeneration(after.Object.GetGeneration() + 1)
		inplace.ApplyHold(h.set.Set, after, h.policy)
		after.ClearFailure()
		h.put(after.Object)
	}
}

func (h *history) updateDeployment(change func(*appsv1.Deployment)) {
	if h.down() {
		return
	}
	stored := h.deployment
	edit(h, stored, func(d *appsv1.Deployment) {
		change(d)
		d.Generation++
		admit.ApplyHold(stored, d, h.policy)
	})
}

func (h *history) scaleTo(replicas int32) {
	h.log("user: scale to %d", replicas)
	h.scaledAt = h.now
	if replicas == 0 || h.replicas() == 0 {
		h.emptyAt = h.now
	}
	if h.set != nil {
		h.scaleSet(replicas)
	} else {
		edit(h, h.deployment, func(d *appsv1.Deployment) { d.Spec.Replicas = &replicas; d.Generation++ })
	}
	if replicas <= h.maxUnavailable() {
		h.thinnedAt = h.now
	}
}

// reapply forces the user's Service and route back, as Flux and Argo CD do. The webhook that keeps the edits fails open.
func (h *history) reapply() {
	h.log("user: re-apply")
	up := !h.down()
	if !up {
		h.resetAt = h.now
	}
	service, route := find(h.services, name).(*corev1.Service), h.route
	edit(h, service, func(s *corev1.Service) {
		if s.Spec.Selector = maps.Clone(h.selector); up {
			traffic.KeepPin(service, s)
		}
	})
	edit(h, route, func(r *unstructured.Unstructured) {
		if r.Object["spec"] = userRoute().Object["spec"]; up {
			if err := traffic.KeepSplits(route, r); err != nil {
				h.fail("%v", err)
			}
		}
	})
}

func (h *history) command() {
	if len(h.runs) == 0 {
		return
	}
	run := h.runs[len(h.runs)-1]
	open := run.Status.Verdict == nil && !isRehearsal(run)
	switch n := h.random.IntN(13); {
	case n == 0:
		h.log("user: delete the run")
		h.delete(run)
	case h.down(): // Admission checks each command, and fails closed.
	case n < 4 && run.Status.CommittedAt == nil:
		h.order(run, "abort", func(c *config.Commands) { c.Abort = true })
	case n < 6 && open:
		h.order(run, "promote", func(c *config.Commands) { c.Promote = true })
	case n < 8 && run.Status.Phase == config.PhaseRolledBack:
		h.order(run, "retry", func(c *config.Commands) { c.Retry = true })
	case n < 11 && open:
		h.order(run, "pause or resume the run", func(c *config.Commands) { c.Paused = !c.Paused })
	case open:
		h.approve(run)
	}
}

func (h *history) order(run *config.RolloutRun, what string, give func(*config.Commands)) {
	h.log("user: %s", what)
	edit(h, run, func(run *config.RolloutRun) { give(&run.Spec.Commands) })
}

func approved(run *config.RolloutRun, step int32) bool {
	return slices.ContainsFunc(run.Spec.Approvals, func(a config.Approval) bool { return a.Step == step })
}

func (h *history) approve(run *config.RolloutRun) {
	if step := run.Status.Step; step > 0 && !approved(run, step) {
		h.order(run, "approve", func(c *config.Commands) { c.Approvals = append(c.Approvals, config.Approval{Step: step}) })
	}
}

// runOperator does what a waiting run asks for, if it has cause to ask. A run that waits without saying why never ends.
func (h *history) runOperator() {
	if len(h.runs) == 0 || h.down() {
		return
	}
	switch run := h.runs[len(h.runs)-1]; {
	case run.Status.Reason == config.ReasonStableDown && run.Status.Phase == config.PhasePromoting && quality(imageOf(&run.Spec.Stable.Template)) == neverReady:
		if run.Status.CommittedAt == nil {
			h.order(run, "abort", func(c *config.Commands) { c.Abort = true })
		}
	case run.Status.Verdict != nil || h.random.IntN(3) > 0:
	case run.Status.Reason == config.ReasonAwaitingApproval && steps.OfRun(run)[run.Status.Step-1].Approval:
		h.approve(run)
	case run.Status.Reason == "Paused" && run.Spec.Paused:
		h.order(run, "resume the run", func(c *config.Commands) { c.Paused = false })
	case run.Status.Reason == config.ReasonHeldWithoutData && quality(imageOf(&run.Spec.Candidate.Template)) == unused,
		run.Status.Reason == config.ReasonStableDown && quality(imageOf(&run.Spec.Stable.Template)) == neverReady:
		promote := h.random.IntN(2) == 0
		h.order(run, "give the verdict", func(c *config.Commands) { c.Promote, c.Abort = promote, !promote })
	}
}

// haveSecondThoughts reverts or scales within the few writes of a hand-over, which chance alone would almost never hit.
func (h *history) haveSecondThoughts() {
	if h.secondThoughtsIn == 0 {
		return
	}
	if h.secondThoughtsIn--; h.secondThoughtsIn > 0 || h.policy == nil || h.policy.DeletionTimestamp != nil || len(h.runs) == 0 {
		return
	}
	if h.random.IntN(3) == 0 {
		h.scaleTo([]int32{1, 2, 4, 7, 12}[h.random.IntN(5)])
	} else {
		h.deploy(imageOf(&h.runs[len(h.runs)-1].Spec.Stable.Template))
	}
}

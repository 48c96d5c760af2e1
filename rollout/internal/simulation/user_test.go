package simulation

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/stamp"
	"github.com/perch-delivery/perch/rollout/internal/admit"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/traffic"
)

// An image's name ends in its quality.
const (
	good       = 'g'
	failing    = 'f'
	neverReady = 'n'
)

func quality(image string) byte               { return image[len(image)-1] }
func imageOf(t corev1.PodTemplateSpec) string { return t.Spec.Containers[0].Image }

func (h *history) runUser() {
	if !h.faulty || h.policy == nil || h.policy.DeletionTimestamp != nil {
		return
	}
	switch n := h.random.IntN(100); {
	case n < 35:
		h.images = append(h.images, fmt.Sprintf("v%d%c", len(h.images), "gggffn"[h.random.IntN(6)]))
		h.deploy(h.images[len(h.images)-1])
	case n < 45:
		h.deploy(h.images[h.random.IntN(len(h.images))])
	case n < 58:
		h.scaleTo([]int32{0, 1, 2, 4, 7, 12}[h.random.IntN(6)])
	case n < 70:
		h.reapply()
	case n < 74:
		h.blindUntil = h.now.Add(10 * time.Second)
	case n < 78:
		h.log("user: resume")
		h.update(func(d *appsv1.Deployment) { d.Spec.Paused = false })
	case n < 80:
		h.log("user: delete the policy")
		edit(h, h.policy, func(p *config.RolloutPolicy) { p.DeletionTimestamp = &metav1.Time{Time: h.now} })
	default:
		h.command()
	}
}

func (h *history) deploy(image string) {
	h.log("user: deploy %s", image)
	h.update(func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = image })
}

// update goes through the hold, which fails closed.
func (h *history) update(change func(*appsv1.Deployment)) {
	if h.now.Before(h.downUntil) {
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
	if replicas == 0 || workload.Replicas(h.deployment) == 0 {
		h.emptyAt = h.now
	}
	edit(h, h.deployment, func(d *appsv1.Deployment) { d.Spec.Replicas = &replicas; d.Generation++ })
}

// reapply forces the user's Service and route back, as Flux and Argo CD do. The webhook that keeps the edits fails open.
func (h *history) reapply() {
	h.log("user: re-apply")
	up := !h.now.Before(h.downUntil)
	if !up {
		h.resetAt = h.now
	}
	service, route := find(h.services, name).(*corev1.Service), h.route
	edit(h, service, func(s *corev1.Service) {
		if s.Spec.Selector = appLabels(); up {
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
	if len(h.runs) == 0 || h.now.Before(h.downUntil) {
		return
	}
	edit(h, h.runs[len(h.runs)-1], func(run *config.RolloutRun) {
		open := run.Status.Verdict == nil
		switch n := h.random.IntN(10); {
		case n < 3 && run.Status.CommittedAt == nil:
			h.log("user: abort")
			run.Spec.Abort = true
		case n < 5 && open:
			h.log("user: promote")
			run.Spec.Promote = true
		case n < 7 && run.Status.Phase == config.PhaseRolledBack:
			h.log("user: retry")
			run.Spec.Retry = true
		case n == 7 && slices.Contains(run.Finalizers, stamp.Finalizer):
			h.log("user: delete the run")
			run.DeletionTimestamp = &metav1.Time{Time: h.now}
		}
	})
}

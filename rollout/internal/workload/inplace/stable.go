package inplace

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// KeepStable implements machine.Stable. It is pending only for the fallback, before a run: a run may be what mends the pod that a repair waits for.
func (d *Driver) KeepStable() change.Set {
	if !d.steers() {
		return change.Set{}
	}
	set := d.keepFallback()
	pending := set.Pending && d.Run == nil
	if d.Run == nil || trying(d.Run) { // Otherwise StopCandidate is at work.
		repair := d.replace(func(p *place) bool { return !p.claimed })
		if repair.Add(d.disguiseUnplaced()); len(set.Writes) == 0 {
			repair.Add(d.nudge())
		}
		if set.Add(repair); set.RecheckAt.IsZero() && (repair.Pending || slices.ContainsFunc(d.layout().places, d.creatable)) {
			set.RecheckAt = d.now.Add(poll)
		}
	}
	set.Pending = pending
	return set
}

// disguiseUnplaced relabels the candidate's pods that a DaemonSet started while the webhook was out of reach.
func (d *Driver) disguiseUnplaced() (set change.Set) {
	l := d.layout()
	for _, p := range l.places {
		if m := p.live; p.claimed && m != nil && !d.misplaced(p) && m.pod.Labels[hashLabel] != ownHash+m.hash {
			set.Add(change.Edit(m.pod, "it has not been promoted", func(pod *corev1.Pod) {
				if disguise(pod, m.hash); d.set.Surges() {
					occupy(pod)
				}
			}))
		}
	}
	return set
}

const nudgeEvery = 10 * time.Second

// nudge makes the set's controller try again to create a missing pod. Each deletion that the hold refuses
// doubles that controller's pause after an error, up to 16 minutes, but any change of the set ends the pause.
func (d *Driver) nudge() change.Set {
	if !slices.ContainsFunc(d.layout().places, d.creatable) {
		return change.Set{}
	}
	return d.wake(nudgeEvery)
}

// wake makes the set's controller look at it again, at most so often.
func (d *Driver) wake(every time.Duration) change.Set {
	last, _ := time.Parse(time.RFC3339, d.set.meta.Annotations[keys.Nudged]) // With none, it is long ago.
	if d.now.Sub(last).Abs() < every {
		return change.Set{}
	}
	return d.set.edit("its controller has work to do", func(s Set) { metav1.SetMetaDataAnnotation(s.meta, keys.Nudged, d.now.UTC().Format(time.RFC3339)) })
}

// TrackConfig puts a digest of the configuration into the template, so that Kubernetes and its tools see a new version too.
func (d *Driver) TrackConfig(applied bool) machine.TrackedConfig {
	tracked, digest := d.Tracker().Track(applied)
	if digest == d.set.Template.Annotations[keys.Config] {
		return tracked
	}
	tracked.Changed = true
	tracked.Add(d.set.edit("its configuration has changed", func(s Set) {
		metav1.SetMetaDataAnnotation(&s.Template.ObjectMeta, keys.Config, digest)
		if digest == "" {
			delete(s.Template.Annotations, keys.Config)
		}
		s.hold()
	}))
	return tracked
}

// Tidy implements machine.Stable.
func (d *Driver) Tidy(keep []config.ConfigCopy) change.Set {
	return d.deleteCopies(slices.Concat(keep, d.Policy.Status.Accepted.Config))
}

// deleteCopies deletes the copies that are neither in keep nor in use.
func (d *Driver) deleteCopies(keep []config.ConfigCopy) change.Set {
	if d.Config.Problem(&d.Spec) != nil {
		return change.Set{}
	}
	needed := workload.References(d.set.Template.Spec)
	for _, c := range keep {
		needed = append(needed, workload.Reference{Kind: c.Kind, Name: c.Copy})
	}
	for _, pod := range workload.AllPods(d.Pods).Live() {
		needed = append(needed, workload.References(pod.Spec)...)
	}
	return d.Tracker().DeleteCopiesBut(needed)
}

// ReplaceTainted implements machine.Stable. A pod that serves is never stopped if it is the only one.
func (d *Driver) ReplaceTainted(rejected config.Revision) change.Set {
	l := d.layout()
	tainted := slices.DeleteFunc(slices.Clone(l.places), func(p *place) bool {
		return p.live == nil || p.live.hash != d.acceptedHash() || len(d.Tracker().Tainted(workload.Pods{p.live.pod}, rejected)) == 0
	})
	set := change.Set{Pending: len(tainted) > 0}
	if !set.Pending || !d.steers() || slices.ContainsFunc(l.places, d.misplaced) {
		return set
	}
	allowance := d.allowance()
	for _, p := range tainted {
		if (!p.live.Ready || len(l.places) > 1) && allowance.take(p.live, d.podIn(p)) == "" {
			stop(&set, p.live, "", "it may have read the rejected configuration")
			break
		}
	}
	return set
}

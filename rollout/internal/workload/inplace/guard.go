package inplace

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/ownership"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Attach labels the set, since admission acts only on labelled ones.
func (d *Driver) Attach() change.Set {
	after := d.set.Copy()
	metav1.SetMetaDataLabel(after.meta, keys.Policy, d.Policy.Name)
	if after.release(); d.set.marked() {
		after.hold() // Resume lifts it if the template is the accepted one, without restarting a pod.
	}
	return change.Set{Pending: true, Writes: []change.Write{{Verb: change.Attach, Object: after.Object, Before: d.set.Object, Why: "guard it"}}}
}

// Detach implements machine.Guard. A template that was never promoted gives way to stable's, since a set cannot be paused truthfully:
// under a partition kubectl and Helm call every later deploy complete, and under OnDelete Helm does.
func (d *Driver) Detach() change.Set {
	if cleared := d.showCondition(""); cleared.Pending {
		return cleared
	}
	if d.Guarded() && (d.Paused() || d.TemplateAccepted()) {
		if restored := d.restore(d.set, &d.Policy.Status.Accepted.Template); restored.Pending {
			return restored
		}
		if resume := d.Resume(); resume.Pending {
			return resume
		}
		if tidy := d.deleteCopies(nil); tidy.Pending {
			return tidy
		}
	}
	return d.unlabel(nil)
}

// restore puts stable's template in place of a held one.
func (d *Driver) restore(s Set, stable *corev1.PodTemplateSpec) change.Set {
	template := stable.DeepCopy()
	template.Labels = labels.Merge(template.Labels, s.Selector.MatchLabels) // A set that was created again may have another selector.
	if workload.SameTemplate(*template, *s.Template) {
		return change.Set{}
	}
	set := s.edit("its template was never promoted, and its policy goes", func(s Set) { *s.Template = *template })
	set.Events = []change.Event{{About: s.Object, Warning: true, Reason: reason.TemplateRestored, Message: fmt.Sprintf(
		"Policy %s stops guarding this %s, whose template (%s) was never promoted, so it has stable's (%s) back. The next template that is applied rolls out unjudged: "+
			"first correct the manifest", d.Policy.Name, s.Kind, strings.Join(workload.Images(s.Template), ", "), strings.Join(workload.Images(template), ", "))}}
	return set
}

// Hold implements machine.Guard. It is in force once it is stored.
func (d *Driver) Hold() change.Set {
	return d.set.edit("its template must not roll out", func(s Set) {
		metav1.SetMetaDataLabel(s.meta, keys.Policy, d.Policy.Name)
		s.hold()
	})
}

// relabelAtOnce keeps a reconcile short, however many nodes there are.
const relabelAtOnce = 100

// Resume gives the accepted version's pods Kubernetes' own hash. It lifts the hold only once the set's controller has counted
// them, since that reads pods from a cache and would replace one whose new label it has not seen.
func (d *Driver) Resume() (set change.Set) {
	if !d.set.marked() {
		return set
	}
	if dropped := d.dropFallback(d.set); dropped.Pending {
		return dropped
	}
	l := d.layout()
	if l.current == "" {
		return change.Set{Pending: true, RecheckAt: d.now.Add(poll)}
	}
	var placed int32
	for _, p := range l.places {
		if p.live != nil && d.kept(p.live) {
			placed++
		}
	}
	set = d.relabel()
	if wanted, updated, _ := d.set.counts(); set.Pending || updated < min(placed, wanted) {
		set.Pending, set.RecheckAt = true, d.now.Add(poll)
		return set
	}
	return d.set.edit("its template is accepted", Set.release)
}

// kept reports whether a pod is live, and has the accepted version.
func (d *Driver) kept(m *member) bool { return m.Name != "" && m.hash == d.acceptedHash() }

// relabel takes Perch's labels off the pods.
func (d *Driver) relabel() (set change.Set) {
	l := d.layout()
	for _, m := range slices.Concat(l.members(), l.strays, l.surplus) {
		disguised := d.kept(m) && m.pod.Labels[hashLabel] != l.current
		if (disguised || m.Name != "" && m.pod.Labels[keys.Occupies] != "") && len(set.Writes) < relabelAtOnce {
			set.Add(change.Edit(m.pod, "the hold ends", func(pod *corev1.Pod) {
				if delete(pod.Labels, keys.Occupies); disguised {
					metav1.SetMetaDataLabel(&pod.ObjectMeta, hashLabel, l.current)
					delete(pod.Annotations, keys.Placed)
				}
			}))
		}
	}
	return set
}

// annotateFailure is for Argo CD. It names the generation, so that nobody takes it for the verdict on the next template.
func (d *Driver) annotateFailure(message string) change.Set {
	if !d.set.Held() {
		return change.Set{}
	}
	return d.set.edit("tell GitOps tools how the release stands", func(s Set) {
		if delete(s.meta.Annotations, keys.Failed); message != "" {
			s.meta.Annotations[keys.Failed] = strconv.FormatInt(s.meta.Generation, 10)
		}
	})
}

// CleanUp unlabels the sets that only copied the label, and removes what is left of a hold that someone else has lifted.
func (d *Driver) CleanUp() (set change.Set) {
	if d.set.Object != nil && !d.set.Held() {
		set = d.dropFallback(d.set)
	}
	if !d.Leaving() {
		set.Add(d.unlabel(d.set.Object))
	}
	return set
}

// unlabel releases each set that has the policy's label, except keep.
func (d *Driver) unlabel(keep change.Object) (set change.Set) {
	for _, s := range labelled(d.Binding) {
		if s.Object != keep {
			set.Add(d.giveBack(s))
		}
	}
	return set
}

// giveBack takes the label off a set. One that is still held has no accepted version on record, as when its policy's finalizer was taken off.
func (d *Driver) giveBack(s Set) change.Set {
	if s.Held() && s.stateful != nil {
		if stable := d.currentTemplate(s); stable != nil && !s.open() {
			if restored := d.restore(s, stable); restored.Pending {
				return restored
			}
		}
		if dropped := d.dropFallback(s); dropped.Pending {
			return dropped
		}
	}
	paused := s.Held() && s.daemon != nil && s.outdated()
	set := s.edit("it is no longer guarded", func(s Set) {
		delete(s.meta.Labels, keys.Policy)
		if s.release(); paused {
			s.hold() // So a later policy holds it again.
			s.daemon.Spec.UpdateStrategy.Type = appsv1.OnDeleteDaemonSetStrategyType
		}
		s.disown()
	})
	event := change.Event{About: s.Object, Reason: reason.Detached, Message: fmt.Sprintf("Policy %s no longer guards this %s", d.Policy.Name, s.Kind)}
	if paused {
		event.Warning, event.Reason = true, reason.LeftPaused
		event.Message += fmt.Sprintf(`. Its template (%s) was never promoted, and stable's is not on record, so it keeps its pods under the strategy OnDelete. `+
			`Put the template that you want in place, then run: kubectl -n %s patch %s -p '{"spec":{"updateStrategy":{"type":"RollingUpdate"}}}'`,
			strings.Join(workload.Images(s.Template), ", "), s.meta.Namespace, s.ref())
	}
	set.Events = append(set.Events, event)
	return set
}

// disown gives up the fields of a template that Perch has put back. The next server-side apply would otherwise have a conflict.
func (s Set) disown() {
	for _, manager := range []string{keys.FieldManager, keys.DetachManager} {
		s.meta.ManagedFields = slices.DeleteFunc(s.meta.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == manager && e.Subresource != "" })
		if ownership.Lists(s.Object, manager) {
			ownership.HandBackTemplate(s.Object, manager, slices.Clone(s.meta.ManagedFields), keys.Config)
		}
	}
}

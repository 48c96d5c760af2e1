package inplace

import (
	"encoding/json"
	"regexp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// A held StatefulSet has a fallback: a ControllerRevision from which Kubernetes makes stable's pods, even while Perch is down.
//
// A revision is a patch of the whole set. The set's controller applies the one in status.currentRevision, and asks the result
// which ordinals are to keep that revision: with no rollingUpdate block, those below status.currentReplicas. The fallback patches
// both fields, so it acts as a partition that the stored set does not have. kubectl and Helm would call a real one complete.
// If Kubernetes ever ignores it, the hold refuses the pod.

// FallbackName matches the name of a fallback, which has its version's hash first. It is also the hash label of its pods.
const FallbackName = `^` + ownHash + `([0-9a-f]{10})-[0-9a-f]{10}$`

var fallbackName = regexp.MustCompile(FallbackName)

// everyOrdinal is a number of pods that a StatefulSet does not outgrow.
const everyOrdinal = 1_000_000

// retryEvery is how soon a step is tried again that waits for the set's controller, and may change nothing that is watched.
const retryEvery = time.Second

// keepFallback prepares a held set to replace a lost pod without Perch.
func (d *Driver) keepFallback() (set change.Set) {
	switch s := d.set; {
	case s.open() && d.TemplateAccepted(): // The hold is being lifted.
	case s.Surges():
		set = d.markOccupied()
	case s.stateful != nil && s.open():
		set = s.edit("its template is not the accepted one", Set.hold)
	case s.stateful != nil:
		set = d.pointAtFallback()
	}
	if set.Pending {
		set.RecheckAt = d.now.Add(retryEvery)
		set.Reason, set.Message = reason.Checking, "preparing "+d.set.Title()+" to replace a lost pod without Perch"
	}
	return set
}

// pointAtFallback makes the fallback the current revision, except while a pod of the candidate is due. That must be made
// from its own template, since other webhooks go by what they see. A second revision, for no ordinal, is current meanwhile:
// with the update revision there, kubectl could call the rollout complete.
func (d *Driver) pointAtFallback() (set change.Set) {
	s, all, none := d.set, d.fallback(everyOrdinal), d.fallback(0)
	adopted := true
	for _, want := range []*appsv1.ControllerRevision{all, none} {
		if stored := workload.Named(d.Revisions, want.Name); stored == nil {
			set.Add(change.Do(change.Create, want, "a lost pod must come back as stable"))
		} else {
			adopted = adopted && metav1.IsControlledBy(stored, s.Object)
		}
	}
	wanted, updated, _ := s.counts()
	switch {
	case set.Pending || !s.observed():
		set.Pending = true
		return set
	case !adopted:
		// The controller takes a revision that its cache lacks for the update revision. Its adopting one shows that it has seen it.
		set = d.wake(retryEvery)
		set.Pending = true
		return set
	case updated >= wanted:
		return set // Kubernetes calls that complete, and would put the update revision back.
	}
	current := all.Name
	if trying(d.Run) && slices.ContainsFunc(d.layout().places, func(p *place) bool { return p.claimed && d.creatable(p) }) {
		current = none.Name
	}
	set = s.edit("it decides which template a new pod is made from", func(s Set) { s.stateful.Status.CurrentRevision = current })
	for i := range set.Writes {
		set.Writes[i].Verb = change.UpdateStatus
	}
	return set
}

// fallback is the revision that gives so many of the first ordinals the accepted version. Its number, 0, keeps it from `kubectl rollout undo`.
func (d *Driver) fallback(ordinals int) *appsv1.ControllerRevision {
	s, accepted := d.set, d.Policy.Status.Accepted
	template := Placement{Set: s, Accepted: accepted}.templateFor(accepted)
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, keys.Placed, accepted.Hash)
	// The keys must be sorted, as a map's are. The API server sorts them at the adoption, and refuses a change of these bytes.
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(template) // Plain data always encodes.
	fields["$patch"] = "replace"
	data, _ := json.Marshal(map[string]any{
		"spec":   map[string]any{"template": fields, "updateStrategy": map[string]any{"type": appsv1.RollingUpdateStatefulSetStrategyType, "rollingUpdate": nil}},
		"status": map[string]any{"currentReplicas": ordinals},
	})
	return &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.meta.Namespace, Name: ownHash + accepted.Hash + "-" + workload.Digest(string(s.meta.UID), string(data)), Labels: template.Labels,
			Annotations:     map[string]string{"kubernetes.io/change-cause": "Perch: stable, for pods that start while the template is held"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: s.Kind, Name: s.meta.Name, UID: s.meta.UID}},
		},
		Data: runtime.RawExtension{Raw: data},
	}
}

// fallsBack reports whether a fallback is the set's current revision.
func (s Set) fallsBack() bool {
	return s.stateful != nil && fallbackName.MatchString(s.stateful.Status.CurrentRevision)
}

// dropFallback must be done before a hold ends, or Kubernetes would replace a pod from the fallback for ever.
// It first opens the hold, so a lost pod still comes back. Call it only when the set's template may run.
func (d *Driver) dropFallback(s Set) (set change.Set) {
	if NeedsPlacing(s) {
		return s.edit("its template may run", Set.setOpen)
	}
	for i := range d.Revisions {
		revision := &d.Revisions[i]
		if fallbackName.MatchString(revision.Name) && revision.DeletionTimestamp == nil &&
			slices.ContainsFunc(revision.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == s.meta.UID }) {
			set.Add(change.Do(change.Delete, revision, "the hold ends"))
		}
	}
	return set
}

// currentTemplate is that of a StatefulSet's current revision, or nil. For a fallback it is the one that the user wrote, if that is on record.
func (d *Driver) currentTemplate(s Set) *corev1.PodTemplateSpec {
	revision := workload.Named(d.Revisions, s.stateful.Status.CurrentRevision)
	if revision == nil {
		return nil
	}
	template := templateOf(revision)
	if template == nil || !s.fallsBack() {
		return template
	}
	if written := s.history(d.Revisions).version(template.Annotations[keys.Placed]); written != nil {
		return &written.Template
	}
	delete(template.Annotations, keys.Placed)
	return template
}

// markOccupied is all that can be done for a DaemonSet, whose controller makes every pod from the template. Once each pod has the
// label, the API server can tell a pod for an empty node from one that would surge, and the hold is opened to the first kind.
func (d *Driver) markOccupied() (set change.Set) {
	for _, pod := range workload.PodsOf(d.set.Object, d.Pods).Live() {
		if pod.Labels[keys.Occupies] == "" && len(set.Writes) < relabelAtOnce {
			set.Add(change.Edit(pod, "no pod may start beside it", occupy))
		}
	}
	if set.Pending {
		return set
	}
	return d.set.edit("a node with no pod may get one without Perch", Set.setOpen)
}

func occupy(pod *corev1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, keys.Occupies, "true") }

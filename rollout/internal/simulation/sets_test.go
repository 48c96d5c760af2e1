package simulation

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/rollout/internal/workload/deployment"
	"github.com/perch-delivery/perch/rollout/internal/workload/inplace"
)

const revisionLabel = appsv1.ControllerRevisionHashLabelKey

// setModel is a StatefulSet or a DaemonSet, in place of the history's Deployment. Its places are numbered from 0, and so are the nodes.
type setModel struct {
	inplace.Set
	places int32
	// growing means that a place has had no pod since the last scale, or since a broken pod of stable was replaced. In order, that takes as long as it would without Perch.
	growing   bool
	revisions []appsv1.ControllerRevision
	// blocked means that it was scaled up while its only pod was being replaced, and has had no ready one since. In order, no other starts meanwhile.
	blocked bool
	// settled labels a StatefulSet's current revision: the one that all pods last had, or one that Perch has put there.
	settled string
	// forgets means that it keeps no revision which is not in use.
	forgets bool
}

// useSet replaces a new history's Deployment.
func (h *history) useSet() {
	d := h.deployment
	h.deployment, h.set = nil, &setModel{places: deployment.Replicas(d), forgets: *d.Spec.RevisionHistoryLimit == 0}
	meta := metav1.ObjectMeta{Name: name, Generation: 1, Annotations: map[string]string{keys.ProgressDeadline: "30s"}}
	if h.shape == daemonSet {
		h.put(&appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template}})
		return
	}
	order := []appsv1.PodManagementPolicyType{appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement}[h.random.IntN(2)]
	h.put(&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template, Replicas: d.Spec.Replicas, PodManagementPolicy: order}})
}

func (h *history) scaleSet(places int32) {
	h.set.blocked = h.set.blocked || h.betweenVersions() && h.unavailablePlaces(-1) > 0
	if h.set.places, h.set.growing = places, true; places == 1 && h.unavailablePlaces(-1) > 0 {
		h.emptyAt = h.now // It keeps only the place whose pod is being replaced.
	}
	if s, ok := h.set.Object.(*appsv1.StatefulSet); ok {
		edit(h, s, func(s *appsv1.StatefulSet) { s.Spec.Replicas = &places; s.Generation++ })
		return
	}
	for _, p := range h.pods {
		if p.place >= places && p.DeletionTimestamp == nil {
			h.terminate(p, preStop) // Its node is drained, and then removed.
		}
	}
	h.changed(h.set.Object)
}

func (h *history) nodes() (all []corev1.Node) {
	for i := range h.set.places {
		all = append(all, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)}})
	}
	return all
}

func (h *history) podIn(place int32) *pod {
	if i := slices.IndexFunc(h.pods, func(p *pod) bool { return p.place == place }); i >= 0 {
		return h.pods[i]
	}
	return nil
}

// runSet models the two controllers. Each fills empty places, and replaces outdated pods one at a time if admission lets it.
func (h *history) runSet() {
	if h.deploymentSeen == h.version && h.unavailablePlaces(-1) == 0 {
		return
	}
	h.deploymentSeen = h.version
	current := h.recordRevision()
	stateful, _ := h.set.Object.(*appsv1.StatefulSet)
	if stateful != nil {
		h.readRevisions(stateful.Status.CurrentRevision, current)
	}
	if h.fillPlaces(current, stateful != nil && stateful.Spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement) {
		h.replaceOutdated(current, stateful != nil)
	}
	if h.set.growing = h.set.growing && h.hasEmptyPlace(); h.set.growing {
		h.grewAt = h.now
	}
	if h.set.blocked = h.set.blocked && !slices.ContainsFunc(h.pods, (*pod).ready); h.set.blocked {
		h.emptyAt = h.now
	}
	h.reportSet(current)
}

func (h *history) reportSet(current string) {
	var updated, ready int32
	for _, p := range h.pods {
		if p.DeletionTimestamp == nil && p.Labels[revisionLabel] == current {
			updated++
		}
		if p.ready() {
			ready++
		}
	}
	if h.set.settled == "" || updated == h.set.places && ready == h.set.places {
		h.set.settled = current
	}
	after := h.set.Copy().Object
	switch s := after.(type) {
	case *appsv1.StatefulSet:
		// It writes only when a count has changed, and then drops the conditions.
		status := appsv1.StatefulSetStatus{ObservedGeneration: s.Generation, UpdateRevision: current, CurrentRevision: h.set.settled, UpdatedReplicas: updated, AvailableReplicas: ready}
		if s.Status.Conditions = nil; change.Same(s.Status, status) {
			return
		}
		s.Status = status
	case *appsv1.DaemonSet:
		s.Status = appsv1.DaemonSetStatus{ObservedGeneration: s.Generation, DesiredNumberScheduled: h.set.places, UpdatedNumberScheduled: updated, NumberAvailable: ready,
			Conditions: s.Status.Conditions}
	}
	if !change.Same(after, h.set.Object) {
		h.put(after)
	}
}

// readRevisions adopts the revisions that have no controller, which Perch does not watch, and finds the current one.
func (h *history) readRevisions(current, update string) {
	h.set.revisions = slices.Clone(h.set.revisions)
	for i := range h.set.revisions {
		h.set.revisions[i].OwnerReferences = h.ownedBySet()
	}
	if h.set.settled = current; workload.Named(h.set.revisions, current) == nil {
		h.set.settled = update
	}
}

func isFallback(r appsv1.ControllerRevision) bool { return r.Revision == 0 }

func (h *history) dataOf(label string) (data revisionData) {
	_ = json.Unmarshal(workload.Named(h.set.revisions, label).Data.Raw, &data)
	return data
}

// writeRevision is the API server for Perch's fallbacks.
func (h *history) writeRevision(write change.Write) error {
	revision, others := write.Object.(*appsv1.ControllerRevision), slices.Clone(h.set.revisions)
	switch stored := workload.Named(others, revision.Name); {
	case write.Verb == change.Create && stored != nil:
		return errExists
	case write.Verb == change.Create:
		h.set.revisions = slices.Insert(others, 0, *revision)
	case stored == nil:
		return errNotFound
	default:
		h.set.revisions = slices.DeleteFunc(others, func(r appsv1.ControllerRevision) bool { return r.Name == revision.Name })
	}
	h.writes++
	h.log("perch: %s revision %s", write.Verb, revision.Name)
	return nil
}

type revisionData struct {
	Spec struct {
		Template *corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
	Status struct {
		CurrentReplicas int32 `json:"currentReplicas"`
	} `json:"status,omitzero"`
}

// recordRevision makes the template's revision the newest, and returns its label.
func (h *history) recordRevision() string {
	var data revisionData
	data.Spec.Template = h.set.Template
	raw, _ := json.Marshal(data)
	label, s := name+"-"+workload.Digest(string(raw)), h.set
	if n := len(s.revisions); n > 0 && s.revisions[n-1].Name == label && !s.forgets {
		return label
	}
	s.revisions = slices.DeleteFunc(slices.Clone(s.revisions), func(r appsv1.ControllerRevision) bool {
		used := h.shape == statefulSet && r.Name == s.settled || isFallback(r) && s.Held() || slices.ContainsFunc(h.pods, func(p *pod) bool { return p.Labels[revisionLabel] == r.Name })
		return r.Name == label || s.forgets && !used
	})
	s.revisions = append(s.revisions, appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{Name: label, Labels: map[string]string{revisionLabel: label}, OwnerReferences: h.ownedBySet()},
		Data:       runtime.RawExtension{Raw: raw}, Revision: 1 + int64(h.version),
	})
	return label
}

func (h *history) ownedBySet() []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(h.set.Object, appsv1.SchemeGroupVersion.WithKind(h.set.Kind))}
}

// fillPlaces reports whether the controller gets as far as updating pods. In order, it stops at the first place that is not ready.
func (h *history) fillPlaces(current string, inOrder bool) bool {
	for place := range h.set.places {
		if h.podIn(place) == nil {
			h.createInPlace(place, current)
		}
		if p := h.podIn(place); inOrder && (p == nil || !p.ready()) {
			return false
		}
	}
	for _, p := range h.pods {
		if p.place >= h.set.places && p.DeletionTimestamp == nil {
			h.terminate(p, preStop)
		}
	}
	return true
}

func (h *history) replaceOutdated(current string, stateful bool) {
	missing := h.unavailablePlaces(-1)
	for place := h.set.places - 1; place >= 0; place-- {
		p := h.podIn(place)
		if p != nil && p.DeletionTimestamp == nil && p.Labels[revisionLabel] != current && (stateful || !p.ready() || missing == 0) {
			if !inplace.Spares(h.set.Set, &p.Pod) {
				h.terminate(p, preStop)
			}
			missing++
		}
		if stateful && (p == nil || !p.ready() || p.Labels[revisionLabel] != current) {
			return
		}
	}
}

func (h *history) hasEmptyPlace() bool {
	for place := range h.set.places {
		if h.podIn(place) == nil {
			return true
		}
	}
	return false
}

func (h *history) unavailablePlaces(except int32) (n int) {
	for place := range h.set.places {
		if p := h.podIn(place); place != except && (p == nil || !p.ready()) {
			n++
		}
	}
	return n
}

// admitPod is the webhook that places pods, and the policy that refuses some of those that it has missed.
func (h *history) admitPod(made *corev1.Pod) (admitted, unplaced bool) {
	if !h.set.Held() {
		return true, false
	}
	if h.down() || h.policy == nil {
		return made.Annotations[keys.Placed] != "" || !inplace.NeedsPlacing(h.set.Set), h.shape == daemonSet
	}
	placement := inplace.Placement{Set: h.set.Set, Accepted: h.policy.Status.Accepted, Revisions: h.set.revisions}
	placement.Run, _ = find(h.runs, h.policy.Status.Run).(*config.RolloutRun)
	refusal := placement.Place(made)
	if refusal != "" && !strings.HasPrefix(refusal, inplace.Expected) {
		h.fail("a pod is refused: %s", refusal)
	}
	return refusal == "", false
}

func (h *history) createInPlace(place int32, label string) {
	if h.shape == statefulSet && place < h.dataOf(h.set.settled).Status.CurrentReplicas {
		label = h.set.settled
	}
	data := h.dataOf(label)
	made := &corev1.Pod{ObjectMeta: data.Spec.Template.ObjectMeta, Spec: data.Spec.Template.Spec}
	made.Labels, made.OwnerReferences, made.Name = labels.Merge(made.Labels, labels.Set{revisionLabel: label}), h.ownedBySet(), fmt.Sprint(name, "-", place)
	if h.shape == daemonSet {
		made.Name, made.Spec.NodeName = fmt.Sprint(name, "-", place, "-", h.version), fmt.Sprint("node-", place)
	}
	admitted, unplaced := h.admitPod(made)
	if !admitted {
		return
	}
	p := h.startPod(made.ObjectMeta, made.Spec)
	p.place, p.UID = place, types.UID(fmt.Sprint("pod-", h.version))
	h.log("  pod %s starts with %s", p.Name, p.image)
	switch {
	case unplaced:
		h.cutOver[p.image], h.slippedAt = true, h.now // A node must get its pod, even while Perch is down or gone.
	case h.set.Claimed(h.set.PlaceOf(made)) && (h.cutOver[p.image] || h.passed[p.image]):
	case !h.promoted[p.image]:
		h.fail("pod %s starts with %s, which was never promoted", p.Name, p.image)
	default:
		h.checkSettings(p.Name, &p.Spec, true)
	}
}

// writePod is the API server for Perch's evictions, deletions and new labels.
func (h *history) writePod(write change.Write) error {
	i := slices.IndexFunc(h.pods, func(p *pod) bool { return p.UID == write.Object.GetUID() })
	if i < 0 {
		return errNotFound
	}
	p := h.pods[i]
	if write.Verb != change.Evict && p.ResourceVersion != write.Object.GetResourceVersion() {
		return errConflict
	}
	h.writes++
	h.log("perch: %s pod %s %s", write.Verb, p.Name, write.Why)
	switch {
	case write.Verb == change.Update:
		p.Labels, p.Annotations = maps.Clone(write.Object.GetLabels()), maps.Clone(write.Object.GetAnnotations())
		h.touch(p, h.now)
	case p.DeletionTimestamp == nil:
		// The cluster may have moved on since the decision, but only in this same second.
		if missing := h.unavailablePlaces(p.place); p.ready() && p.place < h.set.places && missing > 0 && h.now.Sub(h.unreadyAt) > time.Second && h.now.Sub(h.scaledAt) > time.Second {
			h.fail("pod %s is stopped while %d others are not available", p.Name, missing)
		}
		h.set.growing = h.set.growing || !p.ready() && h.promoted[p.image]
		if h.terminate(p, preStop); h.replacesAll() && !h.promoted[p.image] {
			h.emptyAt = h.now // The only pod has to go.
		}
	}
	return nil
}

// checkSetAtRest must pass once users have stopped and time has passed.
func (h *history) checkSetAtRest() {
	annotations := h.set.Object.GetAnnotations()
	if annotations[keys.Places] != "" || annotations[keys.Held] != "" && h.policy == nil {
		h.fail("the set is left with %v", annotations)
	}
	if s, ok := h.set.Object.(*appsv1.StatefulSet); ok && h.set.Held() && h.dataOf(s.Status.CurrentRevision).Status.CurrentReplicas < h.set.places {
		h.fail("the set is held, and would get no pod while Perch is down")
	}
	if !h.set.Held() && slices.ContainsFunc(h.set.revisions, isFallback) {
		h.fail("a fallback outlasts the hold")
	}
	if annotations[keys.Held] == "" && slices.ContainsFunc(h.pods, func(p *pod) bool { return p.Labels[revisionLabel] != h.recordRevision() }) {
		h.fail("the set is not held, and Kubernetes takes one of its pods to be outdated")
	}
}

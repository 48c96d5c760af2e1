package inplace

import (
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/nodefit"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Set is a StatefulSet or a DaemonSet. Its fields point into Object, so an edit of one is an edit of that.
type Set struct {
	workload.Target
	meta *metav1.ObjectMeta
	// One of these is the object.
	stateful *appsv1.StatefulSet
	daemon   *appsv1.DaemonSet
}

// Of returns the Set that an object is. Its Object is nil for any other kind.
func Of(obj change.Object) Set {
	switch o := obj.(type) {
	case *appsv1.StatefulSet:
		return Set{Target: workload.Target{Kind: config.KindStatefulSet, Object: o, Template: &o.Spec.Template, Selector: o.Spec.Selector}, meta: &o.ObjectMeta, stateful: o}
	case *appsv1.DaemonSet:
		return Set{Target: workload.Target{Kind: config.KindDaemonSet, Object: o, Template: &o.Spec.Template, Selector: o.Spec.Selector}, meta: &o.ObjectMeta, daemon: o}
	}
	return Set{}
}

// Empty returns an object of a kind to read into, or nil if the kind is not released in place.
func Empty(kind string) change.Object {
	switch kind {
	case config.KindStatefulSet:
		return &appsv1.StatefulSet{}
	case config.KindDaemonSet:
		return &appsv1.DaemonSet{}
	}
	return nil
}

// Copy returns a deep copy.
func (s Set) Copy() Set { return Of(s.Object.DeepCopyObject().(change.Object)) }

// Held reports whether the set's own controller is kept from replacing its pods.
func (s Set) Held() bool { return s.marked() && s.meta.Labels[keys.Policy] != "" }

// marked is also true of a set that was detached while it was held.
func (s Set) marked() bool { return s.Object != nil && s.meta.Annotations[keys.Held] != "" }

func (s Set) hold() { metav1.SetMetaDataAnnotation(s.meta, keys.Held, "true") }

// OpenHold is the value of the annotation keys.Held under which a pod may start from the set's template without Perch's webhook.
const OpenHold = "open"

func (s Set) open() bool { return s.meta.Annotations[keys.Held] == OpenHold }

func (s Set) setOpen() { metav1.SetMetaDataAnnotation(s.meta, keys.Held, OpenHold) }

func (s Set) release() {
	for _, key := range []string{keys.Held, keys.Failed, keys.Places, keys.Nudged} {
		delete(s.meta.Annotations, key)
	}
}

func (s Set) edit(why string, edit func(Set)) change.Set {
	return change.Edit(s.Object, why, func(obj change.Object) { edit(Of(obj)) })
}

// ref names the set for kubectl.
func (s Set) ref() string { return strings.ToLower(s.Kind) + "/" + s.meta.Name }

// observed reports whether Kubernetes has acted on the latest spec.
func (s Set) observed() bool {
	if s.stateful != nil {
		return s.stateful.Status.ObservedGeneration >= s.meta.Generation
	}
	return s.daemon.Status.ObservedGeneration >= s.meta.Generation
}

// counts are Kubernetes' own: the pods that it wants, those that it takes to be up to date, and those that are available.
func (s Set) counts() (wanted, updated, available int32) {
	if w := s.stateful; w != nil {
		return ptr.Deref(w.Spec.Replicas, 1), w.Status.UpdatedReplicas, w.Status.AvailableReplicas
	}
	status := &s.daemon.Status
	return status.DesiredNumberScheduled, status.UpdatedNumberScheduled, status.NumberAvailable
}

// outdated reports whether Kubernetes may have a DaemonSet's pod to replace.
func (s Set) outdated() bool {
	return !s.observed() || s.daemon.Status.UpdatedNumberScheduled < s.daemon.Status.CurrentNumberScheduled
}

func (s Set) minReady() time.Duration {
	if s.stateful != nil {
		return time.Duration(s.stateful.Spec.MinReadySeconds) * time.Second
	}
	return time.Duration(s.daemon.Spec.MinReadySeconds) * time.Second
}

// defaultDeadline is the same as a Deployment's.
const defaultDeadline = 10 * time.Minute

// progressDeadline is how long a new pod may take to become available. It is the default if the annotation is not valid.
func (s Set) progressDeadline() (deadline time.Duration, valid bool) {
	text, given := s.meta.Annotations[keys.ProgressDeadline]
	if deadline, err := time.ParseDuration(text); err == nil && deadline > s.minReady() {
		return deadline, true
	}
	return defaultDeadline + s.minReady(), !given
}

// maxUnavailable is how many of so many pods may be unavailable at once.
func (s Set) maxUnavailable(pods int32) int32 {
	if s.daemon == nil || s.daemon.Spec.UpdateStrategy.RollingUpdate == nil {
		return 1
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(s.daemon.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable, int(pods), true) // The API server has validated it.
	return max(1, int32(n))
}

// Surges reports whether the set's controller starts a new pod beside an old one.
func (s Set) Surges() bool {
	if s.daemon == nil || s.daemon.Spec.UpdateStrategy.RollingUpdate == nil || s.onDelete() {
		return false
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(s.daemon.Spec.UpdateStrategy.RollingUpdate.MaxSurge, 100, true)
	return n > 0
}

func (s Set) onDelete() bool {
	if s.stateful != nil {
		return s.stateful.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
	}
	return s.daemon.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
}

func (s Set) partitioned() bool {
	return s.stateful != nil && s.stateful.Spec.UpdateStrategy.RollingUpdate != nil && ptr.Deref(s.stateful.Spec.UpdateStrategy.RollingUpdate.Partition, 0) > 0
}

// ordered reports whether a pod is created only once all those before it are available.
func (s Set) ordered() bool {
	return s.stateful != nil && s.stateful.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
}

// ordinals are those of a StatefulSet's pods: from first, up to but not including end.
func (s Set) ordinals() (first, end int) {
	if o := s.stateful.Spec.Ordinals; o != nil {
		first = int(o.Start)
	}
	return first, first + int(ptr.Deref(s.stateful.Spec.Replicas, 1))
}

// PlaceOf is a pod's ordinal, or the name of its node.
func (s Set) PlaceOf(pod *corev1.Pod) string {
	if s.stateful != nil {
		return strings.TrimPrefix(pod.Name, s.meta.Name+"-")
	}
	if required := nodefit.Required(&pod.Spec); required != nil && pod.Spec.NodeName == "" {
		for _, term := range required.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
					return field.Values[0]
				}
			}
		}
	}
	return pod.Spec.NodeName
}

// scaledAway reports whether a pod is beyond a StatefulSet's size.
func (s Set) scaledAway(pod *corev1.Pod) bool {
	if s.stateful == nil {
		return false
	}
	first, end := s.ordinals()
	ordinal, err := strconv.Atoi(s.PlaceOf(pod))
	return err != nil || ordinal < first || ordinal >= end
}

func (s Set) isClaimTemplate(volume string) bool {
	return s.stateful != nil && slices.ContainsFunc(s.stateful.Spec.VolumeClaimTemplates, func(c corev1.PersistentVolumeClaim) bool { return c.Name == volume })
}

package inplace

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/podconfig"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// ApplyHold edits an update so that the set stays guarded, and is held if its template is not the accepted one. It only ever
// holds. The label and the annotations come from the stored object, since `kubectl replace` strips them.
func ApplyHold(stored, update Set, policy *config.RolloutPolicy) {
	metav1.SetMetaDataLabel(update.meta, keys.Policy, policy.Name)
	for _, key := range []string{keys.Held, keys.Places} {
		if delete(update.meta.Annotations, key); stored.meta.Annotations[key] != "" {
			metav1.SetMetaDataAnnotation(update.meta, key, stored.meta.Annotations[key])
		}
	}
	// With no other revision left, `kubectl rollout undo` takes the fallback.
	if accepted := policy.Status.Accepted; update.Template.Annotations[keys.Placed] == accepted.Hash {
		accepted.Template.DeepCopyInto(update.Template)
	}
	if mark := stored.Template.Annotations[keys.Config]; mark != "" && update.Template.Annotations[keys.Config] == "" && workload.SameAsWritten(*stored.Template, *update.Template) {
		metav1.SetMetaDataAnnotation(&update.Template.ObjectMeta, keys.Config, mark)
	}
	if !workload.SameTemplate(*stored.Template, *update.Template) && !workload.SameTemplate(policy.Status.Accepted.Template, *update.Template) {
		update.hold()
	}
}

// CanRestore reports whether a set takes the place of the one that a policy guarded, and could run its accepted version.
func CanRestore(policy *config.RolloutPolicy, s Set) bool {
	status := policy.Status
	selector, err := metav1.LabelSelectorAsSelector(s.Selector)
	if err != nil || s.Selector == nil || policy.DeletionTimestamp != nil || status.Accepted == nil ||
		status.Workload == nil || *status.Workload != (config.Workload{Kind: s.Kind, Name: s.meta.Name}) {
		return false
	}
	pod := &status.Accepted.Template
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, mount := range c.VolumeMounts {
			if !s.isClaimTemplate(mount.Name) && !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }) {
				return false
			}
		}
	}
	return selector.Matches(labels.Merge(pod.Labels, s.Selector.MatchLabels))
}

// HoldRecreated guards a new set for the policy of the one before it, and reports whether it has held it.
func HoldRecreated(s Set, policy *config.RolloutPolicy) bool {
	metav1.SetMetaDataLabel(s.meta, keys.Policy, policy.Name)
	s.release()
	// Only the controller can tell whether the configuration is still the accepted one.
	if accepted := policy.Status.Accepted; !workload.SameTemplate(accepted.Template, *s.Template) || len(accepted.Config) > 0 {
		s.hold()
	}
	return s.Held()
}

// Spares reports whether the hold keeps a set's own controller from deleting a pod. The API server's policy says the same in CEL.
func Spares(s Set, pod *corev1.Pod) bool {
	return s.Held() && s.meta.DeletionTimestamp == nil && metav1.IsControlledBy(pod, s.Object) && !s.scaledAway(pod) && len((workload.Pods{pod}).Live()) > 0 &&
		// Kubernetes marks a pod like this before it removes it for a taint or a lost node, which may be done under the same user name.
		!slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
		})
}

// NeedsPlacing reports whether the API server's policy refuses a new pod of the set's template that Place has not seen. A DaemonSet's
// is allowed, and replaced later, since a node may need it to work at all. One that surges could put that template on every node.
func NeedsPlacing(s Set) bool { return s.Held() && !s.open() && (s.stateful != nil || s.Surges()) }

// Expected starts a refusal that needs no action.
const Expected = "this is expected during a release: "

// Placement is what decides the version of a held set's new pod.
type Placement struct {
	Set      Set
	Accepted *config.Revision
	// Run is the policy's latest. It may be nil if the pod's place is not Claimed.
	Run       *config.RolloutRun
	Revisions []appsv1.ControllerRevision
	// Node is that of a DaemonSet's pod, or nil if it is not known.
	Node *corev1.Node
	// Neighbours include the set's pods on that node, if the set Surges.
	Neighbours []corev1.Pod
}

// Place gives a new pod the version of its place. If it cannot, it says why and leaves the pod as it was.
func (p Placement) Place(pod *corev1.Pod) (refusal string) {
	s, version := p.Set, p.Accepted
	place := s.PlaceOf(pod)
	if s.Surges() && slices.ContainsFunc(workload.PodsOf(s.Object, p.Neighbours).Live(), func(other *corev1.Pod) bool { return s.PlaceOf(other) == place }) {
		return Expected + "Perch replaces the pods of this DaemonSet itself, and starts none beside another"
	}
	if trying(p.Run) && s.claims().hash == p.Run.Spec.Candidate.Hash && s.Claimed(place) {
		version = &p.Run.Spec.Candidate
	}
	made := p.madeFrom(pod)
	if made == nil {
		return fmt.Sprintf("Perch cannot tell which template this pod has, since %s has no revision %s", s.Title(), pod.Labels[hashLabel])
	}
	if fallback := fallbackName.FindStringSubmatch(pod.Labels[hashLabel]); fallback != nil && fallback[1] != version.Hash {
		return Expected + "this pod is to have the new version, and Perch has it made again from that template in a moment"
	}
	return p.give(pod, made, version)
}

func (p Placement) give(pod *corev1.Pod, made *corev1.PodTemplateSpec, version *config.Revision) (refusal string) {
	s, hash, wanted := p.Set, version.Hash, p.templateFor(version)
	switch {
	case p.Node == nil || wants(wanted)(p.Node):
	case pod.Spec.NodeName != "":
		return fmt.Sprintf("Perch holds this template, and the version that this pod would get is not meant for node %s", s.PlaceOf(pod))
	default:
		// A refusal would also hold up the pods of other nodes, since the controller gives up on all after one fails.
		hash = noVersion
		wanted.Spec.SchedulingGates = append(wanted.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: keys.Held})
	}
	s.convert(pod, made, wanted)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, keys.Placed, hash)
	if hash != p.Accepted.Hash || !workload.SameTemplate(*made, *wanted) {
		if disguise(pod, hash); s.Surges() {
			occupy(pod)
		}
	}
	return ""
}

func (p Placement) madeFrom(pod *corev1.Pod) *corev1.PodTemplateSpec {
	for i := range p.Revisions {
		if revision := &p.Revisions[i]; metav1.IsControlledBy(revision, p.Set.Object) && p.Set.labelOf(revision) == pod.Labels[hashLabel] {
			return templateOf(revision)
		}
	}
	return nil
}

// templateFor points a version at its copies of the configuration, unless the live configuration is its own.
func (p Placement) templateFor(version *config.Revision) *corev1.PodTemplateSpec {
	template := version.Template.DeepCopy()
	// After a revert of the template, the configuration may still be a rejected one. A set that has just been created has no copies yet.
	if workload.SameTemplate(*template, *p.Set.Template) && (version != p.Accepted || p.Set.meta.Generation <= 1) {
		return template
	}
	podconfig.Visit(&template.Spec, func(kind string, name *string) {
		if i := slices.IndexFunc(version.Config, func(c config.ConfigCopy) bool { return c.Kind == kind && c.Name == *name }); i >= 0 {
			*name = version.Config[i].Copy
		}
	})
	// A set that was created again may have another selector.
	template.Labels = labels.Merge(template.Labels, p.Set.Selector.MatchLabels)
	return template
}

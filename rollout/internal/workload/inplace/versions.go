package inplace

import (
	"encoding/json"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

const (
	// hashLabel tells Kubernetes which revision a pod has.
	hashLabel = appsv1.ControllerRevisionHashLabelKey
	// GenerationLabel also makes a DaemonSet count a pod as up to date.
	GenerationLabel = "pod-template-generation"

	// ownHash starts a value of hashLabel that names a version by Perch's hash. Kubernetes never counts such a pod as up to date.
	ownHash = workloads.HeldHashPrefix
	// noVersion is the hash of a placeholder: a pod that never starts, on a node that its version is not meant for.
	noVersion = "none"
)

// NewRevision describes a template as a version.
func NewRevision(template *corev1.PodTemplateSpec) config.Revision {
	text, _ := json.Marshal(template) // Plain data always encodes.
	return config.Revision{Hash: workload.Digest(string(text)), Images: workload.Images(template), Template: *template.DeepCopy()}
}

// labelOf is the value of hashLabel on the pods that are made from a revision.
func (s Set) labelOf(revision *appsv1.ControllerRevision) string {
	if s.stateful != nil {
		return revision.Name
	}
	return revision.Labels[hashLabel]
}

// templateOf is nil for a revision that holds none.
func templateOf(revision *appsv1.ControllerRevision) *corev1.PodTemplateSpec {
	var patch struct {
		Spec struct{ Template *corev1.PodTemplateSpec }
	}
	if json.Unmarshal(revision.Data.Raw, &patch) != nil {
		return nil
	}
	return patch.Spec.Template
}

// history is a set's revisions, by the value of hashLabel.
type history struct {
	versions map[string]config.Revision
	// current is the value for the set's template. It is empty until Kubernetes has seen that template.
	current string
}

// history names a revision as the first of the known versions that has its template, if one has.
func (s Set) history(revisions []appsv1.ControllerRevision, known ...*config.Revision) history {
	h, newest := history{versions: map[string]config.Revision{}}, int64(-1)
	name := func(template *corev1.PodTemplateSpec) config.Revision {
		for _, version := range known {
			if version != nil && workload.SameTemplate(version.Template, *template) {
				return *version
			}
		}
		return NewRevision(template)
	}
	for i := range revisions {
		revision := &revisions[i]
		template := templateOf(revision)
		// One with no owner is about to be adopted, after the set was deleted without its pods.
		if owner := metav1.GetControllerOfNoCopy(revision); template == nil || owner != nil && owner.UID != s.meta.UID || fallbackName.MatchString(revision.Name) {
			continue
		}
		h.versions[s.labelOf(revision)] = name(template)
		if s.daemon != nil && s.observed() && revision.Revision > newest && workload.SameTemplate(*template, *s.Template) {
			h.current, newest = s.labelOf(revision), revision.Revision
		}
	}
	if s.stateful != nil && s.observed() {
		h.current = s.stateful.Status.UpdateRevision
	}
	if h.current != "" {
		h.versions[h.current] = name(s.Template)
	}
	return h
}

// hashOf is Perch's hash of a pod's version. It is empty if the pod's revision is gone.
func (h history) hashOf(pod *corev1.Pod) string {
	label := pod.Labels[hashLabel]
	if version, found := h.versions[label]; found {
		return version.Hash
	}
	if parts := fallbackName.FindStringSubmatch(label); parts != nil {
		return parts[1]
	}
	if hash, own := strings.CutPrefix(label, ownHash); own {
		return hash
	}
	return ""
}

func (h history) version(hash string) *config.Revision {
	for _, version := range h.versions {
		if version.Hash == hash {
			return version.DeepCopy()
		}
	}
	return nil
}

// disguise keeps Kubernetes from counting a pod as up to date.
func disguise(pod *corev1.Pod, hash string) {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, hashLabel, ownHash+hash)
	delete(pod.Labels, GenerationLabel)
}

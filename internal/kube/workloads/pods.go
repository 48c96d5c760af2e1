package workloads

import (
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/perch-delivery/perch/config"
)

// HeldHashPrefix starts the revision hash of a pod that Perch has placed in a held StatefulSet or DaemonSet. The version's hash follows.
const HeldHashPrefix = "perch-"

// Controls reports whether a StatefulSet or DaemonSet is the controller of a pod or a revision.
func Controls(set config.Workload, obj metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(obj)
	return owner != nil && owner.Kind == set.Kind && owner.Name == set.Name
}

// HashesOf lists the values of the revision hash label that the pods of one version of a set may have.
func HashesOf(set config.Workload, version config.Revision, revisions []appsv1.ControllerRevision) []string {
	hashes := []string{HeldHashPrefix + version.Hash}
	for _, revision := range revisions {
		var patch struct {
			Spec struct{ Template corev1.PodTemplateSpec }
		}
		if strings.HasPrefix(revision.Name, HeldHashPrefix+version.Hash+"-") {
			hashes = append(hashes, revision.Name) // Its pods were started while Perch was down.
		} else if Controls(set, &revision) && json.Unmarshal(revision.Data.Raw, &patch) == nil && equality.Semantic.DeepEqual(patch.Spec.Template, version.Template) {
			// A StatefulSet's pods have the revision's name, and a DaemonSet's its label.
			hashes = append(hashes, revision.Name, revision.Labels[appsv1.ControllerRevisionHashLabelKey])
		}
	}
	return slices.DeleteFunc(hashes, func(hash string) bool { return hash == "" || len(hash) > validation.LabelValueMaxLength })
}

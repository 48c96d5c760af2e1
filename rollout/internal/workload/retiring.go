package workload

import (
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const retiringAnnotation = "perch.delivery/retiring"

// MarkRetiring makes a ReplicaSet's template differ from any that its Deployment may be given. No running pod is touched.
func MarkRetiring(rs *appsv1.ReplicaSet) {
	metav1.SetMetaDataAnnotation(&rs.Spec.Template.ObjectMeta, retiringAnnotation, "true")
}

// UnmarkRetiring undoes MarkRetiring.
func UnmarkRetiring(rs *appsv1.ReplicaSet) { delete(rs.Spec.Template.Annotations, retiringAnnotation) }

// Retiring reports whether a ReplicaSet has the mark of MarkRetiring.
func Retiring(rs *appsv1.ReplicaSet) bool {
	return rs.Spec.Template.Annotations[retiringAnnotation] != ""
}

package decide

import (
	"bytes"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Semantic equality would be most of the cost of a pass. These give its answers, by cheaper means where there are any.

func same[T any](a, b T) bool { return reflect.DeepEqual(a, b) || equality.Semantic.DeepEqual(a, b) }

// sameObject compares an object with an edited copy. Built-in kinds go by the form in which they are stored.
func sameObject(a, b client.Object) bool {
	type message interface{ Marshal() ([]byte, error) }
	switch a.(type) {
	case *appsv1.Deployment, *appsv1.ReplicaSet, *corev1.Service:
		x, _ := a.(message).Marshal() // Plain data always encodes.
		y, _ := b.(message).Marshal()
		return bytes.Equal(x, y)
	}
	return same(a, b)
}

func samePolicyStatus(a, b *config.RolloutPolicyStatus) bool {
	sameWords := func(x, y metav1.Condition) bool { return x.Message == y.Message }
	return slices.EqualFunc(a.Conditions, b.Conditions, sameWords) && same(a, b)
}

func sameRunStatus(a, b *config.RolloutRunStatus) bool {
	return a.Message == b.Message && len(a.Marks) == len(b.Marks) && a.MeasuredAt.Equal(b.MeasuredAt) && same(a, b)
}

func sameButForFigures(was *config.RolloutRunStatus, is config.RolloutRunStatus) bool {
	is.Measurements, is.MeasuredAt, is.Evidence, is.Timeline = was.Measurements, was.MeasuredAt, was.Evidence, was.Timeline
	return sameRunStatus(was, &is)
}

func sameRevision(a, b *config.Revision) bool {
	return a.Hash == b.Hash && a.ReplicaSet == b.ReplicaSet && slices.Equal(a.Images, b.Images) && slices.Equal(a.Config, b.Config) &&
		workload.SameTemplate(a.Template, b.Template)
}

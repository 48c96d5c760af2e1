package cluster

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/podlogs"
)

// Logs are the last lines of one version's pods.
type Logs struct {
	Excerpts []podlogs.Excerpt
	// Kept says that they are the copy made at the rollback.
	Kept bool
	// Err says why there are none.
	Err error
}

// CandidateLogs prefers what was kept at a rollback: pods of that template that run now belong to a retry.
func (v *Viewer) CandidateLogs(ctx context.Context, run *config.RolloutRun) Logs {
	if verdict := run.Status.Verdict; verdict != nil && verdict.Outcome != config.PhasePromoted {
		if excerpts, kept, err := podlogs.Read(ctx, v.clientset, run); kept || run.Status.Phase.Ended() {
			return Logs{Excerpts: excerpts, Kept: kept, Err: err}
		}
	}
	return v.LiveLogs(ctx, run.Namespace, run.Spec.Candidate)
}

// LiveLogs reads the pods that a version has now.
func (v *Viewer) LiveLogs(ctx context.Context, namespace string, version config.Revision) Logs {
	list, err := v.clientset.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: appsv1.DefaultDeploymentUniqueLabelKey + "=" + version.Hash})
	if err != nil {
		return Logs{Err: err}
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || owner.Name != version.ReplicaSet
	})
	return Logs{Excerpts: podlogs.Fetch(ctx, v.clientset, namespace, pods)}
}

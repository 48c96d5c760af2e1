package install

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/ops"
	"github.com/perch-delivery/perch/internal/text/plain"
)

// An obstacle keeps a Deployment from turning ready. Its reason is Kubernetes' own, and its detail may change with each try.
type obstacle struct{ reason, detail string }

// awaitPods names each obstacle when it first appears, and goes on waiting, since the user may be about to remove it.
func (i *Installation) awaitPods(ctx context.Context, r *release, timeout time.Duration) error {
	waiting := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	own := []client.ListOption{client.InNamespace(i.namespace), client.MatchingLabels{nameLabel: keys.Installation, "app.kubernetes.io/instance": r.name}}
	told, unready := sets.New[string](), map[string]obstacle{}
	err := wait.PollUntilContextCancel(waiting, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		var deployments appsv1.DeploymentList
		var pods corev1.PodList
		for _, list := range []client.ObjectList{&deployments, &pods} {
			if err := i.client.List(ctx, list, own...); ops.IsTransient(err) {
				return false, nil
			} else if err != nil {
				return false, err
			}
		}
		clear(unready)
		for _, d := range slices.DeleteFunc(deployments.Items, rolledOut) {
			found := obstacleOf(d, pods.Items)
			if unready[d.Name] = found; found.reason != "" && !told.Has(d.Name+found.reason) {
				told.Insert(d.Name + found.reason)
				i.say("Deployment %s: %s: %s", d.Name, found.reason, found.detail)
			}
		}
		return len(unready) == 0, nil
	})
	if err == nil || waiting.Err() == nil || ctx.Err() != nil {
		return err
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(unready)) {
		if reason := unready[name].reason; reason != "" {
			name += " (" + reason + ")"
		}
		names = append(names, name)
	}
	return ops.TimeoutError(fmt.Sprintf("not ready after %s: Deployment %s. See kubectl -n %s describe pods. The release stays: fix the cause, and run perch install again",
		timeout, strings.Join(names, ", "), i.namespace))
}

func rolledOut(d appsv1.Deployment) bool {
	wanted := ptr.Deref(d.Spec.Replicas, 1)
	return d.Status.ObservedGeneration >= d.Generation && d.Status.Replicas == wanted && d.Status.UpdatedReplicas == wanted && d.Status.AvailableReplicas == wanted
}

// obstacleOf returns the zero value if the pods only need time.
func obstacleOf(d appsv1.Deployment, pods []corev1.Pod) obstacle {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return obstacle{c.Reason, c.Message}
		}
	}
	const component = "app.kubernetes.io/component"
	template := d.Spec.Template
	for _, pod := range pods {
		// A pod of an earlier image is being replaced, and its trouble with it.
		if pod.DeletionTimestamp != nil || pod.Labels[component] != template.Labels[component] || !runs(pod, template.Spec.Containers[0].Image) {
			continue
		}
		if found := obstacleIn(pod); found.reason != "" {
			return found
		}
	}
	return obstacle{}
}

// runs also accepts a copy of the image in a mirror, to which an admission policy may have changed it.
func runs(pod corev1.Pod, image string) bool {
	name := image[strings.LastIndex(image, "/")+1:]
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == name || strings.HasSuffix(c.Image, "/"+name) })
}

func obstacleIn(pod corev1.Pod) obstacle {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return obstacle{c.Reason, c.Message}
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch waiting, ended := c.State.Waiting, c.LastTerminationState.Terminated; {
		case waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		case strings.Contains(waiting.Reason, "Image"):
			return obstacle{waiting.Reason, fmt.Sprintf("the nodes cannot get %s. Push it, or correct --image or the value image.pullSecrets. The kubelet says: %s", c.Image, waiting.Message)}
		case ended != nil && strings.Contains(ended.Message, "exec format error"):
			return obstacle{waiting.Reason, "the image is for another processor than the node's: push the one from the other dist/linux-ARCH"}
		case ended != nil:
			lines := strings.Split(strings.TrimSpace(ended.Message), "\n")
			return obstacle{waiting.Reason, fmt.Sprintf("it exited with %d (%s). %s", ended.ExitCode, ended.Reason, plain.Excerpt(lines[len(lines)-1], 500))}
		default:
			return obstacle{waiting.Reason, waiting.Message}
		}
	}
	return obstacle{}
}

// verdict is Doctor, once the controller has had a moment to try the MetricSource, and the Service to follow its pods.
func (i *Installation) verdict(ctx context.Context) (report Report, err error) {
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		source := defaultSource()
		err := i.get(ctx, source)
		return source.Status.ObservedGeneration == source.Generation, err
	}) // Doctor reports whatever went wrong here.
	for tries := 3; ; tries-- {
		// The controller has registered its shard meanwhile.
		current, err := Connect(ctx, i.cluster, i.namespace, i.out.Writer())
		if err != nil {
			return report, err
		}
		checking, cancel := context.WithTimeout(ctx, time.Minute)
		report = current.Doctor(checking)
		cancel()
		if tries == 1 || !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Result == Failed && (f.Check == "webhooks" || f.Check == "controller") }) {
			return report, ctx.Err()
		}
	}
}

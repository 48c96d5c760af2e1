package source

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/metrics"
)

// podsEvery is how often the pods of a source's targets are listed while a run reads them.
const podsEvery = 5 * time.Second

// Listed returns a Finder of the source's own targets, for a policy in a namespace. All runs share its lists of pods.
func (c *Connection) Listed(namespace string) metrics.Finder {
	return func(ctx context.Context, now time.Time) (found metrics.Found, err error) {
		for i, target := range c.Spec.Targets {
			if target.URL != "" {
				found.Targets = append(found.Targets, listed(target.URL, nil))
			} else if in := cmp.Or(target.Namespace, namespace); in != "" {
				pods, err := c.podTargets(ctx, podList{i, in}, now)
				if err != nil {
					return found, fmt.Errorf("%w: listing the pods of spec.targets[%d]: %w", metrics.ErrTargets, i, err)
				}
				found.Targets = append(found.Targets, pods...)
			}
		}
		slices.SortFunc(found.Targets, func(a, b metrics.Target) int { return strings.Compare(a.URL, b.URL) })
		found.Targets = slices.CompactFunc(found.Targets, func(a, b metrics.Target) bool { return a.URL == b.URL })
		return found, nil
	}
}

// podList names one entry of spec.targets in one namespace.
type podList struct {
	entry     int
	namespace string
}

type listedPods struct {
	at      time.Time
	targets []metrics.Target
}

// podTargets keeps the last list while the API server does not answer.
func (c *Connection) podTargets(ctx context.Context, key podList, now time.Time) ([]metrics.Target, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, known := c.pods[key]
	if now.Sub(last.at) < podsEvery {
		return last.targets, nil
	}
	entry := c.Spec.Targets[key.entry]
	selector, err := metav1.LabelSelectorAsSelector(entry.Selector)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, podsEvery)
	defer cancel()
	var pods corev1.PodList
	if err := c.cluster.List(ctx, &pods, client.InNamespace(key.namespace), client.MatchingLabelsSelector{Selector: selector}); err == nil {
		last.targets = targetsOf(pods.Items, entry)
	} else if !known {
		return nil, err
	}
	c.pods[key] = listedPods{now, last.targets}
	return last.targets, nil
}

func targetsOf(pods []corev1.Pod, entry config.MetricTarget) (targets []metrics.Target) {
	for i := range pods {
		pod := &pods[i]
		if port := PortOf(pod, *entry.Port); port != 0 && pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != "" {
			address := cmp.Or(entry.Scheme, "http") + "://" + net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(int(port))) + cmp.Or(entry.Path, "/metrics")
			targets = append(targets, listed(address, model.LabelSet{"namespace": model.LabelValue(pod.Namespace), "pod": model.LabelValue(pod.Name)}))
		}
	}
	return targets
}

// PortOf returns the number of a pod's port. It is 0 if the pod has no port of that name. A sidecar may be an init container.
func PortOf(pod *corev1.Pod, port intstr.IntOrString) int32 {
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.StrVal }); i >= 0 && port.Type == intstr.String {
			return container.Ports[i].ContainerPort
		}
	}
	return port.IntVal
}

func listed(address string, labels model.LabelSet) metrics.Target {
	u, _ := url.Parse(address) // Validation has checked it.
	return metrics.Target{URL: address, Listed: true, Labels: labels.Merge(model.LabelSet{model.InstanceLabel: model.LabelValue(u.Host + u.Path)})}
}

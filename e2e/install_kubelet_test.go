package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

// unpullable is a tag for which the lab's node gives a pod an address and starts nothing.
const unpullable = "test-nopull"

// A kubelet runs the chart's pods as processes of the real program, each with its pod's arguments, address and
// ServiceAccount, and reports on them from their real probes and exit codes. It also does kube-proxy's part for the
// webhooks' Service. It has no containers, so it enforces no security context and mounts no volume.
type kubelet struct {
	s       *scenario
	running sync.WaitGroup
	// hosts is a file that the pods see as /etc/hosts, or empty.
	hosts string

	mu   sync.Mutex
	pods map[types.UID]*podProcess
}

type podProcess struct {
	*lab.Process
	pod corev1.Pod
	// exitFile receives a Job's exit code.
	exitFile string
	// calls counts the connections that came through the Service.
	calls int

	ready, deleted, crashed bool
}

// startKubelet stands in for cluster DNS too, for the Services that it is given.
func startKubelet(s *scenario, named ...*corev1.Service) *kubelet {
	k := &kubelet{s: s, pods: map[types.UID]*podProcess{}}
	if len(named) > 0 {
		var hosts strings.Builder
		for _, service := range named {
			fmt.Fprintf(&hosts, "%s %s.%s.svc\n", service.Spec.ClusterIP, service.Name, service.Namespace)
		}
		k.hosts = filepath.Join(s.folder(files{"hosts": hosts.String()}), "hosts")
	}
	k.running.Go(func() { wait.UntilWithContext(s.ctx, k.sync, 150*time.Millisecond) })
	k.running.Go(func() { k.proxy(s.ctx) })
	s.Cleanup(func() {
		k.running.Wait()
		for _, p := range k.pods {
			if s.Failed() {
				log := p.Log()
				s.Logf("the log of %s ends:\n%s", p.pod.Name, log[max(0, len(log)-2500):])
			}
			p.Kill()
		}
	})
	return k
}

func (k *kubelet) sync(ctx context.Context) {
	var list corev1.PodList
	if k.s.cluster.Client.List(ctx, &list, client.InNamespace(k.s.namespace)) != nil {
		return
	}
	live := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, pod := range live {
		var err error
		if p := k.pods[pod.UID]; p != nil {
			err = k.report(ctx, p, &pod)
		} else if pod.Status.PodIP != "" {
			err = k.start(ctx, pod)
		}
		if client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
			k.s.Errorf("pod %s: %v", pod.Name, err)
		}
	}
	for uid, p := range k.pods {
		if !p.deleted && !slices.ContainsFunc(live, func(pod corev1.Pod) bool { return pod.UID == uid }) {
			p.deleted, p.ready = true, false
			const component = "app.kubernetes.io/component"
			replaced := slices.ContainsFunc(live, func(pod corev1.Pod) bool { return pod.Labels[component] == p.pod.Labels[component] })
			k.running.Go(func() { p.terminate(ctx, replaced) })
		}
	}
}

// terminate waits out the preStop pause of a pod that is replaced, since the API server may still call it.
// Any other stops at once: the lab's node does not keep a pod until its process has gone, which an uninstall relies on.
func (p *podProcess) terminate(ctx context.Context, replaced bool) {
	if hooks := p.pod.Spec.Containers[0].Lifecycle; replaced && hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep != nil {
		select {
		case <-time.After(time.Duration(hooks.PreStop.Sleep.Seconds) * time.Second):
		case <-ctx.Done():
		}
	}
	p.Stop()
}

func (k *kubelet) start(ctx context.Context, pod corev1.Pod) error {
	kubeconfig, err := k.s.cluster.ServiceAccount(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	if err != nil {
		return err
	}
	container, dir := pod.Spec.Containers[0], k.s.TempDir()
	command := lab.Command{Name: pod.Name, Path: k.s.cluster.Binary, Args: slices.Clone(container.Args), Env: []string{"KUBECONFIG=" + kubeconfig, "TMPDIR=" + dir}}
	for _, env := range container.Env {
		if from := env.ValueFrom; from != nil && from.FieldRef.FieldPath == "status.podIP" {
			for i, arg := range command.Args {
				command.Args[i] = strings.ReplaceAll(arg, "$("+env.Name+")", pod.Status.PodIP)
			}
		}
	}
	p := &podProcess{pod: pod}
	if pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
		p.exitFile = filepath.Join(dir, "exit")
		command.Path, command.Args = "/bin/sh", append([]string{"-c", `"$@"; echo $? > "$0"`, p.exitFile, k.s.cluster.Binary}, command.Args...)
	}
	if k.hosts != "" {
		// Only this process sees the mount.
		mounted := []string{"unshare", "--map-root-user", "--mount", "/bin/sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, k.hosts, command.Path}
		command.Path, command.Args = "/usr/bin/env", append(mounted, command.Args...)
	}
	if p.Process, err = k.s.cluster.Run(command); err == nil {
		k.pods[pod.UID] = p
	}
	return err
}

func (k *kubelet) report(ctx context.Context, p *podProcess, pod *corev1.Pod) error {
	phase, ready := corev1.PodRunning, corev1.ConditionFalse
	select {
	case <-p.Done():
		phase = corev1.PodFailed
		if code, _ := os.ReadFile(p.exitFile); string(code) == "0\n" {
			phase = corev1.PodSucceeded
		}
		if p.exitFile == "" && !p.crashed {
			p.crashed = true
			return errors.New("its process has ended")
		}
	default:
		if container := pod.Spec.Containers[0]; p.passes(container.ReadinessProbe) && p.passes(container.LivenessProbe) {
			ready = corev1.ConditionTrue
		}
	}
	if phase == pod.Status.Phase && p.ready == (ready == corev1.ConditionTrue) {
		return nil
	}
	p.ready = ready == corev1.ConditionTrue
	status := fmt.Appendf(nil, `{"status": {"phase": %q, "containerStatuses": null, "conditions": [{"type": "Ready", "status": %q}]}}`, phase, ready)
	return k.s.cluster.Client.Status().Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, status))
}

// passes does not ask a pod that is ready again, to save CPU time.
func (p *podProcess) passes(probe *corev1.Probe) bool {
	if probe == nil || p.ready {
		return true
	}
	_, err := rig.Get("http://" + p.address(probe.HTTPGet.Port.StrVal) + probe.HTTPGet.Path)
	return err == nil
}

func (p *podProcess) address(portName string) string {
	ports := p.pod.Spec.Containers[0].Ports
	i := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return port.Name == portName })
	return fmt.Sprintf("%s:%d", p.pod.Status.PodIP, ports[i].ContainerPort)
}

// component returns the processes that were ever started for one of the chart's workloads, oldest first.
func (k *kubelet) component(name string) (all []*podProcess) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.pods {
		if p.pod.Labels["app.kubernetes.io/component"] == name {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b *podProcess) int { return a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time) })
	return all
}

// proxy waits for the chart's webhook Service, and then serves its cluster IP.
func (k *kubelet) proxy(ctx context.Context) {
	var service corev1.Service
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return k.s.cluster.Client.Get(ctx, client.ObjectKey{Namespace: k.s.namespace, Name: "perch-webhook"}, &service) == nil, nil
	}) != nil {
		return
	}
	if err := rig.ProxyService(ctx, &service, func() []string { return k.nextEndpoint(&service) }); err != nil {
		k.s.Error(err)
	}
}

// nextEndpoint takes the ready pods in turn.
func (k *kubelet) nextEndpoint(service *corev1.Service) []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	var next *podProcess
	for _, p := range k.pods {
		if p.ready && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(p.pod.Labels)) && (next == nil || p.calls < next.calls) {
			next = p
		}
	}
	if next == nil {
		return nil
	}
	next.calls++
	return []string{next.address(service.Spec.Ports[0].TargetPort.StrVal)}
}

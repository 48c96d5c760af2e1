package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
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
// webhooks' Service. It has no containers, so it enforces no security context, mounts nothing and skips preStop.
type kubelet struct {
	t       *testing.T
	running sync.WaitGroup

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

func startKubelet(t *testing.T) *kubelet {
	k := &kubelet{t: t, pods: map[types.UID]*podProcess{}}
	k.running.Go(func() { wait.UntilWithContext(t.Context(), k.sync, 150*time.Millisecond) })
	k.running.Go(func() { k.proxy(t.Context()) })
	t.Cleanup(func() {
		k.running.Wait()
		for _, p := range k.pods {
			if t.Failed() {
				log := p.log()
				t.Logf("the log of %s ends:\n%s", p.pod.Name, log[max(0, len(log)-2500):])
			}
			p.Kill()
		}
	})
	return k
}

func (k *kubelet) sync(ctx context.Context) {
	var list corev1.PodList
	if cluster.Client.List(ctx, &list, client.InNamespace(namespace)) != nil {
		return
	}
	live := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, pod := range live {
		var err error
		if p := k.pods[pod.UID]; p != nil {
			err = p.report(ctx, &pod)
		} else if pod.Status.PodIP != "" {
			err = k.start(ctx, pod)
		}
		if client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
			k.t.Errorf("pod %s: %v", pod.Name, err)
		}
	}
	for uid, p := range k.pods {
		if !p.deleted && !slices.ContainsFunc(live, func(pod corev1.Pod) bool { return pod.UID == uid }) {
			p.deleted, p.ready = true, false
			k.running.Go(p.Stop)
		}
	}
}

func (k *kubelet) start(ctx context.Context, pod corev1.Pod) error {
	kubeconfig, err := rig.ServiceAccount(ctx, cluster, pod.Namespace, pod.Spec.ServiceAccountName)
	if err != nil {
		return err
	}
	container, dir := pod.Spec.Containers[0], k.t.TempDir()
	command := lab.Command{Name: pod.Name, Path: binary, Args: slices.Clone(container.Args), Env: []string{"KUBECONFIG=" + kubeconfig, "TMPDIR=" + dir}}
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
		command.Path, command.Args = "/bin/sh", append([]string{"-c", `"$@"; echo $? > "$0"`, p.exitFile, binary}, command.Args...)
	}
	if p.Process, err = cluster.Run(command); err == nil {
		k.pods[pod.UID] = p
	}
	return err
}

func (p *podProcess) report(ctx context.Context, pod *corev1.Pod) error {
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
	return cluster.Client.Status().Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, status))
}

// passes does not ask a pod that is ready again, which spares the cores.
func (p *podProcess) passes(probe *corev1.Probe) bool {
	if probe == nil || p.ready {
		return true
	}
	response, err := (&http.Client{Timeout: time.Second}).Get("http://" + p.address(probe.HTTPGet.Port.StrVal) + probe.HTTPGet.Path)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (p *podProcess) address(portName string) string {
	ports := p.pod.Spec.Containers[0].Ports
	i := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return port.Name == portName })
	return fmt.Sprintf("%s:%d", p.pod.Status.PodIP, ports[i].ContainerPort)
}

func (p *podProcess) log() string {
	log, _ := os.ReadFile(p.LogPath)
	return string(log)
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

// proxy listens on the Service's cluster IP, which in the lab is a loopback address.
func (k *kubelet) proxy(ctx context.Context) {
	var service corev1.Service
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return cluster.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "perch-webhook"}, &service) == nil, nil
	}) != nil {
		return
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), uint16(service.Spec.Ports[0].Port)).String())
	if err != nil {
		k.t.Error(err)
		return
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go forward(conn, k.endpoint(&service))
	}
}

// endpoint takes the ready pods in turn.
func (k *kubelet) endpoint(service *corev1.Service) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	var next *podProcess
	for _, p := range k.pods {
		if p.ready && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(p.pod.Labels)) && (next == nil || p.calls < next.calls) {
			next = p
		}
	}
	if next == nil {
		return ""
	}
	next.calls++
	return next.address(service.Spec.Ports[0].TargetPort.StrVal)
}

func forward(from net.Conn, address string) {
	defer from.Close()
	if address == "" {
		return
	}
	to, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}()
	_, _ = io.Copy(from, to)
}

package detect

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/metrics/source"
)

// A Store is a server with Prometheus's query API.
type Store struct {
	server
	// address is its URL within the cluster. pod and port lead to it from outside, and are empty if it is not in the cluster.
	address string
	pod     types.NamespacedName
	port    int32
	// presets are those that have series in it, best first. problem says why it has not answered, or must not be used.
	presets []string
	problem error
}

// Finding says what asking it has shown. It leaves out the address's parameters, which may contain a key.
func (s Store) Finding() string {
	address, _, _ := strings.Cut(s.address, "?")
	switch {
	case s.problem != nil:
		return fmt.Sprintf("Could not ask %s at %s for its series: %v", s.kind, address, s.problem)
	case len(s.presets) == 0:
		return fmt.Sprintf("Found %s at %s, with no series that a preset reads", s.kind, address)
	}
	return fmt.Sprintf("Found %s at %s, with series for %s", s.kind, address, strings.Join(s.presets, " and "))
}

// A server is what a container runs.
type server struct {
	kind string
	// usualPort is its default. prefix comes before /api/v1.
	usualPort int32
	prefix    string
}

const (
	prometheus = "Prometheus"
	victoria   = "VictoriaMetrics"
	thanos     = "Thanos"
)

// serverIn goes by the image, since every chart has its own names and labels, and gives the same ones to exporters and sidecars.
func serverIn(c corev1.Container) (server, bool) {
	image, _, _ := strings.Cut(path.Base(c.Image), "@")
	image, _, _ = strings.Cut(image, ":")
	args := slices.Concat(c.Command, c.Args)
	switch {
	case strings.HasSuffix(image, "victoria-metrics"):
		return server{victoria, 8428, flagValue(args, "http.pathPrefix")}, true
	case strings.HasSuffix(image, "vmselect"):
		return server{victoria, 8481, path.Join(flagValue(args, "http.pathPrefix"), "select/0/prometheus")}, true
	case strings.HasSuffix(image, "thanos"):
		return server{thanos, 10902, flagValue(args, "web.route-prefix")}, slices.Contains(args, "query")
	case image == "prometheus", strings.HasSuffix(image, "prometheus-prometheus"), c.Name == "prometheus", c.Name == "prometheus-server":
		prefix := flagValue(args, "web.route-prefix")
		if external, err := url.Parse(flagValue(args, "web.external-url")); prefix == "" && err == nil {
			prefix = external.Path
		}
		agent := slices.Contains(args, "--agent") || slices.Contains(strings.Split(flagValue(args, "enable-feature"), ","), "agent")
		return server{prometheus, 9090, prefix}, !agent
	}
	return server{}, false
}

// flagValue reads a flag with one dash or two, whose value follows = or is the next argument.
func flagValue(args []string, name string) string {
	for i, arg := range args {
		switch key, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "="); {
		case key != name:
		case joined:
			return value
		case i+1 < len(args):
			return args[i+1]
		}
	}
	return ""
}

var storeWords = regexp.MustCompile(`(?i)prom|thanos|victoria|vmsingle|vmselect`)

// mayBeStore says whether a Service's pods are worth listing.
func mayBeStore(s corev1.Service) bool {
	return len(s.Spec.Selector) > 0 && (storeWords.MatchString(fmt.Sprint(s.Name, s.Labels, s.Spec.Selector)) ||
		slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 9090 }))
}

// backed is a Service with its pods.
type backed struct {
	corev1.Service
	pods []corev1.Pod
}

// storesOf returns one store for each set of pods. Charts give those several Services, of which the one with a cluster IP is meant for clients.
func storesOf(services []backed) (stores []Store) {
	headless := func(b backed) bool { return b.Spec.ClusterIP == corev1.ClusterIPNone }
	taken := map[types.NamespacedName]bool{}
	for _, b := range slices.Concat(filter(services, func(b backed) bool { return !headless(b) }), filter(services, headless)) {
		store, found := b.store()
		if !found || slices.ContainsFunc(b.pods, func(pod corev1.Pod) bool { return taken[nameOf(pod)] }) {
			continue
		}
		for _, pod := range b.pods {
			taken[nameOf(pod)] = true
		}
		stores = append(stores, store)
	}
	return stores
}

func (b backed) store() (Store, bool) {
	if len(b.pods) == 0 {
		return Store{}, false
	}
	pod := b.pod()
	for _, container := range pod.Spec.Containers {
		its, isServer := serverIn(container)
		port, found := b.webPort(pod, container, its.usualPort)
		if !isServer || !found {
			continue
		}
		store := b.through(port)
		if b.Spec.ClusterIP == corev1.ClusterIPNone {
			port.Port = store.port // Its name resolves to the pods themselves.
		}
		store.server = its
		store.address = fmt.Sprintf("http://%s.%s.svc:%d%s", b.Name, b.Namespace, port.Port, strings.TrimSuffix(path.Join("/", its.prefix), "/"))
		const shard = "operator.prometheus.io/shard"
		if slices.ContainsFunc(b.pods, func(other corev1.Pod) bool { return other.Labels[shard] != pod.Labels[shard] }) {
			store.problem = errors.New("it has several shards, and each has only a part of them")
		}
		return store, true
	}
	return Store{}, false
}

// webPort picks the Service's port for queries, among those for sidecars, gRPC and other protocols.
func (b backed) webPort(pod corev1.Pod, c corev1.Container, usual int32) (corev1.ServicePort, bool) {
	for _, port := range b.Spec.Ports {
		target := targetOf(port, pod)
		if target == usual || slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool {
			return p.ContainerPort == target && slices.Contains([]string{"", "web", "http", "http-web"}, p.Name)
		}) {
			return port, true
		}
	}
	return corev1.ServicePort{}, false
}

// through returns the store behind one port of the Service, with no address yet.
func (b backed) through(port corev1.ServicePort) Store {
	pod := b.pod()
	store := Store{server: server{kind: prometheus}, pod: nameOf(pod), port: targetOf(port, pod)}
	if !isReady(pod) {
		store.problem = errors.New("none of its pods is ready")
	}
	return store
}

// pod returns a ready one, if there is any.
func (b backed) pod() corev1.Pod {
	if len(b.pods) == 0 {
		return corev1.Pod{}
	}
	return b.pods[max(0, slices.IndexFunc(b.pods, isReady))]
}

func targetOf(port corev1.ServicePort, pod corev1.Pod) int32 {
	return source.PortOf(&pod, cmp.Or(port.TargetPort, intstr.FromInt32(port.Port)))
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func nameOf(pod corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

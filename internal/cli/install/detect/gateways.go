package detect

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/metrics/source"
)

// A product is an implementation of Gateway API whose metrics a preset reads.
type product struct {
	name, preset string
	// domain begins the controller names of its GatewayClasses.
	domain string
	// pods selects its proxies, and port and path lead to their page of metrics.
	pods       metav1.LabelSelector
	port, path string
	// needs is a setting without which the preset finds nothing.
	needs string
}

var products = []product{
	{name: "Traefik", preset: "traefik", domain: "traefik.io/", port: "metrics",
		pods: metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": "traefik"}}},
	{name: "Istio", preset: "istio", domain: "istio.io/", port: "http-envoy-prom", path: "/stats/prometheus",
		pods: withLabel("gateway.networking.k8s.io/gateway-name")},
	{name: "Envoy Gateway", preset: "envoy-gateway", domain: "gateway.envoyproxy.io/", port: "metrics", path: "/stats/prometheus",
		pods: withLabel("gateway.envoyproxy.io/owning-gateway-name"), needs: "mergeBackends in its EnvoyProxy"},
}

func withLabel(key string) metav1.LabelSelector {
	return metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: metav1.LabelSelectorOpExists}}}
}

// A Gateway is one implementation of Gateway API in the cluster. If no preset reads it, its product has only a name: that of its controller.
type Gateway struct {
	product
	classes []string
	// targets are its pods that serve metrics.
	targets []config.MetricTarget
}

func (g Gateway) String() string {
	text := fmt.Sprintf("%s, of GatewayClass %s", g.name, strings.Join(g.classes, " and "))
	if g.preset == "" {
		text += ". No preset reads its metrics"
	}
	return text
}

// gatewaysOf groups the classes by product. It leaves out those that no Gateway has, unless that is all of them.
func gatewaysOf(classes []gatewayv1.GatewayClass, gateways []gatewayv1.Gateway) (all []Gateway) {
	used := filter(classes, func(class gatewayv1.GatewayClass) bool {
		return slices.ContainsFunc(gateways, func(g gatewayv1.Gateway) bool { return string(g.Spec.GatewayClassName) == class.Name })
	})
	if len(used) == 0 {
		used = classes
	}
	for _, class := range used {
		its := product{name: string(class.Spec.ControllerName)}
		if i := slices.IndexFunc(products, func(p product) bool { return strings.HasPrefix(its.name, p.domain) }); i >= 0 {
			its = products[i]
		}
		i := slices.IndexFunc(all, func(g Gateway) bool { return g.name == its.name })
		if i < 0 {
			i, all = len(all), append(all, Gateway{product: its})
		}
		all[i].classes = append(all[i].classes, class.Name)
	}
	return all
}

// targetsAmong has an entry for each namespace in which one of the product's pods has the port.
func (p product) targetsAmong(pods []corev1.Pod) (targets []config.MetricTarget) {
	port, namespaces := intstr.FromString(p.port), sets.New[string]()
	for _, pod := range pods {
		if source.PortOf(&pod, port) != 0 {
			namespaces.Insert(pod.Namespace)
		}
	}
	for _, namespace := range sets.List(namespaces) {
		targets = append(targets, p.target(namespace))
	}
	return targets
}

// ListsGateway reports whether a source's targets are the ones that Choose gives to its preset, and so are of no use to another.
func ListsGateway(spec config.MetricSourceSpec) bool {
	i := slices.IndexFunc(products, func(p product) bool { return p.preset == spec.Preset })
	return i >= 0 && !slices.ContainsFunc(spec.Targets, func(t config.MetricTarget) bool { return !reflect.DeepEqual(t, products[i].target(t.Namespace)) })
}

func (p product) target(namespace string) config.MetricTarget {
	return config.MetricTarget{Namespace: namespace, Selector: &p.pods, Port: new(intstr.FromString(p.port)), Path: p.path}
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

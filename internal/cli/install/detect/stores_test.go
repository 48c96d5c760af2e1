package detect

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestStoresOf(t *testing.T) {
	pod := func(name, containers string) corev1.Pod {
		return parse[corev1.Pod](t, `{metadata: {namespace: m, name: `+name+`}, spec: {containers: [`+containers+`]}, status: {conditions: [{type: Ready, status: "True"}]}}`)
	}
	service := func(name, spec string, pods ...corev1.Pod) backed {
		return backed{parse[corev1.Service](t, `{metadata: {namespace: m, name: `+name+`}, spec: {selector: {app: x}, `+spec+`}}`), pods}
	}
	only := func(name, port, container string) []backed {
		return []backed{service(name, "ports: ["+port+"]", pod("p", container))}
	}
	const operated = `{name: config-reloader, image: "quay.io/prometheus-operator/prometheus-config-reloader:v1", ports: [{name: reloader-web, containerPort: 8080}]},
  {name: thanos-sidecar, image: "quay.io/thanos/thanos:v1", args: [sidecar], ports: [{name: http, containerPort: 10902}]},
  {name: prometheus, image: "quay.io/prometheus/prometheus:v3", args: ["--web.external-url=http://example.com/ui", --web.route-prefix=/], ports: [{name: http-web, containerPort: 9090}]}`
	first, second, starting, shard := pod("p0", operated), pod("p1", operated), pod("p2", operated), pod("p3", operated)
	starting.Status.Conditions, shard.Labels = nil, map[string]string{"operator.prometheus.io/shard": "1"}
	const headless = "clusterIP: None, ports: [{port: 9090, targetPort: http-web}]"
	for name, c := range map[string]struct {
		services []backed
		want     string
	}{
		"kube-prometheus-stack": {[]backed{
			service("prometheus-operated", headless, first, second),
			service("stack-thanos", "ports: [{port: 10902, targetPort: http}]", first, second),
			service("stack-prometheus", "ports: [{port: 8080, targetPort: reloader-web}, {port: 9090, targetPort: 9090}]", starting, first, second),
			service("stack-prometheus-operator", "ports: [{port: 443}]", pod("o", `{name: stack, image: quay.io/prometheus-operator/prometheus-operator}`)),
			service("prometheus-node-exporter", "ports: [{port: 9100}]", pod("n", `{name: n, image: quay.io/prometheus/node-exporter, ports: [{name: http, containerPort: 9100}]}`)),
		}, "Prometheus http://stack-prometheus.m.svc:9090 p0:9090"},
		"the Operator alone": {[]backed{service("prometheus-operated", headless, first)}, "Prometheus http://prometheus-operated.m.svc:9090 p0:9090"},
		"shards":             {[]backed{service("prometheus-operated", headless, first, shard)}, "Prometheus http://prometheus-operated.m.svc:9090 p0:9090 !"},
		"no ready pod":       {[]backed{service("prometheus-operated", headless, starting)}, "Prometheus http://prometheus-operated.m.svc:9090 p2:9090 !"},
		"no pod":             {[]backed{service("prometheus", headless)}, ""},
		"the community chart": {only("prometheus-server", "{port: 80, targetPort: 9090}", `{name: prometheus-server, image: "mirror:5000/x@sha256:1"}`),
			"Prometheus http://prometheus-server.m.svc:80 p:9090"},
		"an external URL": {only("metrics", "{port: 9090}", `{name: p, image: "prom/prometheus:v2", args: [--web.external-url, "https://example.com/prom/"]}`),
			"Prometheus http://metrics.m.svc:9090/prom p:9090"},
		"an agent": {only("prometheus", "{port: 9090}", `{name: prometheus, image: prom/prometheus, args: ["--enable-feature=exemplar-storage,agent"]}`), ""},
		"VictoriaMetrics": {only("vmsingle-main", "{port: 2003}, {port: 8429}",
			`{name: v, image: "victoriametrics/victoria-metrics:v1", ports: [{name: graphite-tcp, containerPort: 2003}, {name: http, containerPort: 8429}]}`),
			"VictoriaMetrics http://vmsingle-main.m.svc:8429 p:8429"},
		"a headless Service has its pods' port": {[]backed{service("vmselect", "clusterIP: None, ports: [{port: 80, targetPort: 8481}]", pod("p", `{name: v, image: victoriametrics/vmselect}`))},
			"VictoriaMetrics http://vmselect.m.svc:8481/select/0/prometheus p:8481"},
		"Thanos": {only("thanos-query", "{port: 10901, targetPort: grpc}, {port: 9090, targetPort: http}",
			`{name: q, image: bitnami/thanos, args: [query], ports: [{name: grpc, containerPort: 10901}, {name: http, containerPort: 10902}]}`),
			"Thanos http://thanos-query.m.svc:9090 p:10902"},
		"another app on that port": {only("shop", "{port: 9090}", `{name: shop, image: shop}`), ""},
	} {
		var got []string
		for _, s := range storesOf(filter(c.services, func(b backed) bool { return mayBeStore(b.Service) })) {
			if got = append(got, fmt.Sprintf("%s %s %s:%d", s.kind, s.address, s.pod.Name, s.port)); s.problem != nil {
				got = append(got, "!")
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestServiceIn(t *testing.T) {
	for address, want := range map[string]string{
		"http://prom.mon:9090":                     "mon/prom 9090 false",
		"http://prom.mon.svc/prefix":               "mon/prom 80 true",
		"https://prom.mon.svc.cluster.local":       "mon/prom 443 true",
		"https://prometheus.example.com/api?key=1": "/  false",
		"http://10.0.0.1:9090":                     "/  false",
	} {
		key, port, internal := serviceIn(address)
		if got := fmt.Sprintf("%s/%s %s %t", key.Namespace, key.Name, port, internal); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}

func TestGatewaysOf(t *testing.T) {
	classes := parse[[]gatewayv1.GatewayClass](t, `
- {metadata: {name: istio}, spec: {controllerName: istio.io/gateway-controller}}
- {metadata: {name: waypoint}, spec: {controllerName: istio.io/mesh-controller}}
- {metadata: {name: eg}, spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}}
- {metadata: {name: gke}, spec: {controllerName: networking.gke.io/gateway}}`)
	for gateways, want := range map[string][]string{
		"[]":                               {"Istio, of GatewayClass istio and waypoint", "Envoy Gateway, of GatewayClass eg", "networking.gke.io/gateway, of GatewayClass gke. No preset reads its metrics"},
		"[{spec: {gatewayClassName: eg}}]": {"Envoy Gateway, of GatewayClass eg"},
	} {
		var got []string
		for _, g := range gatewaysOf(classes, parse[[]gatewayv1.Gateway](t, gateways)) {
			got = append(got, g.String())
		}
		if !slices.Equal(got, want) {
			t.Errorf("with the Gateways %s: got %q, want %q", gateways, got, want)
		}
	}
}

package metrics

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/promtest"
)

// presetCase is one form in which a proxy or library writes its metrics. In labels, NS, SVC and POD stand for a version's names.
type presetCase struct {
	preset, counter, histogram, bound string
	labels                            string
	// The labels of a good request, a failed one, an unanswered one, and one that must not be counted.
	ok, failed, unanswered, other string
}

const (
	traefikCounter   = "traefik_service_requests_total"
	traefikHistogram = "traefik_service_request_duration_seconds"
)

var presetCases = []presetCase{
	{"traefik", traefikCounter, traefikHistogram, "0.1", "service=NS-SVC-http-80@kubernetesgateway",
		"code=404", "code=500", "code=502", "service=NS-SVC-v2-http-80@kubernetesgateway"},
	{"traefik", traefikCounter, traefikHistogram, "0.1", "service=traefik exported_service=NS-SVC-http-80@kubernetesgateway",
		"code=200", "code=500", "code=504", "exported_service=NS-SVC-http-8080@kubernetesgateway"},
	{"traefik", traefikCounter, traefikHistogram, "0.1", "service=httproute-NS-shop-gw-infra-main-ep-web-0-1c0cf64bde37d9d0df06-svc-NS-SVC-1@kubernetesgateway",
		"code=200", "code=500", "code=503", "service=httproute-NS-shop-gw-infra-main-ep-web-0-1c0cf64bde37d9d0df06-svc-NS-SVC-v2-1@kubernetesgateway"},
	{"traefik", traefikCounter, traefikHistogram, "0.1", "service=NS-SVC-80@kubernetesgateway protocol=grpc",
		"code=5", "code=13", "code=14", "service=x-NS-SVC-80@kubernetesgateway"},
	{"istio", "istio_requests_total", "istio_request_duration_milliseconds", "100", "reporter=source destination_service_namespace=NS destination_service_name=SVC",
		"response_code=200", "response_code=500", "response_code=503", "reporter=destination"},
	{"traefik", traefikCounter, traefikHistogram, "0.1", "service=httproute-NS-shop-gw-infra-main-ep-web-0-1c0cf64bde37d9d0df06-requestmirror-0-svc-NS-SVC-0@kubernetesgateway",
		"code=200", "code=500", "code=503", "service=httproute-NS-shop-gw-infra-main-ep-web-0-1c0cf64bde37d9d0df06-requestmirror-1-svc-NS-SVC-v2-0@kubernetesgateway"},
	{"istio", "istio_requests_total", "istio_request_duration_milliseconds", "100", "reporter=waypoint destination_service_namespace=NS destination_service_name=SVC",
		"response_code=200", "response_code=500", "response_code=503", "reporter=destination"},
	{"istio", "istio_requests_total", "istio_request_duration_milliseconds", "100.0", "reporter=source destination_service_namespace=NS destination_service_name=SVC response_code=200",
		"grpc_response_status=0", "grpc_response_status=2", "grpc_response_status=14", "destination_service_namespace=other"},
	{"linkerd", "response_total", "response_latency_ms", "100", "direction=inbound namespace=NS pod=POD",
		"classification=success", "classification=failure", "classification=failure status_code=502", "target_port=4191"},
	{"envoy-gateway", "envoy_cluster_upstream_rq", "envoy_cluster_upstream_rq_time", "100", "envoy_cluster_name=service/NS/SVC/80/http",
		"envoy_response_code=200", "envoy_response_code=500", "envoy_response_code=503", "envoy_cluster_name=service/NS/SVC/8080"},
	{"opentelemetry", "", "http_server_request_duration_seconds", "0.1", "namespace=NS pod=POD k8s_namespace_name=NS k8s_pod_name=POD",
		"http_response_status_code=404 error_type=404", "error_type=panic", "http_response_status_code=503", "http_route=/healthz"},
	{"opentelemetry", "", "http_server_request_duration_seconds", "0.1", "k8s_namespace_name=NS k8s_pod_name=POD",
		"http_response_status_code=200", "http_response_status_code=500", "http_response_status_code=503", "k8s_pod_name=POD-x"},
	{"opentelemetry", "", "http_server_request_duration_seconds", "0.1", "namespace=telemetry pod=collector-0 k8s_namespace_name=NS k8s_pod_name=POD",
		"http_response_status_code=200", "http_response_status_code=500", "http_response_status_code=503", "k8s_pod_name=POD-x"},
	{"opentelemetry", "", "http_server_request_duration_seconds", "0.1", "namespace=NS pod=POD k8s_pod_name=POD",
		"http_response_status_code=200", "http_response_status_code=500", "http_response_status_code=503", "pod=POD-x"},
	{"opentelemetry", "", "rpc_server_duration_milliseconds", "100", "namespace=NS pod=POD",
		"rpc_grpc_status_code=0", "rpc_grpc_status_code=13", "rpc_grpc_status_code=14", "rpc_service=grpc.health.v1.Health"},
	{"opentelemetry", "", "rpc_server_duration_milliseconds", "100", "k8s_namespace_name=NS k8s_pod_name=POD",
		"rpc_grpc_status_code=0", "rpc_grpc_status_code=4", "rpc_grpc_status_code=14", "k8s_namespace_name=other"},
	{"client-golang", "http_requests_total", "http_request_duration_seconds", "0.1", "namespace=NS pod=POD",
		"code=200", "code=500", "code=502", "handler=/metrics"},
	{"client-golang", "grpc_server_handled_total", "grpc_server_handling_seconds", "0.1", "namespace=NS pod=POD",
		"grpc_code=NotFound", "grpc_code=Internal", "grpc_code=Unavailable", "grpc_service=grpc.health.v1.Health"},
}

func (c presetCase) samples(names *strings.Replacer, times float64) (samples []promtest.Sample) {
	for kind, n := range map[string]float64{c.ok: 90, c.failed: 6, c.unanswered: 4, c.other: 1000} {
		labels := promtest.Labels{"instance": "a"}
		for _, pair := range strings.Fields(names.Replace(c.labels + " " + kind)) {
			labels = labels.With(strings.SplitN(pair, "=", 2)...)
		}
		if c.counter != "" {
			samples = append(samples, promtest.Sample{Name: c.counter, Labels: labels, Value: n * times})
		}
		samples = append(samples,
			promtest.Sample{Name: c.histogram + "_bucket", Labels: labels.With("le", c.bound), Value: n * times / 2},
			promtest.Sample{Name: c.histogram + "_bucket", Labels: labels.With("le", "+Inf"), Value: n * times})
	}
	return samples
}

func TestPresetsOnPrometheus(t *testing.T) {
	prometheus := promtest.Start(t)
	tried := map[string]bool{}
	for _, c := range presetCases {
		t.Run(c.preset, func(t *testing.T) {
			b := newBench(t, prometheus, c.preset)
			if found, err := b.client.Probe(t.Context(), b.source, b.now); !tried[c.preset] && (found || err != nil) {
				t.Errorf("before any series, the probe gave %v, %v", found, err)
			}
			tried[c.preset] = true
			for i := 1.0; i <= 3; i++ {
				b.write(15*time.Second, c.samples(strings.NewReplacer("NS", b.namespace, "SVC", "shop", "POD", "shop-old-aaaaa"), 3*i)...)
				b.write(0, c.samples(strings.NewReplacer("NS", b.namespace, "SVC", "shop-candidate", "POD", "shop-new-bbbbb"), i)...)
				if i == 2 {
					b.open(b.now)
				}
			}
			b.read()
			got, stable := b.totals()
			if got.Requests != 100 || got.Errors != 10 || got.Unavailable != 4 || got.Latency.Total != 100 || got.Latency.Quantile(0.5) != 0.1 || stable.Requests != 300 {
				t.Errorf("candidate has %+v, and stable %+v", got, stable)
			}
			checkSurvey(t, b, c.preset, len(tried))
		})
	}
}

// checkSurvey checks what a rehearsal would find, once that many presets have series.
func checkSurvey(t *testing.T, b *bench, preset string, written int) {
	t.Helper()
	if found, err := b.client.Presets(t.Context(), b.now); !slices.Contains(found, preset) || len(found) != written || err != nil {
		t.Errorf("the presets with series are %v, %v", found, err)
	}
	running := Version{Namespace: b.namespace, Services: []string{"shop"}, Ports: []int32{80}, ReplicaSet: "shop-old"}
	sight, err := b.client.Look(t.Context(), b.source, running, b.now)
	if sight.Requests != 600 || sight.PerSecond != 20 || !sight.ErrorsVisible || sight.Latency.Total != 600 || err != nil {
		t.Errorf("a look finds %+v, %v", sight, err)
	}
}

func TestEachPresetIsValidTestedAndOffered(t *testing.T) {
	all, err := presets()
	if err != nil {
		t.Fatal(err)
	}
	crd, err := os.ReadFile("../deploy/chart/crds/perch.delivery_metricsources.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		source := config.MetricSource{Spec: config.MetricSourceSpec{Address: "http://prometheus", Selectors: all[name]}}
		tested := slices.ContainsFunc(presetCases, func(c presetCase) bool { return c.preset == name })
		if errs := source.Validate(); len(errs) > 0 || !tested || !slices.Contains(PresetNames, name) || !strings.Contains(string(crd), "- "+name+"\n") {
			t.Errorf("preset %s must be valid as selectors (%v), have a case here, and be in PresetNames and the CRD", name, errs)
		}
	}
}

func TestAPodThatRestartsBehindACollectorResetsOnlyItsOwnCounters(t *testing.T) {
	b := newBench(t, promtest.Start(t), "opentelemetry")
	for i, counts := range [][2]float64{{400, 10}, {500, 20}, {7, 30}} {
		labels := promtest.Labels{"instance": "collector:8889", "pod": "collector-0", "k8s_namespace_name": b.namespace, "le": "+Inf"}
		const name = "http_server_request_duration_seconds_bucket"
		b.write(15*time.Second,
			promtest.Sample{Name: name, Labels: labels.With("k8s_pod_name", "shop-new-bbbbb"), Value: counts[0]},
			promtest.Sample{Name: name, Labels: labels.With("k8s_pod_name", "shop-new-ccccc"), Value: counts[1]})
		if i == 1 {
			b.open(b.now)
		}
	}
	b.read()
	b.expectOutcomes(17, 0, 0, 0)
}

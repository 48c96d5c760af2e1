package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"k8s.io/utils/clock"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/promtest"
	"github.com/perch-delivery/perch/metrics"
)

// startStore runs prometheus or victoria-metrics with its default settings. It scrapes the targets, a static_configs list, every second.
func startStore(t *testing.T, program, targets string) (url string) {
	t.Helper()
	dir, address := t.TempDir(), promtest.FreeAddress(t)
	settings, data := filepath.Join(dir, "scrape.yaml"), filepath.Join(dir, "data")
	if err := os.WriteFile(settings, []byte("global: {scrape_interval: 1s}\nscrape_configs: [{job_name: test, static_configs: ["+targets+"]}]\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{"-promscrape.config", settings, "-storageDataPath", data, "-httpListenAddr", address}
	if program == "prometheus" {
		args = []string{"--config.file", settings, "--storage.tsdb.path", data, "--web.listen-address", address}
	}
	promtest.Run(t, program, "http://"+address+"/api/v1/labels", args...)
	return "http://" + address
}

func TestReleasesAreJudgedFromVictoriaMetrics(t *testing.T) {
	slow(t)
	t.Parallel()
	for counted, prometheusOnly := range map[string]bool{"Prometheus": true, "the targets": false} {
		t.Run(counted, func(t *testing.T) {
			s := newScenario(t)
			gateway := strings.TrimSuffix(strings.TrimPrefix(s.cluster.GatewayMetricsURL, "http://"), "/metrics")
			source := s.ownSource(startStore(t, "victoria-metrics", fmt.Sprintf("{targets: [%q]}", gateway)))
			source.Spec.PrometheusOnly = prometheusOnly
			s.apply(source)
			s.start()
			client, err := metrics.NewClient(source.Spec.Address, nil)
			s.must(err)
			s.retry("stable's series", func() error {
				_, err := client.Value(s.ctx, `sum(traefik_service_requests_total{service=~"$namespace-.*"})`, metrics.Version{Namespace: s.namespace}, 0, time.Now())
				return err
			})

			s.setImage("v2")
			s.contains(s.waitPhase(1, config.PhasePromoted).Status.Measurements.Source, counted)
			s.waitStable("v2")
			// The step is shorter than VictoriaMetrics may take to show the new series of errors.
			s.setImage("v3-errors50")
			s.contains(s.waitPhase(2, config.PhaseRolledBack).Status.Message, "failed")
			s.waitRolledBackTo("v2")
		})
	}
}

func TestQueriesMeanTheSameOnVictoriaMetrics(t *testing.T) {
	slow(t)
	t.Parallel()
	client, err := metrics.NewClient(startStore(t, "victoria-metrics", ""), nil)
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now().Truncate(time.Second)
	if at, err := client.Value(t.Context(), "time()", metrics.Version{}, time.Minute, now); err != nil || at != float64(now.Unix()) {
		t.Errorf("asked for %d, it answered for %.0f, %v", now.Unix(), at, err)
	}
	for query, want := range map[string]error{"sum(": metrics.ErrBadQuery, "nothing": metrics.ErrEmpty, "up[1m]": metrics.ErrBadQuery} {
		if _, err := client.Value(t.Context(), query, metrics.Version{}, time.Minute, now); !errors.Is(err, want) {
			t.Errorf("%s gave %v, want %v", query, err, want)
		}
	}
}

// An instrumentedPod runs the app that uses the real libraries.
type instrumentedPod struct{ name, web, rpc string }

func startInstrumented(t *testing.T, name, conventions string) instrumentedPod {
	t.Setenv("OTEL_SEMCONV_STABILITY_OPT_IN", conventions)
	pod := instrumentedPod{name, promtest.FreeAddress(t), promtest.FreeAddress(t)}
	promtest.Run(t, "instrumented", "http://"+pod.web+"/healthz", "-http", pod.web, "-grpc", pod.rpc)
	return pod
}

// call makes five requests: a good one, a client error, two errors, and one that is unavailable. It also sends a probe.
func (p instrumentedPod) call(t *testing.T, overHTTP bool) {
	connection, err := grpc.NewClient(p.rpc, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer connection.Close()
	if _, err := grpc_health_v1.NewHealthClient(connection).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}); err != nil {
		t.Fatal(err)
	}
	for httpCode, rpcCode := range map[int]codes.Code{200: codes.OK, 404: codes.NotFound, 500: codes.Internal, 501: codes.DeadlineExceeded, 503: codes.Unavailable} {
		if !overHTTP {
			err := connection.Invoke(t.Context(), "/shop.Cart/Check", &grpc_health_v1.HealthCheckRequest{Service: strconv.Itoa(int(rpcCode))}, &grpc_health_v1.HealthCheckResponse{})
			equal(t, "the call's status", status.Code(err), rpcCode)
			continue
		}
		response, err := http.Get(fmt.Sprintf("http://%s/cart?status=%d", p.web, httpCode))
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
	}
}

type scrapeReader interface {
	Read(ctx context.Context, until time.Time) ([]analysis.Scrape, error)
}

// Stable gets HTTP requests. The candidate gets gRPC calls, on a pod for each mode of OpenTelemetry's conventions.
func TestThePresetsOnTheRealLibraries(t *testing.T) {
	slow(t)
	pods := []instrumentedPod{
		startInstrumented(t, "shop-old-aaaaa", ""),
		startInstrumented(t, "shop-new-bbbbb", ""), startInstrumented(t, "shop-new-ccccc", "rpc/old"), startInstrumented(t, "shop-new-ddddd", "rpc/dup"),
	}
	readers := readersOf(t, pods)
	for i, pod := range pods {
		pod.call(t, i == 0)
	}
	for name, reader := range readers {
		var got analysis.Scrape
		if err := rig.Retry(t.Context(), name+" to count all requests", 30*time.Second, func() error {
			scrapes, err := reader.Read(t.Context(), time.Now())
			for _, scrape := range scrapes {
				got.Stable, got.Candidate = got.Stable.Add(scrape.Stable), got.Candidate.Add(scrape.Candidate)
			}
			return errors.Join(err, unless(min(got.Stable.Requests, got.Stable.Latency.Total) >= 5 && min(got.Candidate.Requests, got.Candidate.Latency.Total) >= 15, "it has %+v", got))
		}); err != nil {
			t.Error(err)
		}
		for n, c := range map[float64]analysis.Counts{1: got.Stable, 3: got.Candidate} {
			if c.Requests != 5*n || c.Latency.Total != 5*n || c.Errors != 3*n || c.Unavailable != n || c.ClientErrors != n || c.Latency.Quantile(0.5) > 0.1 {
				t.Errorf("%s: for %v pods, got %+v", name, n, c)
			}
		}
	}
}

// readersOf starts each way to count the pods' requests: both presets, from both stores and from the pods' own pages.
func readersOf(t *testing.T, pods []instrumentedPod) map[string]scrapeReader {
	var static []string
	var found metrics.Found
	for _, pod := range pods {
		static = append(static, fmt.Sprintf("{targets: [%q], labels: {namespace: shop, pod: %s}}", pod.web, pod.name))
		found.Targets = append(found.Targets, metrics.Target{URL: "http://" + pod.web + "/metrics", Labels: model.LabelSet{"namespace": "shop", "pod": model.LabelValue(pod.name)}})
	}
	stable, candidate := metrics.Version{Namespace: "shop", ReplicaSet: "shop-old"}, metrics.Version{Namespace: "shop", ReplicaSet: "shop-new"}
	readers, start := map[string]scrapeReader{}, time.Now()
	add := func(name string, reader scrapeReader, err error) {
		if readers[name] = reader; err == nil {
			_, err = reader.Read(t.Context(), time.Now())
		}
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	stores := map[string]*metrics.Client{}
	for _, program := range []string{"prometheus", "victoria-metrics"} {
		stores[program], _ = metrics.NewClient(startStore(t, program, strings.Join(static, ", ")), nil)
	}
	for _, preset := range []string{"opentelemetry", "client-golang"} {
		source := config.MetricSourceSpec{Preset: preset}
		for program, client := range stores {
			reader, err := metrics.NewReader(client, source, stable, candidate, start)
			add(preset+" from "+program, reader, err)
		}
		find := func(context.Context, time.Time) (metrics.Found, error) { return found, nil }
		reader, err := metrics.NewTargetReader(metrics.NewPages(http.DefaultTransport, clock.RealClock{}), find, source, stable, candidate, metrics.Totals{}, start)
		add(preset+" from the pods", reader, err)
	}
	return readers
}

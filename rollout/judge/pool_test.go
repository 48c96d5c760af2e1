package judge

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/promtest"
	"github.com/perch-delivery/perch/rollout/evidence"
)

var run = types.NamespacedName{Namespace: "live", Name: "shop-1"}

func startPool(t *testing.T, address string, c clock.Clock, notify func(types.NamespacedName)) *Pool {
	reader := withSource(t, address)
	pool := NewPool(reader, reader, "perch", c, notify)
	var running sync.WaitGroup
	running.Go(func() { _ = pool.Start(t.Context()) })
	t.Cleanup(running.Wait)
	return pool
}

func TestPoolFailsACandidateAtItsThirdScrape(t *testing.T) {
	var scrapes, bad atomic.Int64
	var released atomic.Bool
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		const series = `traefik_service_requests_total{service="live-%s-http-80@kubernetesgateway",code="%d"} %d` + "\n"
		fmt.Fprintf(w, series, own, 200, 90*scrapes.Add(1))
		if released.Load() {
			fmt.Fprintf(w, series, shopCandidate, 200, 5*bad.Add(1))
			fmt.Fprintf(w, series, shopCandidate, 500, 5*bad.Load())
		}
	}))
	defer exporter.Close()
	prometheus := promtest.Start(t, strings.TrimPrefix(exporter.URL, "http://"))
	promtest.Eventually(t, "the first scrapes", func() bool { return scrapes.Load() > 3 })

	looked := make(chan types.NamespacedName, 1000)
	pool := startPool(t, prometheus.URL, clock.RealClock{}, func(name types.NamespacedName) { looked <- name })
	request := canary("live", time.Now())
	request.Analysis.Compare.Disabled, request.Analysis.Criteria = true, []config.Criterion{{Name: "slo", Expr: "candidate.errorRate < 0.05"}}
	if result := pool.Follow(run, "1", request); result.Verdict != evidence.Pending {
		t.Fatalf("before any look, got %s", result.Verdict)
	}
	// A scrape that is under way has a time from before the step.
	seen := scrapes.Load()
	promtest.Eventually(t, "a scrape within the step", func() bool { return scrapes.Load() > seen+1 })
	released.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var result evidence.Result
	for result.Verdict != evidence.Fail {
		select {
		case name := <-looked:
			result = pool.Follow(name, "1", request)
		case <-ctx.Done():
			t.Fatalf("no verdict; the last result is %+v", result)
		}
	}
	if got := result.Measurements.Candidate; got.Errors < 15 || got.Errors > 20 || result.Check != "slo" {
		t.Errorf("got %s after %d errors, of which each scrape has 5: %s", result.Check, got.Errors, result.Message)
	}
	request.Step++
	if got := pool.Follow(run, "1", request); got.Verdict != evidence.Fail {
		t.Errorf("at the next step, got %s", got.Verdict)
	}
	if got := pool.Follow(run, "2", request); got.Verdict != evidence.Pending {
		t.Errorf("a new run of the same name got %s", got.Verdict)
	}
}

func TestPoolSaysWhyThereAreNoMetrics(t *testing.T) {
	pool := startPool(t, "http://"+promtest.FreeAddress(t), clock.RealClock{}, func(types.NamespacedName) {})
	for source, reason := range map[string]string{"default": "PrometheusUnavailable", "other": "SourceMissing"} {
		request := canary("live", time.Now())
		request.Analysis.Source = source
		var result evidence.Result
		promtest.Eventually(t, "a look", func() bool {
			result = pool.Follow(run, "1", request)
			return result.Verdict != evidence.Pending
		})
		if result.Verdict != evidence.Unavailable || result.Reason != reason || !strings.Contains(result.Message, source) {
			t.Errorf("got %s %s %q, want %s", result.Verdict, result.Reason, result.Message, reason)
		}
		pool.Forget(run)
	}
}

package judge

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	testclock "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/promtest"
	"github.com/perch-delivery/perch/rollout/evidence"
)

const (
	own           = "shop"
	shopCandidate = "shop-candidate"
)

// withSource stands for the controller's cache, holding one MetricSource.
func withSource(t *testing.T, address string) client.Client {
	scheme := runtime.NewScheme()
	if err := config.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	if err := clientgoscheme.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	return fake.NewClientBuilder().WithScheme(scheme).WithObjects(&config.MetricSource{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       config.MetricSourceSpec{Address: address, Preset: "traefik"},
	}).Build()
}

func canary(namespace string, now time.Time) evidence.Request {
	return evidence.Request{
		Analysis: config.Analysis{}.WithDefaults(), Namespace: namespace, Workload: own,
		Stable:    evidence.Version{Services: []evidence.Service{{Name: own, Ports: []int32{80}}}, PodPrefix: "shop-old", Desired: 4, Ready: 4},
		Candidate: evidence.Version{Services: []evidence.Service{{Name: shopCandidate, Ports: []int32{80}}}, PodPrefix: "shop-new", Desired: 1, Ready: 1},
		Baseline:  []evidence.Service{{Name: own, Ports: []int32{80}}}, RunStart: now, Since: now, Step: 1, Share: 0.1,
	}
}

// stage plays a release on a fake clock, against a real Prometheus.
type stage struct {
	*testing.T
	promtest.Gateway
	prometheus *promtest.Server
	clock      *testclock.FakeClock
	interval   time.Duration
	worker     *worker
	request    evidence.Request
	result     evidence.Result
	down       atomic.Bool
	// blank has Prometheus answer with no series, as a replica that has lost its storage does.
	blank atomic.Bool
	// pushed has Prometheus admit that its samples come by remote write. Otherwise it stands for one that scrapes.
	pushed atomic.Bool
}

func newStage(t *testing.T, prometheus *promtest.Server) *stage {
	s := &stage{T: t, prometheus: prometheus, clock: testclock.NewFakeClock(time.Now().Add(-25 * time.Minute).Truncate(time.Second)), interval: 5 * time.Second}
	s.Namespace = strings.ToLower(path.Base(t.Name()))
	target, _ := url.Parse(prometheus.URL)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		if path.Base(r.URL.Path) == "flags" && !s.pushed.Load() {
			_, _ = w.Write([]byte(`{"status": "success", "data": {"storage.tsdb.path": "data/"}}`))
			return
		}
		if s.blank.Load() {
			_, _ = w.Write([]byte(`{"status": "success", "data": {"resultType": "matrix", "result": []}}`))
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	reader := withSource(t, proxy.URL)
	s.worker = &worker{clock: s.clock, connections: &connections{reader: reader, secrets: reader, clock: s.clock}}
	return s
}

// begin starts a run after some quiet traffic.
func (s *stage) begin() {
	s.idle(4)
	s.clock.Step(time.Millisecond)
	s.request = canary(s.Namespace, s.clock.Now())
}

func (s *stage) idle(scrapes int) {
	for range scrapes {
		s.Serve(own, "200", 500, 0.02)
		s.scrape()
	}
}

func (s *stage) scrape(more ...promtest.Sample) {
	s.clock.Step(s.interval)
	s.prometheus.Write(s, s.clock.Now(), append(s.Samples(), more...)...)
}

func (s *stage) evaluate() evidence.Result {
	if result, _ := s.worker.evaluate(s.Context(), s.request); result != nil {
		s.result = *result
	}
	return s.result
}

// play serves 450 requests by stable and 50 by the candidate in each scrape, of which some fail.
func (s *stage) play(scrapes int, failing float64, more ...promtest.Sample) evidence.Result {
	for range scrapes {
		s.Serve(own, "200", 450, 0.02)
		s.Serve(shopCandidate, "200", 50-failing, 0.02)
		s.Serve(shopCandidate, "500", failing, 0.02)
		s.scrape(more...)
		s.evaluate()
	}
	return s.result
}

// restart stands for a new controller, which has only the given checkpoint.
func (s *stage) restart(saved *config.Evidence) {
	s.worker, s.request.Checkpoint = &worker{clock: s.clock, connections: s.worker.connections}, saved
}

func (s *stage) nextStep(share float64) {
	s.clock.Step(time.Millisecond)
	s.request.Step, s.request.Since, s.request.Share = s.request.Step+1, s.clock.Now(), share
}

func (s *stage) expect(verdict evidence.Verdict, reason, inMessage string) {
	s.Helper()
	if r := s.result; r.Verdict != verdict || r.Reason != reason || !strings.Contains(r.Message, inMessage) {
		s.Fatalf("got %s %s %q, want %s %s with %q", r.Verdict, r.Reason, r.Message, verdict, reason, inMessage)
	}
}

func (s *stage) expectCounts(requests, errors int64) {
	s.Helper()
	if got := s.result.Measurements.Candidate; got.Requests != requests || got.Errors != errors {
		s.Fatalf("candidate has %d errors in %d requests, want %d in %d", got.Errors, got.Requests, errors, requests)
	}
}

func TestWorker(t *testing.T) {
	prometheus := promtest.Start(t)
	for name, play := range map[string]func(*stage){
		"healthy": healthy, "broken": broken, "night": night, "stale": stale, "outage": prometheusOutage,
		"restart": restart, "steps": evidenceAcrossSteps, "old-counts": oldCounts, "run-before": runJustBefore,
		"recreated": recreated, "cutover": cutover, "starved": starved, "queries": queries, "slow-scrapes": slowScrapes,
		"blank-past": blankPast, "rejected-past": rejectedPast, "routed-late": routedLate, "host-dies": hostDies,
	} {
		t.Run(name, func(t *testing.T) { play(newStage(t, prometheus)) })
	}
}

func healthy(s *stage) {
	s.begin()
	s.play(1, 0)
	s.expect(evidence.NoData, "TooFewRequests", "50 of the 100 requests")
	s.play(11, 0)
	s.expect(evidence.Pass, "Passed", "candidate failed 0 of 600 requests (0%), stable 0 of 5,400 (0%); an error rate of up to 0.6%")
	if m := s.result.Measurements.Candidate; m.P50 != "0.0125" || m.Availability != "1" || m.ErrorRate != "0" {
		s.Errorf("measured %+v", m)
	}
	s.nextStep(0.5)
	s.evaluate()
	s.expect(evidence.NoData, "TooFewRequests", "0 of the 100 requests")
}

func broken(s *stage) {
	s.begin()
	s.play(1, 25)
	s.expect(evidence.Mounting, "MoreErrors", "25 of 50")
	s.play(1, 25)
	s.expect(evidence.Fail, "MoreErrors", "candidate failed 50 of 100 requests (50%), stable 0 of 900 (0%)")
	s.restart(s.result.Checkpoint)
	s.play(3, 0)
	s.expect(evidence.Fail, "MoreErrors", "50 of 100")
}

func night(s *stage) {
	s.request = canary(s.Namespace, s.clock.Now())
	s.evaluate()
	s.expect(evidence.NoData, "TooFewRequests", "0 of the 100")
	s.clock.Step(10 * time.Minute)
	s.evaluate()
	s.expect(evidence.NoData, "TooFewRequests", "has no series for either version")
	s.play(1, 40)
	s.expectCounts(50, 40)
}

func stale(s *stage) {
	s.begin()
	s.play(4, 0)
	s.clock.Step(time.Minute)
	s.evaluate()
	s.expect(evidence.Unavailable, "StaleMetrics", "no new sample")
	s.play(1, 0)
	s.expect(evidence.Pass, "Passed", "0 of 250")
}

func prometheusOutage(s *stage) {
	s.begin()
	s.play(4, 0)
	s.down.Store(true)
	s.play(5, 0)
	s.expect(evidence.Unavailable, "PrometheusUnavailable", "503")
	s.down.Store(false)
	s.play(1, 0)
	s.expect(evidence.Pass, "Passed", "0 of 500")
}

func restart(s *stage) {
	s.begin()
	saved := s.play(3, 0).Checkpoint
	s.play(1, 25)
	s.restart(saved)
	s.play(1, 25)
	s.expectCounts(250, 50)
	s.restart(&config.Evidence{Cursor: saved.Cursor, State: []byte("damaged")})
	s.evaluate()
	s.expectCounts(250, 50)
	s.restart(s.result.Checkpoint)
	s.play(1, 25)
	s.expect(evidence.Fail, "MoreErrors", "75 of 150")
}

func evidenceAcrossSteps(s *stage) {
	s.begin()
	s.request.Analysis.Compare.Latency.Warmup = &metav1.Duration{} // Errors in a warm-up would get a second try.
	s.play(2, 5)
	s.nextStep(0.25)
	s.play(1, 5)
	s.expect(evidence.Fail, "MoreErrors", "15 of 150")
	s.expectCounts(50, 5)
}

func oldCounts(s *stage) {
	s.Serve(shopCandidate, "500", 700, 0.02)
	s.begin()
	s.play(2, 1)
	s.expectCounts(100, 2)
}

func runJustBefore(s *stage) {
	s.idle(3)
	s.Serve(shopCandidate, "500", 40, 0.02)
	s.scrape()
	s.Serve(shopCandidate, "500", 30, 0.02)
	s.clock.Step(time.Second)
	s.request = canary(s.Namespace, s.clock.Now())
	s.play(3, 0)
	s.expectCounts(100, 0)
}

func recreated(s *stage) {
	s.Serve(shopCandidate, "500", 3, 0.02)
	s.idle(2)
	s.Drop(shopCandidate)
	s.idle(1)
	s.request = canary(s.Namespace, s.clock.Now())
	s.play(1, 5)
	s.expectCounts(50, 5)
}

func cutover(s *stage) {
	s.begin()
	s.request.Share = 0
	s.idle(2)
	s.evaluate()
	// Stable's last failures share a scrape with the switch, and are not the candidate's.
	s.Serve(own, "500", 3, 0.02)
	s.nextStep(1)
	s.request.Stable.Services, s.request.Candidate.Services = nil, s.request.Baseline
	s.idle(3)
	s.evaluate()
	s.expect(evidence.Pass, "Passed", "candidate failed 0 of 1,000 requests (0%), stable 0% in its recent past")
	for range 3 {
		s.Serve(own, "200", 450, 0.02)
		s.Serve(own, "500", 50, 0.02)
		s.scrape()
		s.restart(s.evaluate().Checkpoint)
	}
	s.expect(evidence.Suspect, "MoreErrors", "150 of 1,500 requests (10%), stable 0% in its recent past")
}

// switchOver gives the candidate the user's own Service.
func (s *stage) switchOver() {
	s.nextStep(1)
	s.request.Stable.Services, s.request.Candidate.Services = nil, s.request.Baseline
}

func blankPast(s *stage) {
	s.begin()
	s.switchOver()
	s.blank.Store(true)
	s.restart(s.evaluate().Checkpoint)
	s.blank.Store(false)
	for range 30 {
		s.Serve(own, "200", 500, 0.3)
		s.scrape()
		s.evaluate()
	}
	s.expect(evidence.Suspect, "Slower", "in its recent past")
}

func rejectedPast(s *stage) {
	serve := func(scrapes int, failing float64) {
		for range scrapes {
			s.Serve(own, "200", 500-failing, 0.02)
			s.Serve(own, "500", failing, 0.02)
			s.scrape()
		}
	}
	s.idle(4)
	from := s.clock.Now()
	serve(4, 250)
	rejected := evidence.Span{From: from, To: s.clock.Now()}
	s.begin()
	s.request.Rejected = rejected
	s.switchOver()
	serve(5, 50)
	s.evaluate()
	s.expect(evidence.Suspect, "MoreErrors", "stable 0% in its recent past")
}

func routedLate(s *stage) {
	s.begin()
	s.idle(6)
	s.request.Routed = s.clock.Now()
	s.evaluate()
	s.expect(evidence.NoData, "TooFewRequests", "0 of the 100 requests")
	s.idle(2)
	s.evaluate()
	s.expect(evidence.Suspect, "NoTraffic", "answered no request in 10s")
}

func starved(s *stage) {
	s.begin()
	s.play(4, 0)
	s.idle(1)
	s.evaluate()
	s.expect(evidence.Mounting, "NoTraffic", "should get 10% of the traffic")
	s.idle(1)
	s.evaluate()
	s.expect(evidence.Suspect, "NoTraffic", "answered no request in 10s while stable served 1,000")
}

func queries(s *stage) {
	lag := func(pod string, value float64) promtest.Sample {
		return promtest.Sample{Name: "lag", Labels: promtest.Labels{"namespace": s.Namespace, "pod": pod}, Value: value}
	}
	s.begin()
	s.request.Analysis.Criteria = []config.Criterion{{Name: "lag", Expr: "candidate.queries.lag <= 2 * stable.queries.lag"}}
	ask := func(query string, scrapes int, candidateLag float64) {
		s.request.Analysis.Queries = map[string]string{"lag": query}
		s.play(scrapes, 0, lag("shop-old-aaaaa", 10), lag("shop-new-bbbbb", candidateLag), lag("shop-new-ccccc", 1))
	}
	for query, reason := range map[string]string{
		"no_such_metric": "QueryEmpty", "0/0": "QueryNotFinite", "vector(1)/0": "QueryNotFinite",
		"lag": "QuerySeveralSeries", "max(": "QueryInvalid", "lag[$window]": "QueryInvalid",
	} {
		ask(query, 4, 5)
		s.expect(evidence.NoData, reason, "candidate.queries.lag has no value")
	}
	const query = `max(lag{namespace="$namespace", pod=~"$pods"})`
	ask(query, 1, 500)
	ask(query, 1, 5)
	s.expect(evidence.Pass, "Passed", "")
	ask(query, 3, 500)
	s.expect(evidence.Fail, "CriterionFailed", "candidate.queries.lag = 500, stable.queries.lag = 10")
	if s.result.Check != "lag" || s.result.Measurements.Candidate.Queries["lag"] != "500" {
		s.Errorf("got %+v", s.result)
	}
}

func slowScrapes(s *stage) {
	s.interval = time.Minute
	s.begin()
	s.play(3, 0)
	s.clock.Step(time.Second)
	if result, wait := s.worker.evaluate(s.Context(), s.request); result != nil || wait < 59*time.Second || wait > time.Minute {
		s.Errorf("between scrapes, got %v and a wait of %s; want no result, and a wait until the next", result, wait)
	}
	s.expect(evidence.Pass, "Passed", "0 of 150")
}

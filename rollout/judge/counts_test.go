package judge

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/promtest"
	"github.com/perch-delivery/perch/rollout/evidence"
)

func TestWorkerWithTargets(t *testing.T) {
	prometheus := promtest.Start(t)
	for name, play := range map[string]func(*stage){"direct": readsTargets, "lost": losesTargets, "hidden": findsNoTargets} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, prometheus)
			s.interval = 30 * time.Second
			play(s)
		})
	}
}

// page is the stage's gateway, as a target of its source.
type page struct {
	*stage
	*httptest.Server
	mu sync.Mutex
}

func (s *stage) listGateway() *page {
	p := &page{stage: s}
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, sample := range s.Samples() {
			var labels []string
			for name, value := range sample.Labels {
				labels = append(labels, fmt.Sprintf("%s=%q", name, value))
			}
			fmt.Fprintf(w, "%s{%s} %g\n", sample.Name, strings.Join(labels, ","), sample.Value)
		}
	}))
	s.Cleanup(p.Close)
	var source config.MetricSource
	cluster := s.worker.connections.reader.(client.Client)
	_ = cluster.Get(s.Context(), client.ObjectKey{Name: "default"}, &source) // The update fails if this has.
	source.Spec.Targets = []config.MetricTarget{{URL: p.URL}}
	if err := cluster.Update(s.Context(), &source); err != nil {
		s.Fatal(err)
	}
	return p
}

// seconds serves 15 requests by stable and 2 by the candidate in each.
func (p *page) seconds(n int) {
	for range n {
		p.mu.Lock()
		p.Serve(own, "200", 15, 0.02)
		p.Serve(shopCandidate, "200", 2, 0.02)
		p.mu.Unlock()
		p.clock.Step(time.Second)
		p.evaluate()
	}
}

// prepare asks the question of step 0, and then begins step 1.
func (s *stage) prepare() evidence.Result {
	s.begin()
	s.request.Step, s.request.Since = 0, time.Time{}
	prepared := s.evaluate()
	s.expect(evidence.Prepared, "", "")
	s.nextStep(0.1)
	return prepared
}

func readsTargets(s *stage) {
	p := s.listGateway()
	if got := s.prepare(); got.Limit != 0 || got.Indirect || got.Rate < 16 || got.Rate > 17 {
		s.Errorf("got %+v", got)
	}
	p.seconds(5)
	s.expectCounts(10, 0)
	saved := s.result.Checkpoint
	p.seconds(3)
	s.restart(saved)
	p.seconds(1)
	s.expectCounts(18, 0)
}

func losesTargets(s *stage) {
	p := s.listGateway()
	s.prepare()
	p.seconds(5)
	p.Close()
	p.seconds(5)
	s.expect(evidence.Unavailable, "TargetsUnavailable", "connection refused")
	p.seconds(20)
	// This scrape has the ten requests that were counted on the target, so it is left out.
	s.prometheus.Write(s, s.clock.Now(), s.Samples()...)
	s.clock.Step(time.Millisecond)
	s.play(1, 0)
	s.expectCounts(60, 0)
	if source := s.result.Measurements.Source; !strings.Contains(source, "Prometheus, every 30s, because") {
		s.Errorf("it counts in %s", source)
	}
}

func findsNoTargets(s *stage) {
	if got := s.prepare(); !got.Indirect || got.Limit < 0.02 || got.Limit > 0.03 {
		s.Errorf("got %+v, want 14 requests of a scrape's 500", got)
	}
	if s.play(1, 0); s.result.Limit != 0 {
		s.Errorf("after a good scrape the limit is %g", s.result.Limit)
	}
	s.expectCounts(50, 0)
}

package e2e

import (
	"testing"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

func TestASourceNeedsNoPrometheus(t *testing.T) {
	s := newScenario(t)
	source := rig.Source(s.namespace, "")
	source.Spec.Targets = []config.MetricTarget{{URL: s.cluster.GatewayMetricsURL}}
	s.apply(source)
	s.policy.Spec.Analysis.Source = source.Name
	s.start()
	s.setImage("v2-errors50")
	run := s.waitPhase(1, config.PhaseRolledBack)
	equal(s, "check", run.Status.Verdict.Check, "compare.errors")
	s.contains(run.Status.Measurements.Source, "the targets themselves, 1 in all, every 1s")
	s.setImage("v3")
	s.waitStable("v3")
	s.kubectl("wait", "metricsource/"+source.Name, "--for=condition=Ready")
}

func TestARunThatReadsTheTargetsOutlivesPrometheus(t *testing.T) {
	s := newScenario(t)
	proxy, err := lab.NewProxy(s.cluster.PrometheusURL)
	s.must(err)
	defer proxy.Close()
	s.ownSource(proxy.URL)
	s.steps(gated(50), timed(50, settle))
	s.start()
	s.setImage("v2")
	s.contains(s.waitReason(1, config.ReasonAwaitingApproval).Status.Message, "approve")
	proxy.Off()
	s.approve(1, 1)
	s.waitStable("v2")
	s.contains(s.run(1).Status.Measurements.Source, "the targets themselves")
	s.noRequestFailed()
}

func TestDefaultStepsFollowTheTraffic(t *testing.T) {
	s := newScenario(t)
	s.rate, s.policy.Spec.Canary = 4, nil
	s.start()
	s.eventually("some traffic to be on record", func() bool { return len(s.load.Requests()) >= 24 })
	s.setImage("v2")
	run := s.waitPhase(1, config.PhaseProgressing)
	equal(s, "weights", run.Status.Weights, []float64{25, 50})
	equal(s, "weight", run.Status.Weight, 25.0)
	s.invoke("status", "checkout").exits(0, "25% of traffic")
}

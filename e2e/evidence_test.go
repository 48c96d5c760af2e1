package e2e

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

func (s *scenario) noData(after time.Duration, then config.NoDataAction) {
	s.policy.Spec.Analysis.NoData = config.NoData{After: &metav1.Duration{Duration: after}, Then: then}
}

func TestUnusableQueryNeverDecides(t *testing.T) {
	slow(t)
	t.Parallel()
	for _, c := range []struct{ name, query, says string }{
		{"nothing", `absent_metric{pod=~"$pods"}`, `(?i)no (series|result|data)|nothing|empty`},
		{"NaN", `vector(0) / 0`, `NaN`},
		{"Inf", `vector(1) / 0`, `Inf`},
		{"several series", `consumer_lag{namespace="$namespace"}`, `\d+ series|several`},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScenario(t)
			s.noData(3*time.Second, config.NoDataHold)
			s.policy.Spec.Analysis.Queries = map[string]string{"lag": c.query}
			s.policy.Spec.Analysis.Criteria = []config.Criterion{{Name: "lag", Expr: "candidate.queries.lag < 100"}}
			s.start()
			s.setImage("v2")
			run := s.waitRun(1, "a wait because of the query", func(r *config.RolloutRun) bool {
				return r.Status.Reason == config.ReasonHeldWithoutData && strings.Contains(r.Status.Message, "lag")
			})
			s.matches(run.Status.Message, c.says)
			equal(s, "step", run.Status.Step, int32(1))
			s.noRequestFailed()
		})
	}
}

func TestOwnQueryRollsBack(t *testing.T) {
	s := newScenario(t)
	s.steps(timed(25, time.Minute))
	s.policy.Spec.Analysis.Queries = map[string]string{"lag": `max(consumer_lag{namespace="$namespace", pod=~"$pods"})`}
	s.policy.Spec.Analysis.Criteria = []config.Criterion{{Name: "lag", Expr: "candidate.queries.lag <= 2 * stable.queries.lag + 100"}}
	s.start()
	s.setImage("v2-lag700")
	s.contains(s.waitPhase(1, config.PhaseRolledBack).Status.Message, "lag", "700")
	s.noRequestFailed()
}

func TestARunWaitsWhilePrometheusIsDown(t *testing.T) {
	s := newScenario(t)
	s.noData(3*time.Second, config.NoDataPromote)
	proxy, err := lab.NewProxy(s.cluster.PrometheusURL)
	s.must(err)
	defer proxy.Close()
	s.ownSource(proxy.URL)
	s.start()
	proxy.Off()
	s.setImage("v2")
	run := s.waitReason(1, config.ReasonHeldWithoutData)
	s.matches(run.Status.Message, `Prometheus|MetricSource`)
	equal(s, "step", run.Status.Step, int32(1))
	s.waitEvents(config.ReasonHeldWithoutData)
	proxy.On()
	s.waitStable("v2")
	s.noRequestFailed()
}

func TestReleaseWithNoTraffic(t *testing.T) {
	t.Parallel()
	quiet := func(t *testing.T, then config.NoDataAction) *scenario {
		s := newScenario(t)
		s.noData(4*time.Second, then)
		s.applyApp()
		s.attach()
		s.setImage("v2")
		return s
	}
	t.Run("waits and says why", func(t *testing.T) {
		s := quiet(t, config.NoDataHold)
		s.contains(s.waitReason(1, config.ReasonHeldWithoutData).Status.Message, "requests", "perch promote checkout")
		s.load = s.send(lab.Load{})
		s.waitStable("v2")
	})
	t.Run("rolls back if told to", func(t *testing.T) {
		s := quiet(t, config.NoDataRollback)
		s.contains(s.waitPhase(1, config.PhaseRolledBack).Status.Message, "could not be judged")
	})
	t.Run("is promoted if told to", func(t *testing.T) {
		s := quiet(t, config.NoDataPromote)
		s.contains(s.waitPhase(1, config.PhasePromoted).Status.Message, "unjudged")
	})
}

func TestComparisonRollsBackWithNoThreshold(t *testing.T) {
	t.Parallel()
	for image, check := range map[string]string{"v2-errors20": "compare.errors", "v2-slow400ms": "compare.latency"} {
		t.Run(check, func(t *testing.T) {
			s := newScenario(t)
			s.rate = 60
			s.steps(timed(25, time.Minute))
			s.policy.Spec.Analysis.Compare.Latency = config.CompareLatency{Warmup: &metav1.Duration{Duration: time.Second}}
			s.start()
			s.setImage(image)
			run := s.waitPhase(1, config.PhaseRolledBack)
			t.Log(run.Status.Message)
			equal(s, "check", run.Status.Verdict.Check, check)
			s.matches(run.Status.Message, `candidate.*\d.*stable.*\d`)
		})
	}
}

func TestOutageOfBothVersionsIsNoRollback(t *testing.T) {
	s := newScenario(t)
	s.rate = 60
	s.steps(gated(25))
	s.start()
	s.setImage("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.override("", "errors60")
	run := s.waitRun(1, "the outage to show in both versions", func(r *config.RolloutRun) bool {
		return r.Status.Measurements != nil && r.Status.Measurements.Candidate.Errors >= 80 && r.Status.Measurements.Stable.Errors >= 240
	})
	s.override("", "")
	equal(s, "phase", run.Status.Phase, config.PhaseProgressing)
	s.approve(1, 1)
	s.waitStable("v2")
}

// The candidate Service's series for 500 does not exist until the first failure, and here it never rises after the burst.
func TestErrorsOfANewSeriesAreCounted(t *testing.T) {
	s := newScenario(t)
	s.steps(config.Step{Match: previewHeader, For: config.NewDuration(time.Minute)})
	s.policy.Spec.Analysis.Compare.Disabled = true
	s.start()
	s.setImage("v2-errors100")
	s.waitReason(1, "Judging")
	send := func() lab.Request { return s.cluster.Send(s.ctx, lab.Load{Host: s.Host, Header: previewHeaders}) }
	s.eventually("the first request to reach the candidate", func() bool { return send().Version == "v2" })
	for range 39 {
		equal(s, "status", send().Status, 500)
	}
	run := s.waitRun(1, "the burst to be counted", func(r *config.RolloutRun) bool {
		return r.Status.Measurements != nil && r.Status.Measurements.Candidate.Errors >= 40
	})
	later := s.waitRun(1, "later measurements", func(r *config.RolloutRun) bool { return r.Status.MeasuredAt.After(run.Status.MeasuredAt.Time) })
	equal(s, "errors", later.Status.Measurements.Candidate.Errors, int64(40))
}

// A gateway's metrics for a backend miss the requests that find no endpoint there.
func TestCandidateThatLosesItsEndpoints(t *testing.T) {
	s := newScenario(t)
	s.startAwaitingApproval(25)
	s.override("v2", "crash")
	s.waitPhase(1, config.PhaseRolledBack)
	s.waitRolledBackTo("v1")
}

// This is serial, because it stops the shared controller.
func TestEvidenceSurvivesARestart(t *testing.T) {
	s := newSerialScenario(t)
	s.steps(gated(50))
	s.start()
	s.setImage("v2")
	before := s.waitRun(1, "a checkpoint", func(r *config.RolloutRun) bool {
		return r.Status.Evidence != nil && r.Status.Measurements != nil && r.Status.Measurements.Candidate.Requests > 0
	})
	s.cluster.Controller.Stop()
	s.contains(s.kubectlFails("set", "image", "deployment/checkout", "*=demo:v3"), "hold.perch.delivery")
	s.kubectl("scale", "deployment/checkout", "--replicas=5")
	s.kubectl("patch", "deployment/checkout", `-p={"spec":{"replicas":6}}`)
	s.eventually("stable to scale with Perch down", func() bool { return s.startedCount("v1") == 6 })
	s.load.Stop()
	s.must(s.cluster.Controller.Restart(s.ctx))

	served := int64(s.load.Requests().Versions()["v2"])
	after := s.waitRun(1, "every request to be counted", func(r *config.RolloutRun) bool { return r.Status.Measurements.Candidate.Requests >= served })
	equal(s, "requests counted", after.Status.Measurements.Candidate.Requests, served)
	equal(s, "the step's start", after.Status.Steps[0].StartedAt, before.Status.Steps[0].StartedAt)
	s.noRequestFailed()
}

package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
	"github.com/perch-delivery/perch/internal/cli/rehearsal"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// rehearse runs a rehearsal, and checks that exactly the given checks are not ok or skipped, each for its reason.
func (s *scenario) rehearse(want map[string]string, args ...string) rehearsal.Report {
	s.Helper()
	out := s.invoke(append([]string{"rehearse", "checkout", "-o", "json"}, args...)...)
	var report rehearsal.Report
	if err := json.Unmarshal([]byte(out.stdout), &report); err != nil {
		s.Fatal(out.text)
	}
	got, code := map[string]string{}, 0
	for _, f := range report.Findings {
		if f.Reason != "" {
			got[f.Check] = f.Reason
			equal(s, "whether "+f.Check+" has a fix", f.Fix != "", true)
		}
		if f.Result == rehearsal.Failed {
			code = 2
		}
	}
	equal(s, "the findings", got, want)
	out.exits(code)
	s.checkNoRehearsal()
	return report
}

func findingOf(report rehearsal.Report, check string) rehearsal.Finding {
	return report.Findings[slices.IndexFunc(report.Findings, func(f rehearsal.Finding) bool { return f.Check == check })]
}

func (s *scenario) checkNoRehearsal() {
	s.Helper()
	s.checkRestored()
	s.waitPods("v1")
	equal(s, "runs", len(list(s, &config.RolloutRunList{}).Items), 0)
	for _, policy := range list(s, &config.RolloutPolicyList{}).Items {
		equal(s, "what is left on policy "+policy.Name, []string{policy.Name, policy.Annotations[keys.Rehearse], policy.Status.Run}, []string{"checkout", "", ""})
	}
}

// waitRehearsing waits until the copy has traffic.
func (s *scenario) waitRehearsing() {
	s.Helper()
	s.eventually("the copy to have traffic", func() bool {
		runs := list(s, &config.RolloutRunList{}, client.HasLabels{keys.Rehearsal}).Items
		return len(runs) == 1 && runs[0].Status.Rehearsal != nil && runs[0].Status.Rehearsal.FirstRequestAt != nil
	})
}

func (s *scenario) usePreset(preset string) {
	source := s.ownSource(s.cluster.PrometheusURL)
	source.Spec.Preset = preset
	s.apply(source)
}

func TestARehearsalPassesAndLeavesNothing(t *testing.T) {
	s := newScenario(t)
	s.rate, s.policy.Spec.Analysis.Compare = 50, config.Compare{}
	s.policy.Spec.Analysis.Criteria = []config.Criterion{{Name: "slo", Expr: "candidate.errorRate < 0.02"}}
	s.start()
	before := s.getDeployment()
	ready := meta.FindStatusCondition(s.getPolicy().Status.Conditions, config.ConditionReady)

	report := s.rehearse(map[string]string{})
	for _, f := range report.Findings {
		equal(s, f.Check, f.Result, rehearsal.OK)
	}
	s.contains(findingOf(report, "gateway").Message, "it took a weight of 25%")
	equal(s, "the Deployment's generation", s.getDeployment().Generation, before.Generation)
	equal(s, "Ready since", meta.FindStatusCondition(s.getPolicy().Status.Conditions, config.ConditionReady).LastTransitionTime, ready.LastTransitionTime)
	s.started("v1", 5)
	s.waitNoneTerminating()
	equal(s, "failed requests", len(s.load.Requests().Failures()), 0)

	s.setImage("v2-errors50")
	s.waitClosed(1, config.PhaseRolledBack)
	t.Logf("a broken release was expected to fail %g requests, and failed %d", *report.EstimatedCost, len(s.load.Requests().Failures()))
}

func TestARehearsalNamesTheCause(t *testing.T) {
	slow(t)
	first := func(backends []gatewayv1.HTTPBackendRef, _ int) gatewayv1.HTTPBackendRef { return backends[0] }
	evenly := func(backends []gatewayv1.HTTPBackendRef, n int) gatewayv1.HTTPBackendRef {
		return backends[n%len(backends)]
	}
	through := func(g faultyGateway) func(*scenario) { return func(s *scenario) { s.serveThrough(g) } }
	bypassing := func(preset string, routed float64) func(*scenario) {
		return func(s *scenario) {
			s.neighbour().serve() // The gateway has series of other Services.
			s.usePreset(preset)
			s.applyApp()
			if s.rate = 50; routed > 0 {
				s.send(lab.Load{Rate: routed})
			}
			s.load = s.send(s.inCluster("checkout"))
		}
	}
	for name, c := range map[string]struct {
		setUp               func(*scenario)
		check, reason, says string
	}{
		"WrongPreset":          {func(s *scenario) { s.usePreset("istio"); s.serve() }, "versions", "WrongPreset", `{"spec":{"preset":"traefik"}}`},
		"WeightsIgnored":       {through(faultyGateway{pick: first, statusLabel: "code"}), "gateway", "WeightsIgnored", "sent it 0 of"},
		"WeightsTakenAsEqual":  {through(faultyGateway{pick: evenly, statusLabel: "code"}), "gateway", "WeightsIgnored", "(50%)"},
		"SlowGateway":          {through(faultyGateway{pick: byWeight, lag: 7 * time.Second, statusLabel: "code"}), "gateway", "SlowGateway", "spec.timing.settle"},
		"SilentGateway":        {through(faultyGateway{pick: byWeight, silent: true, statusLabel: "code"}), "gateway", "NoRouteStatus", "has not reported"},
		"StatusInAnotherLabel": {through(faultyGateway{pick: byWeight, statusLabel: "status"}), "errors", "ErrorsNotVisible", "in the label status"},
		"ACopyOutOfReach":      {through(faultyGateway{pick: byWeight, refuses: "checkout-candidate", statusLabel: "code"}), "copy", "MoreErrors", "names only Service checkout"},
		"AllBypass":            {bypassing("traefik", 0), "routing", "RouteBypassed", "traffic bypasses the route"},
		"AllBypassByPod":       {bypassing("client-golang", 0), "routing", "RouteBypassed", "they bypass the route"},
		"MostBypass":           {bypassing("traefik", 20), "routing", "RoutePartlyBypassed", "bypass the route"},
		"MostBypassByPod":      {bypassing("client-golang", 20), "routing", "RoutePartlyBypassed", "bypass the route"},
		"NoRequests":           {(*scenario).applyApp, "versions", "NoRequests", "send"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			c.setUp(s)
			s.attach()
			f := findingOf(s.rehearse(map[string]string{c.check: c.reason}, "--limit", "25s"), c.check)
			if s.contains(f.Message+" "+f.Fix, c.says); s.load != nil {
				s.noRequestFailed()
			}
		})
	}
}

// This is a first user's cluster: no policy, 30 s scrapes, and Traefik as it comes.
func TestARehearsalInAnOrdinaryCluster(t *testing.T) {
	cluster := ownCluster(t, lab.Options{ScrapeInterval: 30 * time.Second, GatewayThrottle: 2 * time.Second, GatewayDefaultBuckets: true})
	if err := cluster.StartController(t.Context()); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		rate           float64
		prometheusOnly bool
		weight, pace   string
	}{
		"Busy":           {100, false, "2%", "100 requests a second counted every 1s"},
		"Quiet":          {2, false, "25%", "2 requests a second counted every 1s"},
		"PrometheusOnly": {100, true, "2%", "100 requests a second counted every 30s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScenarioIn(t, cluster, uniqueNamespace(t))
			s.rate, s.policy.Spec = c.rate, config.RolloutPolicySpec{Service: "checkout"}
			if s.serve(); c.prometheusOnly {
				source := s.ownSource(cluster.PrometheusURL)
				source.Spec.PrometheusOnly = true
				s.apply(source)
				s.attach()
			}
			before := s.getDeployment()
			rehearsing := s.invokeInBackground("rehearse", "checkout")
			<-rehearsing.done // It has limits of its own, which are longer than a scenario's patience.
			rehearsing.exits(2, "4 buckets are too coarse (100ms, 300ms, 1.2s, 5s)", "--metrics.prometheus.buckets=", "it took a weight of "+c.weight, c.pace, "nothing is left behind")
			s.checkNoRehearsal()
			equal(s, "the Deployment's labels", s.getDeployment().Labels, before.Labels)
			equal(s, "the Deployment's generation", s.getDeployment().Generation, before.Generation)
			equal(s, "failed requests", len(s.load.Requests().Failures()), 0)

			s.attach()
			s.setImage("v2-errors50")
			// With only the scrapes, the whole run takes longer than one wait may.
			s.waitRun(1, "errors", func(r *config.RolloutRun) bool {
				return r.Status.Measurements != nil && r.Status.Measurements.Candidate.Errors > 0
			})
			s.waitRun(1, "a verdict", func(r *config.RolloutRun) bool { return r.Status.Verdict != nil })
			s.waitPhase(1, config.PhaseRolledBack)
			t.Logf("a broken release failed %d requests", len(s.load.Requests().Failures()))
		})
	}
}

func TestARehearsalGivesWay(t *testing.T) {
	slow(t)
	begin := func(s *scenario) *invocation {
		s.rate = 10 // The rehearsal would take a while.
		s.start()
		rehearsing := s.invokeInBackground("rehearse", "checkout")
		s.waitRehearsing()
		return rehearsing
	}
	for name, test := range map[string]func(*scenario){
		"ToADeploy": func(s *scenario) {
			rehearsing := begin(s)
			s.invoke("rehearse", "checkout").exits(1, "ends by itself")
			s.setImage("v2")
			rehearsing.exits(2, "a new version arrived")
			s.waitStable("v2")
			s.waitClosed(1, config.PhasePromoted)
		},
		"ToAChangeOfConfiguration": func(s *scenario) {
			set := s.greetFrom("ConfigMap")
			rehearsing := begin(s)
			set("new-word")
			rehearsing.exits(2, "a new version arrived")
			s.waitReason(1, config.ReasonAwaitingApproval)
			s.replaceStablePod()
			s.greets("checkout", 4, "old-word")
		},
		"ToADeployWithNoPolicy": func(s *scenario) {
			s.serve()
			rehearsing := s.invokeInBackground("rehearse", "checkout")
			s.waitRehearsing()
			s.contains(s.setImage("v2"), "rolls out as usual")
			s.kubectl("rollout", "status", "deployment/checkout")
			rehearsing.exits(2, "a new version arrived")
			s.waitPods("v2")
			s.checkRestored()
			equal(s, "policies and runs", s.kubectl("get", "rolloutpolicies,rolloutruns", "-o", "name"), "")
		},
		"ToAFreeze": func(s *scenario) {
			rehearsing := begin(s)
			s.invoke("freeze", "--reason", "incident").exits(0)
			rehearsing.exits(2, "incident")
			s.invoke("rehearse", "checkout").exits(1, "incident")
			s.checkNoRehearsal()
		},
		"ToAnInterrupt": func(s *scenario) {
			rehearsing := begin(s)
			s.must(rehearsing.cmd.Process.Signal(os.Interrupt))
			rehearsing.exits(1, "cancelled")
			s.waitGone(&config.RolloutRun{ObjectMeta: s.meta("checkout-rehearsal")})
			s.checkNoRehearsal()
		},
		"ToAKill": func(s *scenario) {
			s.serve()
			rehearsing := s.invokeInBackground("rehearse", "checkout", "--limit", "10s")
			s.waitRehearsing()
			s.must(rehearsing.cmd.Process.Kill())
			s.waitGone(&config.RolloutPolicy{ObjectMeta: s.meta("checkout-rehearsal")})
			s.waitGone(&config.RolloutRun{ObjectMeta: s.meta("checkout-rehearsal")})
			s.checkNoRehearsal()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			test(s)
			s.noRequestFailed()
		})
	}
}

func TestARehearsalFitsTheMethod(t *testing.T) {
	slow(t)
	for name, test := range map[string]func(*scenario){
		"BlueGreen": func(s *scenario) {
			s.policy.Spec.Canary, s.policy.Spec.BlueGreen = nil, &config.BlueGreen{}
			s.start()
			equal(s, "cost", findingOf(s.rehearse(map[string]string{}), "cost").Result, rehearsal.OK)
			s.noRequestFailed()
		},
		"NoRoute": func(s *scenario) {
			s.HTTPRoute, s.rate = nil, 50
			s.usePreset("client-golang")
			s.applyApp()
			s.load = s.send(s.inCluster("checkout"))
			s.attach()
			s.eventually("some traffic to be on record", func() bool { return len(s.load.Requests()) > 200 })
			equal(s, "versions", findingOf(s.rehearse(map[string]string{}), "versions").Result, rehearsal.OK)
			s.noRequestFailed()
		},
		"Worker": func(s *scenario) {
			s.HTTPRoute, s.Service = nil, nil
			s.applyApp()
			s.invoke("rehearse", "deployment/checkout").exits(0, "judged by its pods")
			s.checkNoRehearsal()
		},
		"StatefulSet": func(s *scenario) {
			s.AsStatefulSet()
			s.applyApp()
			s.invoke("rehearse", "checkout").exits(1, "only a Deployment", "perch plan")
			equal(s, "policies", len(list(s, &config.RolloutPolicyList{}).Items), 0)
		},
	} {
		t.Run(name, func(t *testing.T) { test(newScenario(t)) })
	}
}

package e2e

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/config"
)

// startWithoutTraffic attaches a policy that lists one request, to an app that gets no others.
func (s *scenario) startWithoutTraffic(request config.SyntheticRequest) {
	s.Helper()
	s.policy.Spec.Analysis.Synthetic = &config.Synthetic{Requests: []config.SyntheticRequest{request}, PerSecond: 20, Timeout: config.NewDuration(2 * time.Second)}
	s.applyApp()
	s.attach()
}

func TestAServiceWithNoTrafficIsJudgedOnSyntheticRequests(t *testing.T) {
	s := newScenario(t)
	s.startWithoutTraffic(config.SyntheticRequest{Path: "/"})
	s.setImage("v2-errors50")
	run := s.waitPhase(1, config.PhaseRolledBack)
	equal(s, "check", run.Status.Verdict.Check, "compare.errors")
	s.contains(run.Status.Verdict.Message, "on synthetic requests")
	s.setImage("v3")
	s.waitStable("v3")
	s.contains(s.run(2).Status.Measurements.Source, "synthetic requests, 20 a second")
}

func TestSyntheticRequestsStopABadVersionBeforeItsSwitch(t *testing.T) {
	s := newScenario(t)
	s.policy.Spec.Canary, s.policy.Spec.BlueGreen = nil, &config.BlueGreen{Preview: config.NewDuration(time.Minute)}
	s.policy.Spec.Analysis.Synthetic = &config.Synthetic{Requests: []config.SyntheticRequest{{Path: "/"}}, Timeout: config.NewDuration(time.Second)}
	s.start()
	s.setImage("v2-hang")
	equal(s, "step", s.waitPhase(1, config.PhaseRolledBack).Status.Step, int32(1))
	s.noRequestFailed()
}

func TestSyntheticRequestsThatShowNothingPromoteNothing(t *testing.T) {
	t.Run("both versions refuse them", func(t *testing.T) {
		s := newScenario(t)
		s.policy.Spec.Analysis.NoData.Then = config.NoDataPromote
		s.startWithoutTraffic(config.SyntheticRequest{Path: "/"})
		s.override("", "status404")
		s.setImage("v2")
		s.contains(s.waitReason(1, "SyntheticRequestsFail").Status.Message, "client errors: ")
		s.override("", "")
		s.waitStable("v2")
	})
	t.Run("the port is wrong", func(t *testing.T) {
		s := newScenario(t)
		s.policy.Spec.Analysis.Synthetic = &config.Synthetic{Requests: []config.SyntheticRequest{{Path: "/", Port: new(intstr.FromString("admin"))}}}
		s.applyApp()
		s.apply(s.policy)
		s.eventually("the policy to attach", func() bool { return s.getPolicy().Status.Accepted != nil })
		s.setImage("v2")
		s.waitField("rolloutpolicy/checkout", `.status.conditions[?(@.type=="Ready")].reason`, "PortMismatch")
		equal(s, "runs", len(s.runs()), 0)
		s.contains(s.invoke("plan", "checkout").text, "requests[0].port is admin")
	})
}

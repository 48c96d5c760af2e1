package e2e

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// waitVerdict does not wait for the run's end, which a pod with hanging requests delays.
func (s *scenario) waitVerdict(number int) *config.RolloutRun {
	s.Helper()
	return s.waitRun(number, "a verdict", func(r *config.RolloutRun) bool { return r.Status.Verdict != nil })
}

// startWithBaseline lets stable serve for a while before the policy is attached.
func (s *scenario) startWithBaseline(load lab.Load) {
	s.Helper()
	s.applyApp()
	s.load = s.send(load)
	s.attach()
	s.eventually("stable to have a baseline", func() bool { return len(s.load.Requests()) >= 60 })
}

func (s *scenario) switchAtOnce(keepPrevious time.Duration) {
	s.blueGreen(keepPrevious)
	s.policy.Spec.BlueGreen.Approval = false
}

func TestAReleaseThatAnswersOnly404IsRolledBack(t *testing.T) {
	s := newScenario(t)
	s.start()
	s.setImage("v2-status404")
	run := s.waitPhase(1, config.PhaseRolledBack)
	t.Log(run.Status.Message)
	equal(s, "check", run.Status.Verdict.Check, "compare.clientErrors")
	equal(s, "client errors", run.Status.Measurements.Candidate.ClientErrors, run.Status.Measurements.Candidate.Requests)
}

func TestAReleaseThatOnlyRedirectsIsRolledBack(t *testing.T) {
	s := newScenario(t)
	s.steps(timed(50, time.Minute))
	s.start()
	s.setImage("v2-status302")
	equal(s, "reason", s.waitPhase(1, config.PhaseRolledBack).Status.Reason, "MoreRedirects")
}

func TestAHangingCandidateSoonLosesItsTraffic(t *testing.T) {
	slow(t)
	t.Parallel()
	const patient, impatient = 10 * time.Minute, 2 * time.Second
	for name, c := range map[string]struct {
		blueGreen bool
		timeout   time.Duration
	}{
		"canary, patient": {false, patient}, "canary, impatient": {false, impatient},
		"switch, patient": {true, patient}, "switch, impatient": {true, impatient},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			s.rate = 12
			if s.steps(timed(25, 5*time.Second)); c.blueGreen {
				s.switchAtOnce(5 * time.Second)
				// Stable may answer for a moment after the switch, and must not make up the step's requests.
				s.policy.Spec.Analysis.MinRequests = new(int32(100))
			}
			s.startWithBaseline(lab.Load{Timeout: c.timeout})
			s.setImage("v2-hang")
			run := s.waitVerdict(1)
			failed := s.load.Stop().Failures()
			if run.Status.Verdict.Check == "" || len(failed) == 0 {
				t.Fatalf("%d requests failed, and the verdict is %+v", len(failed), run.Status.Verdict)
			}
			// All its tries count, but not the pause between them, in which it had no traffic.
			var kept time.Duration
			for i := 1; i < len(failed); i++ {
				if gap := failed[i].Start.Sub(failed[i-1].Start); gap < 5*time.Second {
					kept += gap
				}
			}
			t.Logf("the candidate kept its traffic for %.1f s, and %d requests hung: %s", kept.Seconds(), len(failed), run.Status.Verdict.Message)
			if kept > 15*time.Second {
				t.Error("that is more than 15 s")
			}
		})
	}
}

func TestAnOutageOfBothAfterASwitchIsNoRollback(t *testing.T) {
	s := newScenario(t)
	s.switchAtOnce(6 * time.Second)
	s.startWithBaseline(lab.Load{})
	s.setImage("v2")
	s.waitServed(s.load, "v2")
	s.override("", "errors100")
	s.waitRun(1, "stable to fail too", func(r *config.RolloutRun) bool {
		return r.Status.Suspicion != nil && strings.Contains(r.Status.Message, "stable fails in the same way")
	})
	s.override("", "")
	s.waitPhase(1, config.PhasePromoted)
	s.waitEvents("TrafficWithdrawn", "TryingAgain")
}

func TestAShortRunWaitsForLatency(t *testing.T) {
	t.Parallel()
	for image, want := range map[string]config.Phase{"v2": config.PhasePromoted, "v2-slow1s": config.PhaseRolledBack} {
		t.Run(image, func(t *testing.T) {
			s := newScenario(t)
			s.steps(timed(50, time.Second))
			s.policy.Spec.Analysis.Compare.Latency = config.CompareLatency{Tolerance: 5, Warmup: &metav1.Duration{Duration: 4 * time.Second}}
			s.start()
			s.setImage(image)
			run := s.waitPhase(1, want)
			t.Log(run.Status.Message)
			if took := run.Status.Verdict.At.Sub(run.Status.Steps[0].StartedAt.Time); took < 4*time.Second {
				t.Errorf("the verdict came after %s, within the warm-up", took)
			}
			s.matches(run.Status.Message, `median latency|took over`)
		})
	}
}

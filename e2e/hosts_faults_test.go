package e2e

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

// A hostFault begins, and returns what ends it.
type hostFault func(*programScenario, *rig.Host) (end func())

func agentKilled(s *programScenario, h *rig.Host) func() {
	h.Kill()
	return func() { s.must(h.Start()) }
}

func hostCutOff(_ *programScenario, h *rig.Host) func() {
	h.Link.Off()
	return h.Link.On
}

// A hostPhase is a moment of a run, and the host that is needed most then.
type hostPhase struct {
	host int
	// reached is nil for the moment before the run starts.
	reached func(*config.RolloutRun) bool
}

// releaseWith has the fault begin in a phase, and last until the run has ended.
func (s *programScenario) releaseWith(fault hostFault, phase hostPhase, version string, run int, outcome config.Phase) {
	s.Helper()
	if phase.reached != nil {
		s.release(version)
		s.waitRun(run, "reached the phase", phase.reached)
	}
	end := fault(s, s.hosts[phase.host])
	s.release(version)
	s.waitPhase(run, outcome)
	end()
}

func TestAReleaseToHostsSurvivesAFaultInEachPhase(t *testing.T) {
	slow(t)
	t.Parallel()
	judging := hostPhase{0, func(r *config.RolloutRun) bool { return r.Status.ServingStep > 0 }}
	for faultName, fault := range map[string]hostFault{"killed": agentKilled, "cut": hostCutOff} {
		// Each has the phase for a bad release, and for a good one.
		for phaseName, phases := range map[string][2]hostPhase{
			"starting": {},
			"judging":  {judging, judging},
			"ending": {
				{0, func(r *config.RolloutRun) bool { return r.Status.Verdict != nil }},
				{3, func(r *config.RolloutRun) bool { return r.Status.CommittedAt != nil }},
			},
		} {
			t.Run(faultName+" "+phaseName, func(t *testing.T) {
				s := newScenario(t).onFourHosts()
				s.steps(timed(25, 8*time.Second))
				hurry := s.startWithDefaults()

				s.releaseWith(fault, phases[0], "v2-errors50", 1, config.PhaseRolledBack)
				s.waitEverywhere("v1")
				from := s.costLittle("v2-errors50", time.Time{})

				hurry()
				s.releaseWith(fault, phases[1], "v3", 2, config.PhasePromoted)
				s.waitEverywhere("v3")
				s.answersFromEveryHost("v3")
				equal(s, "the starts of v1", s.starts("v1"), []int{1, 1, 1, 1})
				equal(s, "the starts of v3", s.starts("v3"), []int{1, 1, 1, 1})
				s.allSucceeded(s.load, from)
			})
		}
	}
}

func TestBlueGreenOnHosts(t *testing.T) {
	slow(t)
	s := newScenario(t).onFourHosts()
	s.policy.Spec.Canary, s.policy.Spec.BlueGreen = nil, &config.BlueGreen{Preview: config.NewDuration(time.Second), Approval: true, KeepPrevious: config.NewDuration(10 * time.Second)}
	s.serve()
	s.attach()
	switched := func(run int, version string) {
		s.release(version)
		s.waitReason(run, config.ReasonAwaitingApproval)
		s.answersFromEveryHost("v1")
		s.approve(run, 1)
		s.waitRun(run, "switched", func(r *config.RolloutRun) bool { return r.Status.Weight == 100 })
		s.eventually(version+" to answer", func() bool { return s.load.Requests().Versions()[version] > 0 })
	}

	// Going back takes no agent.
	switched(1, "v2")
	var ends []func()
	for _, h := range s.hosts {
		ends = append(ends, agentKilled(s, h))
	}
	s.invoke("abort", "checkout").exits(0)
	s.waitPhase(1, config.PhaseRolledBack)
	s.answersFromEveryHost("v1")
	for _, end := range ends {
		end()
	}

	switched(2, "v3")
	end := hostCutOff(s, s.hosts[2])
	s.waitPhase(2, config.PhasePromoted)
	s.answersFromEveryHost("v3")
	end()
	s.waitEverywhere("v3")
	equal(s, "the starts of v1", s.starts("v1"), []int{1, 1, 1, 1})
	s.allSucceeded(s.load, time.Time{})
}

// kill ends a host's agent, and then its programs.
func (s *programScenario) kill(h *rig.Host) {
	s.Helper()
	h.Kill()
	s.perch("agent", "stop-programs", "--config", h.ConfigFile).exits(0, "stopped: ")
}

func TestADeadHostLeavesInSecondsAndIsNotBlamedOnTheRelease(t *testing.T) {
	slow(t)
	s := newScenario(t).onFourHosts()
	s.rate, s.policy.Spec.Watch.OnFault = 50, config.FaultUndo
	s.steps(gated(25))
	s.serve()
	s.attach()
	dies := func(h *rig.Host) {
		began := time.Now()
		s.kill(h)
		// A fault would show by then, and requests are counted again.
		s.must(rig.Sleep(s.ctx, 20*time.Second))
		failures := s.load.Requests().Since(began).Failures()
		if len(failures) == 0 || len(failures.Since(failures[0].Start.Add(6*time.Second))) > 0 {
			s.Fatalf("want failures for up to 6 s: %s", failures)
		}
		s.Logf("host %s cost %d requests, in %s", h.Name, len(failures), failures[len(failures)-1].Start.Sub(failures[0].Start))
	}

	s.release("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	dies(s.hosts[0])
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.approve(1, 1)
	s.waitClosed(1, config.PhasePromoted)

	dies(s.hosts[3])
	if watch := s.getPolicy().Status.Watch; watch == nil || watch.Fault != nil || watch.RecoveredAt != nil || len(s.runs()) > 1 {
		s.Errorf("there are %d runs, and the watch is %+v", len(s.runs()), watch)
	}
	s.must(s.hosts[0].Start())
	s.must(s.hosts[3].Start())
	s.waitEverywhere("v2")
}

func TestAHostMovesWithADrainAndAPromotionKeepsItsShare(t *testing.T) {
	slow(t)
	s := newScenario(t).onHosts("", "")
	s.steps(gated(100))
	s.serve()
	s.attach()
	s.clusterKubectl("", "patch", "host", s.hosts[0].Name, "--type=merge", "-p", `{"spec":{"address":"`+s.cluster.FreeHost()+`"}}`).exits(0)
	s.eventually("a second start", func() bool { return slices.Equal(s.starts("v1"), []int{2, 1}) })
	s.waitEverywhere("v1")
	s.answersFromEveryHost("v1")

	s.release("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	approved := time.Now()
	s.approve(1, 1)
	s.waitPhase(1, config.PhasePromoted)
	equal(s, "the share of v2 in its promotion", s.load.Requests().Since(approved).Share("v2"), 1.0)
	s.allSucceeded(s.load, time.Time{})
}

func TestAHostThatIsCutOffServesOnAndOneThatIsDownDoesNot(t *testing.T) {
	slow(t)
	s := newScenario(t).onHosts("", "", "")
	s.serve()
	s.attach()
	cut, down := s.hosts[0], s.hosts[1]
	pid := int(getFrom[config.HostProcess](s.scenario, config.HostNamespace(cut.Name), s.namespace+".checkout."+cut.Name+"."+s.getProgram().Status.Stable.Hash).Status.PID)

	// With no API server and no download, a new agent finds the process, and starts it again when it dies.
	cut.Link.Off()
	s.archives.Close()
	cut.Kill()
	s.must(cut.Start())
	equal(s, "the process has an ID", pid > 1, true)
	s.must(syscall.Kill(pid, syscall.SIGKILL))
	s.eventually("a second start", func() bool { return slices.Equal(s.starts("v1"), []int{2, 1, 1}) })

	s.kill(down)
	s.waitProgram("OutOfContact", "2 of 3")
	s.must(down.AwaitContact(s.ctx, config.ContactSilent))
	s.perch("doctor").says(" silent: ", cut.Name, down.Name, "Releases go on without them")
	s.eventually("the host that is down to leave the Service", func() bool { return s.getProgram().Status.Serving == 2 })
	s.must(rig.Sleep(s.ctx, settle))
	from, all := time.Now(), s.hosts
	s.hosts = []*rig.Host{cut, all[2]}
	s.answersFromEveryHost("v1")

	// With most hosts silent, a release would leave one to serve alone.
	s.invoke("restart", "checkout")
	s.waitPolicy(config.ConditionStalled, "HostsOutOfContact")
	s.hosts = all
	cut.Link.On()
	s.must(down.Start())
	s.waitPhase(1, config.PhasePromoted)
	s.waitEverywhere("v1")

	// A revoked host leaves at once.
	s.perch("host", "revoke", down.Name).exits(0)
	s.eventually("the revoked host to leave", func() bool { return s.getProgram().Status.Serving == 2 })
	s.must(rig.Sleep(s.ctx, settle))
	revoked := time.Now()
	s.allSucceeded(s.load, revoked)
	equal(s, "failures", s.load.Requests().Since(from).Failures().String(), lab.Requests{}.String())
	equal(s, "its answers", len(s.load.Requests().Since(revoked).Where(func(r lab.Request) bool { return r.Pod == down.Name })), 0)
}

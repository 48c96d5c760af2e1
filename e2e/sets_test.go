package e2e

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/podlogs"
)

func TestASetIsReleasedInPlace(t *testing.T) {
	forEachSet(t, func(s *scenario) {
		s.startSet()
		s.started("v1", 4)
		claims := s.claimUIDs()
		s.watchQuorum(3)

		s.contains(s.setImage("v2"), "Perch holds this template", "perch wait checkout")
		s.kubectl("rollout", "status", s.workloadName(), "--timeout=2m")
		if s.run(1).Status.CommittedAt == nil {
			s.Fatal("kubectl returned before the commit")
		}
		s.waitStable("v2")

		s.setImage("v3-crash")
		s.invoke("wait", "checkout").fails()
		s.waitRolledBackTo("v2")
		s.contains(s.kubectlFails("rollout", "status", s.workloadName(), "--timeout=1s"), "timed out")
		s.expectKeptLogs(s.run(2), func(e podlogs.Excerpt) bool { return strings.Contains(e.Text, "starting version v3") })
		s.started("v3-crash", 1)

		s.kubectl("rollout", "undo", s.workloadName())
		s.kubectl("rollout", "status", s.workloadName(), "--timeout=2m")
		s.waitStable("v2")
		s.started("v1", 4)
		s.started("v2", 5) // The four that were promoted, and the one that took its place back.
		if s.StatefulSet != nil {
			equal(s, "claims", len(claims), 4)
			equal(s, "the claims' UIDs", s.claimUIDs(), claims)
			s.noRequestFailed()
		}
	})
}

func TestASetsPodThatNeverTurnsReadyIsReplaced(t *testing.T) {
	slow(t)
	forEachSet(t, func(s *scenario) {
		s.Deployment.Annotations = map[string]string{keys.ProgressDeadline: "8s"}
		s.startSet()
		s.watchQuorum(3)
		s.setImage("v2-neverready")
		equal(s, "reason", s.waitPhase(1, config.PhaseRolledBack).Status.Verdict.Reason, "CandidateNotReady")
		s.waitRolledBackTo("v1")
		s.started("v2-neverready", 1)

		// The template is still the rejected one, and a pod that goes comes back as stable.
		s.kubectl("delete", "pod", s.podOf("v1").Name)
		s.waitPods("v1")
		s.started("v1", 6)
		s.started("v2-neverready", 1)
		s.contains(s.kubectl("get", "events", "--field-selector=reason=FailedDelete"), "ValidatingAdmissionPolicy", "this is expected")
	})
}

func TestASetsBudgetAndMinReadySecondsHold(t *testing.T) {
	slow(t)
	forEachSet(t, func(s *scenario) {
		const minReady = 3 * time.Second
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: s.meta("all"), Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(4)), Selector: s.Deployment.Spec.Selector,
		}}
		s.extra = append(s.extra, budget)
		s.startSet()
		s.kubectl("patch", s.workloadName(), "-p", `{"spec":{"minReadySeconds":3}}`)
		s.setImage("v2")
		s.waitRun(1, "a word about the budget", func(r *config.RolloutRun) bool { return strings.Contains(r.Status.Message, "PodDisruptionBudget all") })
		equal(s, "pods", s.versions(), "v1 v1 v1 v1")

		budget.Spec.MinAvailable = new(intstr.FromInt32(3))
		s.apply(budget)
		s.waitStable("v2")
		starts := s.cluster.StartedPods(s.namespace)[4:]
		equal(s, "new pods", len(starts), 4)
		stopping := time.Duration(s.Container().Lifecycle.PreStop.Sleep.Seconds) * time.Second
		for i := 1; i < len(starts); i++ {
			// Kubernetes records readiness to the second.
			if gap := starts[i].Time.Sub(starts[i-1].Time); gap < stopping+minReady-time.Second {
				s.Errorf("pod %s started %s after the one before", starts[i].Name, gap)
			}
		}
	})
}

func TestASetsConfigurationIsReleased(t *testing.T) {
	slow(t)
	forEachSet(t, func(s *scenario) {
		greet := s.greetFrom("ConfigMap")
		s.steps(gated(25))
		s.Service = lab.NewApp(s.namespace, "").Service // Only the test asks it.
		s.startSet()

		greet("bad-word")
		s.waitReason(1, config.ReasonAwaitingApproval)
		s.kubectl("delete", "pod", s.oldestPod().Name)
		s.waitPods("v1")
		equal(s, "greetings", s.greetings(), map[string]int{"old-word": 3, "bad-word": 1})
		s.command(1, `{"abort":true}`)
		s.waitRolledBackTo("v1")
		s.greets("checkout", 4, "old-word")

		greet("new-word")
		s.waitReason(2, config.ReasonAwaitingApproval)
		s.approve(2, 1)
		s.waitPhase(2, config.PhasePromoted)
		s.waitStable("v1")
		s.greets("checkout", 4, "new-word")
		s.started("v1", 4+3+4)
	})
}

func TestHelmWaitsForASet(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, helm := range map[string]helmProgram{"Helm 4": helm4, "Helm 3": helm3} {
		t.Run(name, func(t *testing.T) {
			forEachSet(t, func(s *scenario) {
				s.Deployment.Spec.Replicas = new(int32(1)) // Its only pod is then the candidate.
				upgrade := s.installChart(helm)
				upgrade("v2", "--wait").exits(0)
				if s.run(1).Status.CommittedAt == nil {
					s.Fatal("Helm returned before the commit")
				}
				s.waitStable("v2")
				if name == "Helm 4" {
					began := time.Now()
					upgrade("v3-crash", "--wait", "--timeout=1m").fails("was rolled back by run checkout-2")
					if time.Since(began) >= time.Minute {
						s.Error("Helm failed only at its timeout")
					}
				} else {
					upgrade("v3-crash", "--wait", "--timeout=20s").fails()
				}
				s.waitRolledBackTo("v2")
				s.started("v3-crash", 1)
				s.helmWith(helm, "rollback", "shop", "--wait", "--timeout=1m").exits(0)
				s.waitStable("v2")
				s.lacks(s.kubectl("get", s.workloadName(), "-o", "jsonpath={.status}"), "Stalled")
			})
		})
	}
}

func TestASetIsChangedInMidRun(t *testing.T) {
	slow(t)
	forEachSet(t, func(s *scenario) {
		s.steps(gated(25))
		s.startSet()
		s.setImage("v2")
		s.waitReason(1, config.ReasonAwaitingApproval)
		judged := s.podOf("v2").UID

		s.Container().Image = "demo:v2"
		s.pipe(s.yaml(s.Workload()), "replace", "-f", "-")
		if s.StatefulSet != nil {
			s.kubectl("scale", s.workloadName(), "--replicas=3")
			s.waitVersions("v1 v1 v2")
			s.kubectl("scale", s.workloadName(), "--replicas=4")
			s.waitVersions("v1 v1 v2 v1")
		} else {
			s.kubectl("delete", "pod", s.podOf("v1").Name)
			s.waitVersions("v1 v1 v1 v2")
			equal(s, "the judged pod", s.podOf("v2").UID, judged)
		}

		s.setImage("v3")
		s.waitPhase(1, config.PhaseSuperseded)
		s.waitReason(2, config.ReasonAwaitingApproval)
		s.waitVersions("v1 v1 v1 v3")

		s.kubectl("delete", "rolloutpolicy", "checkout")
		s.waitPods("v1")
		s.waitEvents("TemplateRestored")
		started := len(s.cluster.StartedPods(s.namespace))
		s.kubectl("rollout", "status", s.workloadName(), "--timeout=1m")
		equal(s, "the workload", s.getWorkload(), workloadState{4, "demo:v1", false})
		s.started("v3", 1)

		// The next deploy has no conflict, and really rolls out.
		s.Container().Image = "demo:v4"
		s.apply(s.Workload())
		s.kubectl("rollout", "status", s.workloadName(), "--timeout=2m")
		s.started("v4", 4)
		equal(s, "pods started", len(s.cluster.StartedPods(s.namespace)), started+4)
	})
}

func TestASetIsCreatedAgain(t *testing.T) {
	slow(t)
	forEachSet(t, func(s *scenario) {
		s.steps(gated(25))
		s.startSet()
		s.kubectl("delete", s.workloadName(), "--cascade=foreground")
		s.Container().Image = "demo:v2"
		s.contains(s.pipe(s.yaml(s.Workload()), "create", "-f", "-"), "remembers this "+s.Kind())
		s.waitReason(1, config.ReasonAwaitingApproval)
		s.eventually("four pods", func() bool { return len(strings.Fields(s.versions())) == 4 })
		s.started("v2", 1)
		s.approve(1, 1)
		s.waitStable("v2")
		s.started("v2", 4)
	})
}

func TestASetsFaultAfterPromotionIsUndone(t *testing.T) {
	slow(t)
	forEachSet(t, func(s *scenario) {
		s.policy.Spec.Watch.OnFault = config.FaultUndo
		s.startSet()
		s.setImage("v2")
		s.waitStable("v2")
		s.override("v2", "crash")
		s.contains(s.waitPhase(2, config.PhaseRolledBack).Status.Message, "failed after its promotion")
		s.waitRolledBackTo("v1")
		s.started("v2", 4)
		s.started("v1", 8)
	})
}

func TestADaemonSetsNodesChange(t *testing.T) {
	slow(t)
	s := newScenario(t).asSet(config.KindDaemonSet)
	addNode := func(name, pool string) {
		s.must(s.cluster.AddNode(s.ctx, s.namespace+name, map[string]string{"test": s.namespace, "pool": pool}, corev1.Taint{Key: s.namespace, Effect: corev1.TaintEffectNoSchedule}))
	}
	deploy := func(tag string, selector map[string]string) {
		s.Container().Image, s.Deployment.Spec.Template.Spec.NodeSelector = "demo:"+tag, selector
		s.apply(s.Workload())
	}
	addNode("-a", "old")
	addNode("-b", "old")
	addNode("-z", "new")
	s.steps(gated(1))
	s.Deployment.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: s.namespace, Operator: corev1.TolerationOpExists}}
	s.Deployment.Spec.Template.Spec.NodeSelector = map[string]string{"test": s.namespace, "pool": "old"}
	s.startSet()

	deploy("v2", map[string]string{"pool": "misspelt"})
	s.contains(s.waitPolicy(config.ConditionStalled, "NoReplicas").Message, "fits no node")
	equal(s, "pods", s.versions(), "v1 v1")

	deploy("v2", map[string]string{"test": s.namespace})
	s.waitReason(1, config.ReasonAwaitingApproval)
	addNode("-c", "old")
	s.eventually("stable on the new node", func() bool { return s.startedCount("v1") >= 3 && strings.Count(s.versions(), "v1") >= 2 })
	s.command(1, `{"abort":true}`)
	s.waitPolicy(config.ConditionStalled, "RolledBack")
	s.waitVersions("v1 v1 v1") // Stable is not meant for the new pool.
	s.started("v2", 1)

	deploy("v3", map[string]string{"test": s.namespace, "pool": "new"})
	s.waitReason(2, config.ReasonAwaitingApproval)
	equal(s, "pods", s.versions(), "v3 v1 v1 v1")
	s.approve(2, 1)
	s.waitStable("v3")
	s.started("v3", 1)
}

func TestADaemonSetThatSurgesIsHeld(t *testing.T) {
	slow(t)
	s := newScenario(t).asSet(config.KindDaemonSet)
	s.steps(gated(25))
	s.startSet()
	s.kubectl("patch", s.workloadName(), "-p", `{"spec":{"updateStrategy":{"rollingUpdate":{"maxSurge":2,"maxUnavailable":0}}}}`)
	s.watchQuorum(3)
	s.contains(s.setImage("v2"), "does not use maxSurge")
	s.waitReason(1, config.ReasonAwaitingApproval)
	equal(s, "pods", s.versions(), "v1 v1 v1 v2")
	s.approve(1, 1)
	s.waitStable("v2")
	s.started("v1", 4)
	s.started("v2", 4)
}

// It stops the controller, so it is not parallel. Both kinds go through each crash together.
func TestSetsOutliveTheControllerInEachPhase(t *testing.T) {
	slow(t)
	stateful := newSerialScenario(t).asSet(config.KindStatefulSet)
	daemon := stateful.neighbour().asSet(config.KindDaemonSet)
	daemon.Container().Lifecycle.PreStop.Sleep.Seconds = 3
	each := func(do func(*scenario)) { do(stateful); do(daemon) }
	crashIn := func(run int, phase config.Phase, meanwhile func()) {
		each(func(s *scenario) { s.waitPhase(run, phase) })
		stateful.cluster.Controller.Kill()
		each(func(s *scenario) { equal(s, "phase at the crash", s.run(run).Status.Phase, phase) })
		meanwhile()
		stateful.must(stateful.cluster.Controller.Restart(stateful.ctx))
	}
	each(func(s *scenario) { s.steps(gated(25)); s.startSet() })
	stateful.watchQuorum(3)

	each(func(s *scenario) { s.setImage("v2-start2s") })
	crashIn(1, config.PhasePreparing, func() {})
	each(func(s *scenario) { s.waitReason(1, config.ReasonAwaitingApproval) })
	crashIn(1, config.PhaseProgressing, func() {
		each(func(s *scenario) { s.kubectl("delete", "pod", s.podOf("v1").Name) })
		// A node gets the held template, and a volume gets stable.
		daemon.eventually("a new pod", func() bool { return daemon.startedCount("v2-start2s") == 2 })
		stateful.eventually("a new pod", func() bool { return stateful.startedCount("v1") == 5 })
	})
	each(func(s *scenario) { s.waitVersions("v1 v1 v1 v2-start2s") })
	stateful.started("v2-start2s", 1)

	each(func(s *scenario) { s.command(1, `{"abort":true}`) })
	crashIn(1, config.PhaseRollingBack, func() {})
	each(func(s *scenario) { s.waitRolledBackTo("v1") })

	each(func(s *scenario) { s.setImage("v3") })
	each(func(s *scenario) { s.waitReason(2, config.ReasonAwaitingApproval) })
	each(func(s *scenario) { s.approve(2, 1) })
	crashIn(2, config.PhasePromoting, func() {})
	each(func(s *scenario) { s.waitStable("v3"); s.started("v3", 4) })
	stateful.noRequestFailed()
}

func TestASetIsDetachedWhilePerchIsDown(t *testing.T) {
	slow(t)
	s := newSerialScenario(t).asSet(config.KindStatefulSet)
	s.steps(gated(25))
	s.startSet()
	s.setImage("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.cluster.Controller.Kill()
	s.Cleanup(func() { s.must(s.cluster.Controller.Restart(context.Background())) })

	s.kubectl("scale", s.workloadName(), "--replicas=3")
	s.waitVersions("v1 v1 v1")
	s.kubectl("scale", s.workloadName(), "--replicas=4")
	s.waitVersions("v1 v1 v1 v1")
	s.contains(s.kubectlFails("label", s.workloadName(), keys.Policy+"-", "--field-manager="+keys.DetachManager), "perch detach")
	s.invoke("detach", "checkout").exits(0, "has stable's (demo:v1) back")
	s.kubectl("rollout", "status", s.workloadName(), "--timeout=1m")
	s.started("v1", 5)
	s.started("v2", 1)
	s.lacks(s.kubectl("get", "controllerrevisions", "-o", "name"), "/perch-")
}

// It stops the controller, so it is not parallel.
func TestAHeldSetReplacesALostPodWhilePerchIsDown(t *testing.T) {
	slow(t)
	// One StatefulSet is in a run, and the other is rolled back. That one has its strategy as charts often write it, and keeps no history.
	running := newSerialScenario(t).asSet(config.KindStatefulSet)
	rejected, surging := running.neighbour().asSet(config.KindStatefulSet), running.neighbour().asSet(config.KindDaemonSet)
	greet, all := rejected.greetFrom("ConfigMap"), []*scenario{running, rejected, surging}
	rejected.Deployment.Spec.Template.Annotations = map[string]string{"note": "<é & \u2028>"}
	for _, s := range all {
		s.steps(gated(25))
		s.startSet()
	}
	rejected.kubectl("patch", rejected.workloadName(), "-p", `{"spec":{"revisionHistoryLimit":0,"updateStrategy":{"rollingUpdate":null}}}`)
	surging.kubectl("patch", surging.workloadName(), "-p", `{"spec":{"updateStrategy":{"rollingUpdate":{"maxSurge":"100%","maxUnavailable":0}}}}`)
	greet("bad-word")
	for _, s := range all {
		s.setImage("v2")
	}
	for _, s := range all {
		s.waitReason(1, config.ReasonAwaitingApproval)
	}
	rejected.command(1, `{"abort":true}`)
	rejected.waitRolledBackTo("v1")
	running.cluster.Controller.Kill()
	restart := sync.OnceFunc(func() { running.must(running.cluster.Controller.Restart(context.Background())) })
	running.Cleanup(restart)

	surging.kubectl("delete", "pod", surging.podOf("v1").Name, "--wait=false")
	running.kubectl("delete", "pod", "checkout-0", "checkout-3", "--wait=false")
	rejected.kubectl("delete", "pod", "--all", "--wait=false")
	for _, s := range []*scenario{running, rejected} {
		s.waitVersions("v1 v1 v1 v1")
		s.started("v2", 1)
		s.contains(s.kubectlFails("rollout", "status", s.workloadName(), "--timeout=1s"), "timed out")
	}
	equal(rejected, "greetings", rejected.greetings(), map[string]int{"old-word": 4})
	surging.started("v2", 2) // The candidate's, and one on the node that had none.
	equal(surging, "pods", len(surging.livePods()), 4)

	// Perch takes stable's pods as they are.
	restart()
	started := rejected.startedCount("v1")
	greet("old-word")
	rejected.kubectl("rollout", "undo", rejected.workloadName())
	for _, s := range []*scenario{running, surging} {
		s.waitVersions("v1 v1 v1 v2")
		s.approve(1, 1)
	}
	rejected.waitStable("v1")
	rejected.started("v1", started)
	running.waitStable("v2")
	surging.waitStable("v2")
	for _, s := range all {
		s.lacks(s.kubectl("get", "controllerrevisions", "-o", "name")+s.kubectl("get", "pods", "--show-labels"), "/perch-", keys.Occupies)
	}
}

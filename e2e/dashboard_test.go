//go:build browser

package e2e

import (
	"context"
	"testing"

	"github.com/perch-delivery/perch/config"
)

// TestDashboard plays each scene in a window of its own. The scenes are in the files named browser_*.
func TestDashboard(t *testing.T) {
	chromium := startChromium(t)
	scenes := map[string]scene{
		"approval": watchAndApprove, "rollback": readARollback, "paused approval": approveAPausedRun, "changes": nameWhatChanged, "pods": dateThePodsFigures,
		"rehearsal": watchARehearsal, "search": searchByName, "deleted run": explainADeletedRun,
		"teams": keepTeamsApart, "sites": keepOtherSitesOut, "one namespace": showOneNamespacesHistory,
		"lost rights": outlastLostRights, "outage": outlastAnOutage,
		"expiry": signInAgainAfterExpiry, "sign-out": staySignedOut,
	}
	for name, hold := range holds {
		scenes["held by "+name] = hold.needsAPerson
	}
	for name, loss := range losses {
		scenes["no "+name] = loss.afterARollback
	}
	for name, play := range scenes {
		t.Run(name, func(t *testing.T) { play(newScenario(t), chromium) })
	}
	t.Run("held pipeline", func(t *testing.T) { showAHeldPipeline(newPipelineScenario(t, "staging"), chromium) })
}

type scene func(s *scenario, chromium context.Context)

func rowOf(kind, namespace, name string) string {
	return `tr[id="` + kind + "/" + namespace + "/" + name + `"]`
}

func serviceRow(namespace string) string { return rowOf("service", namespace, "checkout") }

func runRow(s *scenario, number int) string { return rowOf("run", s.namespace, s.runName(number)) }

// look starts a dashboard, and opens a window on the scenario's services.
func look(s *scenario, chromium context.Context, args ...string) (dashboard, *window) {
	d := startDashboard(s, args...)
	w := newWindow(s, chromium, d.home)
	w.open(d.home + "/?namespace=" + s.namespace)
	return d, w
}

// startSmall guards an app of two pods that gets no requests.
func (s *scenario) startSmall() {
	s.Helper()
	s.Deployment.Spec.Replicas = new(int32(2))
	s.steps(gated(50))
	s.apply(s.Objects()...)
	s.attach()
}

// releaseAndAbort applies the app as it is now, and rolls that run back.
func (s *scenario) releaseAndAbort(number int) {
	s.Helper()
	s.apply(s.Objects()...)
	s.waitPhase(number, config.PhaseProgressing)
	s.command(number, `{"abort":true}`)
	s.waitClosed(number, config.PhaseRolledBack)
	s.waitPolicy(config.ConditionStalled, "RolledBack")
}

// startRolledBack leaves a small app whose run 1, of v2, was rolled back.
func (s *scenario) startRolledBack() {
	s.Helper()
	s.startSmall()
	s.Container().Image = "demo:v2"
	s.releaseAndAbort(1)
}

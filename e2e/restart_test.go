package e2e

import (
	"testing"

	"github.com/perch-delivery/perch/config"
)

// These stop the controller, which the other scenarios share, so they are not parallel.

func TestKilledInMidRollback(t *testing.T) {
	s := newSerialScenario(t)
	s.policy.Spec.Timing.Drain = config.NewDuration(3 * settle)
	s.startHeldAt(50)
	s.command(1, `{"abort":true}`)
	s.waitPhase(1, config.PhaseRollingBack)
	controller.Kill()
	equal(s, "phase at the crash", s.run(1).Status.Phase, config.PhaseRollingBack)
	s.must(controller.Restart(s.ctx))
	s.heldOn("v1")
	equal(s, "runs", len(s.runs()), 1)
	s.noRequestFailed()
}

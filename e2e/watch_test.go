package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
)

// promoteAndBreak releases v2, which then begins to fail most of its requests.
func (s *scenario) promoteAndBreak() {
	s.Helper()
	s.setImage("v2")
	s.waitStable("v2")
	s.override("v2", "errors64")
}

func TestAFaultAfterPromotionIsAlertedAndCanBeUndone(t *testing.T) {
	s := newScenario(t)
	pager := s.channel("pager", "pagerDuty")
	s.start()
	s.promoteAndBreak()
	undo := "perch undo checkout -n " + s.namespace + " --from 1"
	s.contains(s.waitPolicy(config.ConditionStalled, config.ReasonFailedAfterPromotion).Message, "demo:v2", "checkout-1", undo)
	pager.waitTaken("is failing since its promotion", "checkout-1", "demo:v2", "compare.errors", undo)

	// Two people may paste the command at once, and a third one late.
	s.invoke("undo", "checkout", "--from", "1").exits(0)
	s.invoke("undo", "checkout", "--from", "1")
	s.waitStable("v1")
	s.invoke("undo", "checkout", "--from", "1").exits(1, "nothing was undone")
	s.invoke("history", "checkout").exits(0, "Promoted, undone", "failed after its promotion", "an undo")
	pager.waitTaken(`"resolve"`)
	pager.expectTaken(2)
	s.invoke("undo", "checkout").exits(1, "no run on record")
	s.invoke("undo", "checkout", "--to", "1").exits(1, "was undone")
}

func TestAPolicyCanUndoAFaultByItself(t *testing.T) {
	s := newScenario(t)
	s.policy.Spec.Watch.OnFault = config.FaultUndo
	slack := s.channel("slack", "slack")
	s.start()
	s.promoteAndBreak()
	run := s.waitPhase(2, config.PhaseRolledBack)
	s.contains(run.Status.Message, "failed after its promotion")
	s.waitRolledBackTo("v1")
	slack.waitTaken("was rolled back", "demo:v2", "all traffic since its promotion")
	slack.expectTaken(1)
	for _, r := range s.load.Requests().Failures() {
		if r.Version != "v2" || r.Start.After(run.Status.EndedAt.Time) {
			t.Fatalf("a request failed that v2 did not answer: %+v", r)
		}
	}
}

func TestAWatchEndsByItself(t *testing.T) {
	s := newScenario(t)
	s.policy.Spec.Watch.For = config.NewDuration(8 * time.Second)
	s.start()
	s.setImage("v2")
	s.eventually("the watch to begin", func() bool { return s.getPolicy().Status.Watch != nil })
	s.eventually("the watch to end", func() bool { return s.getPolicy().Status.Watch == nil })
	if message := s.waitPolicy(config.ConditionReady, "Guarding").Message; !strings.Contains(message, "demo:v2") {
		t.Errorf("the policy says: %s", message)
	}
}

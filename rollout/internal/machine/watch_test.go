package machine

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

func TestAPromotedVersionIsWatched(t *testing.T) {
	const alerts, undoes = "its version has failed", "the promoted version has failed"
	fails := func(w *world) { w.Judgement = evidence.Result{Verdict: evidence.Suspect, Check: "compare.errors"} }
	failed := func(w *world) { w.Policy.Status.Watch.Fault = &config.Fault{Check: "compare.errors"} }
	undo := func(w *world) { w.Policy.Spec.Watch.OnFault = config.FaultUndo }
	later := func(w *world) { w.Now = w.Now.Add(time.Hour) }
	down := func(w *world) {
		stableIsDown(w)
		timers{&w.Policy.Status.Marks}.startAt(timerPromotedDown, noon.Add(-time.Minute))
	}
	for _, c := range []struct {
		name    string
		given   func(*world)
		reason  reason.Reason
		write   string
		watched bool
	}{
		{"all is well", all(), reason.Guarding, "", true},
		{"its time is up", later, reason.Guarding, "", false},
		{"its requests fail", fails, reason.FailedAfterPromotion, alerts, true},
		{"its pods have just gone down", stableIsDown, reason.Guarding, "", true},
		{"its pods stay down", down, reason.FailedAfterPromotion, alerts, true},
		{"a fault outlasts the time", all(failed, later), reason.FailedAfterPromotion, alerts, true},
		{"it recovers", all(failed, verdict(evidence.Pass)), reason.Guarding, "", true},
		{"a crash loop is not over after two minutes", crashedAgo(2 * time.Minute), reason.FailedAfterPromotion, alerts, true},
		{"but after ten", crashedAgo(10 * time.Minute), reason.Guarding, "", true},
		{"the policy undoes a fault", all(fails, undo), reason.Starting, undoes, true},
		{"an undo is never undone", all(fails, undo, func(w *world) { w.run().Spec.Undo = true }), reason.FailedAfterPromotion, alerts, true},
		{"a new release begins", (*world).hold, reason.Starting, "the template is new", false},
		{"a fault stays on record while its fix is tried", all(failed, (*world).hold), reason.Starting, "the template is new", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := idleWorld()
			w.Runs = []config.RolloutRun{{ObjectMeta: metav1.ObjectMeta{Name: "app-1"}, Status: config.RolloutRunStatus{Phase: config.PhasePromoted}}}
			w.Policy.Status.Watch = &config.WatchStatus{Run: "app-1", Hash: "stable", Until: metav1.NewMicroTime(noon.Add(time.Minute))}
			c.given(w)
			plan, _ := w.reconcile()
			var write string
			if len(plan.Changes) > 0 {
				write = plan.Changes[0].Why
			}
			got := meta.FindStatusCondition(w.Policy.Status.Conditions, config.ConditionReady)
			if watched := w.Policy.Status.Watch != nil; got.Reason != string(c.reason) || write != c.write || watched != c.watched {
				t.Errorf("got %s, %q, watched %v: %s", got.Reason, write, watched, got.Message)
			}
		})
	}
}

func crashedAgo(ago time.Duration) func(*world) {
	return func(w *world) {
		w.Policy.Status.Watch.Fault = &config.Fault{Reason: string(reason.CandidateCrashing)}
		for i := range w.workload.Stable.Live {
			w.workload.Stable.Live[i].Created, w.workload.Stable.Live[i].ReadinessChanged = w.Now.Add(-time.Hour), w.Now.Add(-ago)
		}
	}
}

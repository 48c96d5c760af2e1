package machine

import (
	"slices"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

func limit(share float64) func(*world) { return func(w *world) { w.Judgement.Limit = share } }

func TestTheAnalysisLimitsTheCandidatesTraffic(t *testing.T) {
	limited := func(w *world) { w.status().Weight, w.status().WeightLimit, w.settings["weight"] = 1, 1, "1" }
	settled := func(w *world) { w.started(timerEndpoints, time.Minute) }
	check(t, []transition{
		{"no traffic before the analysis has answered", Scaling, verdict(evidence.Pending, settled), Scaling, reason.Settling, ""},
		{"a doubt takes most of it away", Judging, limit(0.01), Shifting, reason.Shifting, "weight 1"},
		{"a limit near the weight is ignored", Judging, limit(0.08), Judging, reason.Judging, ""},
		{"a limited step does not pass", Judging, all(limited, limit(0.01), timeIsUp), Judging, reason.WeightLimited, ""},
		{"the limit stands while the metrics are down", Judging, verdict(evidence.Unavailable, limited), Judging, "AnalysisUnavailable", ""},
		{"the step's time begins again with its weight", Judging, all(limited, timeIsUp), Shifting, reason.Shifting, "weight 10"},
	})
	w := at(Scaling)
	verdict(evidence.Prepared, settled, limit(0.005))(w)
	if w.reconcile(); w.status().Weight != 0.5 || w.status().Steps[0].Weight != 10 {
		t.Errorf("the first contact has %+v", w.status())
	}
}

func TestDefaultStepsAreFittedAndWidenedIfTheyBringNoRequests(t *testing.T) {
	w := at(Scaling)
	w.run().Spec.Policy, w.run().Spec.DefaultSteps = config.RolloutPolicySpec{Service: "app"}.WithDefaults(), true
	w.started(timerEndpoints, time.Minute)
	w.Judgement = evidence.Result{Verdict: evidence.Prepared, Rate: 2000}
	w.reconcile()
	if w.reconcile(); w.status().Weight != 0.1 || len(w.status().Weights) != 4 {
		t.Fatalf("got %+v", w.status())
	}
	w.settings["weight"], w.traffic.Edited, w.Judgement = "0.1", true, evidence.Result{Verdict: evidence.NoData, Step: 1}
	w.started(timerShifted, 2*time.Minute)
	if w.reconcile(); !slices.Equal(w.status().Weights, []float64{5, 25, 50}) || StateOf(w.status()) != Scaling {
		t.Errorf("got %+v", w.status())
	}
}

// A run that an earlier release of Perch began has no record of that preparation.
func TestASecondTryDoesNotWaitForTheAnalysisToBePrepared(t *testing.T) {
	w := at(CheckingStable)
	timers{&w.status().Marks}.stop(timerPrepared)
	w.Judgement = evidence.Result{Verdict: evidence.Cleared, Step: 1}
	if w.reconcile(); unexposed(w.status()) || w.status().Steps[0].FirstTriedAt == nil {
		t.Errorf("got %+v", w.status())
	}
}

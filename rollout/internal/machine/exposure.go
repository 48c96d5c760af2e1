package machine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// prepareAnalysis waits, before the candidate's first request, until the analysis has seen the Service's traffic.
// That decides the default weights, and how much of its first step the candidate gets at once.
func (r *release) prepareAnalysis() *report {
	status, j := r.status, r.in.Judgement
	if !unexposed(status) || r.timers.running(timerPrepared) {
		return nil
	}
	if j.Verdict == evidence.Pending {
		return waiting(reason.Settling, "reading the Service's traffic")
	}
	if r.rehearsing() {
		if wait := r.awaitSurvey(); wait != nil {
			return wait
		}
	}
	r.start(timerPrepared)
	if status.Evidence = cmp.Or(j.Checkpoint.DeepCopy(), status.Evidence); r.Run.Spec.Method == "" {
		status.WeightLimit = 100 * j.Limit
	}
	if j.Indirect {
		r.warn(r.in.Run(), reason.TargetsOutOfReach, "Requests are counted in "+j.Measurements.Source)
	}
	if !r.Run.Spec.DefaultSteps {
		return nil
	}
	weights := steps.DefaultWeights(j.Rate, *r.Spec.Analysis.MinRequests)
	if r.rehearsing() {
		weights = []float64{min(weights[0], steps.MaxRehearsed)}
	}
	r.useWeights(weights)
	return waiting(reason.Settling, "fitting the steps to the Service's traffic")
}

// unexposed reports whether the candidate has yet to get its first traffic.
func unexposed(status *config.RolloutRunStatus) bool {
	timers := timers{&status.Marks}
	return status.Step == 1 && status.ServingStep == 0 && status.Suspicion == nil && (!timers.running(timerRestarted) || !timers.running(timerPrepared))
}

func (r *release) useWeights(weights []float64) {
	r.status.Weights, r.status.Steps[0].Weight = weights, weights[0]
}

// widenFirstStep starts the step again with the usual weights, if a smaller default one has not brought the requests that it should have.
// The traffic may have fallen, or much of it may not come through the routes.
func (r *release) widenFirstStep() *report {
	status, j := r.status, r.in.Judgement
	if status.Step != 1 || len(status.Weights) == 0 || j.Verdict != evidence.NoData || j.Measurements.Candidate.Requests >= int64(*r.Spec.Analysis.MinRequests) {
		return nil
	}
	usual := steps.DefaultWeights(0, 0)
	if status.Weights[0] >= usual[0] || r.frozen() != nil || !r.passed(r.startWait(timerShifted, 2*r.step(1).For)) {
		return nil
	}
	r.recordMeasurements()
	r.useWeights(usual)
	r.restartStep()
	return waiting(reason.Shifting, "%s had too few requests, and starts again with %s", r.position(), r.step(1))
}

// followLimit takes over the analysis's limit on the candidate's traffic. A change has to reach the gateway like a new step's weight.
func (r *release) followLimit() {
	status, j := r.status, r.in.Judgement
	if r.Run.Spec.Method != "" {
		return // Only a route's weight can be limited.
	}
	if slices.Contains([]evidence.Verdict{"", evidence.Pending, evidence.Prepared, evidence.Unavailable}, j.Verdict) {
		return // The last limit stands until there is news.
	}
	if status.ServingStep == 0 || j.Verdict == evidence.Suspect {
		if j.Verdict == evidence.Cleared {
			status.WeightLimit = 100 * j.Limit
		}
		return
	}
	step, was := r.step(status.ServingStep), r.weightOf(r.step(status.ServingStep))
	if steps.Limited(step.Weight, 100*j.Limit) > was && r.frozen() != nil {
		return // A freeze lets the candidate's share fall, but not rise.
	}
	if status.WeightLimit = 100 * j.Limit; r.weightOf(step) == step.Weight {
		status.WeightLimit = 0
	} else {
		status.WeightLimit = r.weightOf(step)
	}
	if now := r.weightOf(step); now != was && status.Weight == was {
		r.timers.stop(timerShifted)
		r.event(r.in.Run(), reason.WeightLimited, fmt.Sprintf("The candidate has %g%% of traffic, of its step's %g%%", now, step.Weight))
	}
}

// weightOf is a step's weight under the limit. Only a weight step can be limited.
func (r *release) weightOf(step steps.Step) float64 {
	if step.Kind != config.StepWeight {
		return step.Weight
	}
	return steps.Limited(step.Weight, r.status.WeightLimit)
}

// awaitFullWeight keeps a step from ending while its candidate has less than the step's traffic.
// It returns nil if what the analysis is waiting for says more.
func (r *release) awaitFullWeight(step steps.Step, analysis *report) *report {
	if step.Kind == config.StepPods || r.status.Weight >= step.Weight || (analysis != nil && analysis.reason != reason.Judging) {
		return nil
	}
	return cmp.Or(r.frozen(), waiting(reason.WeightLimited, "%s: the candidate has only %g%% of traffic, until the metrics show that it does well", r.position(), r.status.Weight))
}

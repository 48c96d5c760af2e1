package machine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// runSteps takes a run with no verdict through its steps. blocked, if set, is why it must stay as it is.
func (r *release) runSteps(blocked *report) *report {
	if r.state() == Pending {
		if wait := r.begin(); wait != nil {
			// A Service that was written for the new version must go on leading to stable, however long the run waits.
			r.do(r.traffic.Pin(Unpinned))
			return wait
		}
	}
	r.wakeAfter(maxPoll)
	r.followStableDown()
	served := r.serve()
	switch state := r.state(); {
	case blocked != nil:
		return blocked
	case r.workloadIs.Replicas == 0:
		return r.noReplicas()
	case state == CheckingStable:
		return r.checkStable(served)
	case state == Scaling:
		return r.scaleForStep(served)
	case state == Shifting || served.err != nil:
		if wait := r.awaitShift(served); wait != nil {
			return wait
		}
	}
	if r.rehearsing() {
		return r.awaitFigures()
	}
	return r.judgeStep()
}

// begin is the action of the state Pending.
func (r *release) begin() *report {
	if r.workloadIs.Replicas == 0 {
		return r.noReplicas()
	}
	if p := r.problem(); p != nil {
		return r.stallOn(p, "%s")
	}
	if wait := r.awaitGates(); wait != nil {
		return wait
	}
	if wait := r.awaitStableStart(); wait != nil {
		return wait
	}
	r.status.StableRestartsBefore = r.workloadIs.Stable.Restarts
	if span := rejectedCutovers(r.in.Runs, r.Run); !span.From.IsZero() {
		// It is stored now, since older runs may be deleted during this one.
		r.timers.startAt(timerRejectedFrom, span.From)
		r.timers.startAt(timerRejectedUntil, span.To)
	}
	r.nextStep()
	return nil
}

func (r *release) noReplicas() *report {
	return waiting(reason.NoReplicas, "%s is scaled to zero: the new version is judged when there are pods", r.workloadIs.Title())
}

// awaitStableStart waits until there is a stable version to compare with, or it is clear that there will be none.
func (r *release) awaitStableStart() *report {
	if r.workloadIs.Stable.Ready() > 0 || r.stableDown() {
		return nil
	}
	r.wakeAfter(time.Second)
	return waiting(reason.WaitingForStable, "waiting for stable's pods to start")
}

func (r *release) nextStep() {
	step := r.step(r.status.Step + 1)
	r.status.Step++
	r.status.Steps = append(r.status.Steps, config.StepStatus{Kind: step.Kind, Weight: step.Weight})
	r.stopStepTimers()
}

// restartStep leaves the candidate with no traffic. Its step begins again, and lasts its full time.
func (r *release) restartStep() {
	step := &r.status.Steps[r.status.Step-1]
	if r.start(timerRestarted); step.StartedAt != nil {
		r.start(timerPrepared) // The analysis has begun, so it is too late to prepare it.
	}
	step.FirstTriedAt = cmp.Or(step.FirstTriedAt, step.StartedAt)
	r.status.ServingStep, r.status.Weight, step.StartedAt = 0, 0, nil
	r.followDraw()
	r.stopStepTimers()
}

func (r *release) stopStepTimers() {
	r.timers.stop(timerSizing, timerEndpoints, timerShifting, timerShifted, timerNoData, timerQuiet)
}

// followStableDown gives the candidate all routed traffic while stable is down, once the candidate can carry it.
func (r *release) followStableDown() {
	status, down := r.status, r.stableDown()
	if down {
		r.start(timerStableDown)
	}
	if status.ServingStep == 0 {
		return
	}
	switch step := r.step(status.ServingStep); {
	case !down || step.Kind != config.StepWeight:
		status.Weight = r.weightOf(step)
	case status.Weight < 100 && r.workloadIs.Candidate.readyBehind(r.trafficIs.Candidate) >= r.workloadIs.Replicas:
		r.warn(r.in.Run(), reason.CandidateTakesOver, "Stable has no ready pod, so the candidate has all traffic while it is judged")
		status.Weight = 100
	}
}

// served says whether the Services and routes already were as the serving step wants them.
type served struct {
	pinned, shifted bool
	// err is why a route cannot take the step.
	err error
}

func (s served) inForce() bool { return s.pinned && s.shifted }

// serve keeps the Services, the routes and the candidate as the serving step wants them.
func (r *release) serve() served {
	w := r.workloadIs
	pin := r.do(r.traffic.Pin(r.servingHash()))
	r.followDraw()
	shift, err := r.traffic.Shift(r.status.ServingStep, r.serving())
	if r.do(shift).Pending && !r.trafficIs.Edited {
		// Another tool has reset the routes. Time without traffic says nothing about the candidate.
		r.timers.stop(timerShifted)
	}
	// Before the pin, the user's Services would lead to the candidate's instances as soon as they were ready.
	if !pin.Pending || w.Candidate.Exists {
		r.do(r.traffic.Expose(w.Candidate.Ready() > 0))
		if t := r.trafficIs; t.Selected {
			r.status.CandidateService, r.status.Ports = t.Candidate.Name, t.Ports
		}
		switch {
		case w.Replicas == 0:
			r.growCandidate(0)
		case r.trafficIs.Unsteered && !r.timers.running(timerAdmitted):
			if w.Candidate.Exists {
				r.do(r.workload.ScaleCandidate(0))
			}
		case r.trafficIs.Unsteered || w.Candidate.Count() > 0 || r.awaitStableStart() == nil:
			r.forgetOldEvictions()
			r.growCandidate(r.neededInstances() + r.spareInstances())
		}
	}
	return served{pinned: !pin.Pending, shifted: !shift.Pending, err: err}
}

// scaleForStep is the action of the state Scaling. It gives the candidate the step's traffic once it has the instances for it.
func (r *release) scaleForStep(served served) *report {
	status, step := r.status, r.step(r.status.Step)
	if !served.pinned && r.workloadIs.Candidate.Exists && r.in.WriteError == "" {
		// Another tool has reset a Service, and the candidate may be behind it. That is repaired first.
		return waiting(reason.Shifting, "%s: pinning %s again", r.position(), r.trafficIs.Own.Title())
	}
	var wait *report
	switch {
	case r.Run.Spec.Method != "" && status.ServingStep > 0:
		wait = r.awaitGates() // More instances are more traffic, so they start only once the step has begun.
	case r.trafficIs.Unsteered:
		wait = r.startUnsteered()
	default:
		wait = r.awaitRoom()
	}
	if wait != nil {
		return wait
	}
	if r.Run.Spec.Method != "" {
		r.start(timerAdmitted)
	}
	status.Phase, status.ServingStep = config.PhaseProgressing, status.Step
	status.Steps[status.Step-1].StartedAt = r.now()
	if status.Weight < 100 {
		status.Weight = r.weightOf(step)
	}
	r.event(r.in.Run(), reason.StepStarted, fmt.Sprintf("%s: the candidate has %s", r.position(), step))
	return waiting(reason.Shifting, "%s: giving the candidate %s", r.position(), r.serving())
}

// awaitRoom waits until the candidate can carry the step's traffic, and may have it.
func (r *release) awaitRoom() *report {
	if wait := r.awaitStableStart(); wait != nil {
		return wait
	}
	if wait := r.awaitCandidate(r.neededInstances()); wait != nil {
		return wait
	}
	if r.status.ServingStep == 0 {
		if wait := r.awaitEndpoints(); wait != nil {
			return wait
		}
	}
	return r.awaitPermission()
}

// awaitEndpoints gives the gateway time to learn the candidate's endpoints, before its requests are sent or counted.
func (r *release) awaitEndpoints() *report {
	if r.passed(r.startClusterWait(timerEndpoints, r.Spec.Timing.Settle.Get())) {
		return nil
	}
	return waiting(reason.Settling, "the candidate is ready; giving the gateway time to learn its endpoints")
}

// awaitPermission waits for all that comes before more traffic: hooks, gates and the analysis.
func (r *release) awaitPermission() *report {
	if r.status.ServingStep == 0 {
		if wait := r.runHooks(config.BeforeTraffic, 0); wait != nil {
			return wait
		}
	}
	if wait := r.awaitGates(); wait != nil {
		return wait
	}
	return r.prepareAnalysis()
}

// awaitShift is the action of the state Shifting. It waits until the gateway, or the Service's endpoints, show the step.
func (r *release) awaitShift(served served) *report {
	if r.Run.Spec.Method != "" {
		if wait := r.awaitCandidate(r.neededInstances()); wait != nil {
			return wait
		}
	}
	var pending string
	switch own := r.trafficIs.Own; {
	case served.err != nil:
		pending = served.err.Error()
	case !served.inForce() && r.in.WriteError == "":
		return waiting(reason.Shifting, "%s: giving the candidate %s", r.position(), r.serving())
	case !served.inForce():
		pending = "writing routes and Services"
	case r.trafficIs.Unsteered:
	case r.serving().Kind == config.StepPods && r.workloadIs.Candidate.readyBehind(own) == 0:
		pending = "its pods are not yet among the endpoints of " + own.Title()
	case r.trafficIs.Unconfirmed != "":
		pending = "the gateway has not reported on " + r.trafficIs.Unconfirmed
	case r.serving().Kind == config.StepCutover && r.workloadIs.Candidate.behind(own) < max(1, int32(len(own.Endpoints))):
		pending = "the endpoints of " + own.Title() + " have not switched"
	}
	if pending == "" {
		r.start(timerShifted)
		r.timers.stop(timerShifting)
		return nil
	}
	if r.passed(r.startClusterWait(timerShifting, r.workloadIs.ProgressDeadline)) {
		return r.conclude(config.PhaseRolledBack,
			because(reason.TrafficNotShifted, "traffic could not be shifted within the %s's progress deadline: %s", r.workloadIs.Kind, pending))
	}
	r.poll(timerShifting)
	return waiting(reason.Shifting, "%s: giving the candidate %s: %s", r.position(), r.serving(), pending)
}

// judgeStep is the action of the state Judging. The step ends once its time is up, the analysis has passed and each gate is open.
func (r *release) judgeStep() *report {
	status, all, settle := r.status, steps.OfRun(r.Run), r.Spec.Timing.Settle.Get()
	step, last := all[status.Step-1], int(status.Step) == len(all)
	// Hooks are started first, since a load test may be what makes the traffic.
	var hooks *report
	if r.passed(r.startClusterWait(timerShifted, settle)) {
		hooks = r.runHooks(config.DuringSteps, status.Step)
	}
	if wait := r.widenFirstStep(); wait != nil {
		return wait
	}
	result, analysis := r.awaitAnalysis(step, r.passed(r.startClusterWait(timerShifted, max(step.For, settle))))
	if wait := cmp.Or(r.awaitFullWeight(step, analysis), analysis, hooks, r.missingApproval(step)); wait != nil {
		return wait
	}
	if wait := r.awaitGates(); wait != nil {
		return wait
	}
	if last {
		if wait := cmp.Or(r.runHooks(config.BeforePromotion, 0), r.awaitGroup()); wait != nil {
			return wait
		}
	}
	status.Steps[status.Step-1].EndedAt, status.Steps[status.Step-1].Result = r.now(), result
	r.recordMeasurements()
	if last {
		return r.conclude(config.PhasePromoted, because(reason.Passed, "passed every step: %s", result))
	}
	r.nextStep()
	return waiting(reason.StepPassed, "step %d has passed: %s", status.Step-1, result)
}

package machine

import (
	"cmp"
	"strings"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// A rehearsal is a run whose candidate is a copy of stable. It takes the first step and withdraws as any run does, and notes
// what it sees. It ends at the first sign of trouble, since there is nothing to gain from a second try.

const (
	// rehearsalRequests is how many requests must be due to the copy for its share to be known well.
	rehearsalRequests = 100
	// rehearsalLength is the least time for which the share is measured.
	rehearsalLength = 10 * time.Second
	// rehearsalPatience is how long a source may fail, or miss requests that another preset finds.
	rehearsalPatience = 10 * time.Second
	// slowestGateway is the longest that a gateway is given to report on a route, or to act on it.
	slowestGateway = time.Minute
)

func (r *release) confirmWithin() time.Duration {
	return min(slowestGateway, r.Run.Spec.Rehearsal.Limit.Get())
}

// rehearse is one reconcile of a rehearsal.
func (r *release) rehearse() *report {
	status, w := r.status, r.workloadIs
	if status.Phase == "" {
		status.Phase, status.Rehearsal = config.PhasePreparing, &config.RehearsalStatus{}
		r.event(r.in.Run(), reason.Started, "Rehearsing with a copy of "+Images(r.Run.Spec.Stable))
	}
	if w.Guarded && w.Accepted && !w.Paused {
		r.trackConfig() // A change of configuration is a new version, which ends the rehearsal.
	}
	if status.Verdict == nil {
		r.noteTraffic()
		if end := cmp.Or(r.rehearsalInterrupted(), r.rehearsalFailed()); end != nil {
			r.conclude(config.PhaseRehearsed, *end)
		}
	}
	var latest *report
	switch r.state() {
	case Ended:
		latest = r.close()
	case Withdrawing:
		r.fitWaitsToGateway()
		latest = r.withdraw()
	default:
		if latest = r.runSteps(nil); latest.condition == config.ConditionStalled {
			latest = r.conclude(config.PhaseRehearsed, cause{reason: latest.reason, message: latest.message})
		}
	}
	r.keepStable()
	return latest
}

func (r *release) rehearsalInterrupted() *cause {
	w, spec := r.workloadIs, &r.Run.Spec
	var why string
	switch frozen := r.frozen(); {
	case w.Leaving, !r.RehearsalWanted(), r.Run.DeletionTimestamp != nil, spec.Abort:
		why = "it was cancelled"
	case !w.Guarded:
		why = "the " + w.Kind + " was deleted"
	case !w.Accepted, r.Policy.Status.Accepted.Hash != spec.Stable.Hash:
		why = "a new version arrived"
	case w.Paused:
		why = w.Title() + " was paused"
	case w.Replicas == 0, r.stableDown():
		why = w.Title() + " has no ready pod"
	case frozen != nil:
		why = frozen.message
	default:
		return nil
	}
	return &cause{reason: reason.Interrupted, message: why}
}

func (r *release) rehearsalFailed() *cause {
	r.measure()
	r.followRefusal()
	r.followLimit()
	j, shifting := r.in.Judgement, r.timers.startedAt(timerShifting)
	if failure := cmp.Or(r.instanceFailure(), r.routeFailure()); failure != nil {
		return failure
	}
	switch {
	case j.Verdict == evidence.Fail, j.Verdict == evidence.Suspect:
		return &cause{reason.Reason(j.Reason), j.Check, j.Message}
	case r.status.ServingStep > 0 && r.workloadIs.Candidate.Ready() == 0:
		return new(because(reason.CandidateUnavailable, "the copy stopped being ready: %s", r.workloadIs.Candidate.WhyNotReady))
	case !shifting.IsZero() && r.passed(shifting.Add(r.confirmWithin())):
		return new(because(reason.TrafficNotShifted, "after %s: %s", r.confirmWithin(), strings.TrimPrefix(r.status.Message, r.position()+": ")))
	case j.Verdict != evidence.Unavailable:
		r.timers.stop(timerNoData)
	case r.passed(r.startWait(timerNoData, rehearsalPatience)):
		return &cause{reason.MetricsUnavailable, j.Reason, j.Message}
	}
	return nil
}

// awaitSurvey keeps traffic from the copy until the metrics show the Service's requests, since a failure would go unseen.
func (r *release) awaitSurvey() *report {
	j, seen := r.in.Judgement, r.status.Rehearsal
	r.wakeAfter(time.Second)
	wait := waiting(reason.Settling, "looking for the Service's requests in the metrics")
	if j.Survey == nil {
		return wait
	}
	found, elsewhere := j.Survey.Own.Requests > 0 && j.Rate > 0, j.Survey.Own.Requests == 0 && j.Rate == 0 && len(j.Survey.Others) > 0
	over := r.passed(r.startWait(timerSurveying, r.Run.Spec.Rehearsal.Limit.Get())) ||
		elsewhere && r.passed(r.startWait(timerFoundElsewhere, max(rehearsalPatience, j.Interval)))
	// By pod count the copy is one more pod behind the user's own Service, which is as safe as scaling up.
	if !found && !over && !r.byCount() {
		return wait
	}
	seen.Survey, seen.PerSecond, seen.IntervalSeconds = j.Survey.DeepCopy(), cmp.Or(j.Survey.Own.PerSecond, j.Rate), j.Interval.Seconds()
	switch {
	case r.byCount():
	case !found:
		return r.conclude(config.PhaseRehearsed, because(reason.NoRequests, "the metrics show no request to %s", r.trafficIs.Own.Title()))
	case !j.Survey.ErrorsVisible:
		return r.conclude(config.PhaseRehearsed, because(reason.ErrorsNotVisible, "the metrics would not show a failed request"))
	}
	return nil
}

// noteTraffic records when the gateway confirmed the weight, when the copy's first request came, and from when the weight was in force.
func (r *release) noteTraffic() {
	seen, j, shifted := r.status.Rehearsal, r.in.Judgement, r.timers.startedAt(timerShifted)
	if r.status.ServingStep == 0 {
		return
	}
	if shifted.IsZero() || seen.Weight != r.status.Weight && !r.byCount() {
		seen.Settled = nil
	} else if seen.ConfirmedAt == nil {
		seen.ConfirmedAt = micro(shifted)
	}
	if seen.Weight = r.status.Weight; j.Verdict == evidence.Pending || j.Verdict == evidence.Unavailable || j.At.IsZero() {
		return
	}
	counts := j.Measurements
	if seen.FirstRequestAt == nil && counts.Candidate.Requests > 0 {
		seen.FirstRequestAt = micro(j.At)
	}
	// A count may be a whole interval older than the judgement that has it.
	inForce := !shifted.IsZero() && !j.At.Before(shifted.Add(r.Spec.Timing.Settle.Get()+j.Interval))
	if seen.Settled == nil && inForce && seen.FirstRequestAt != nil {
		seen.Settled = &config.RequestCount{At: *micro(j.At), Candidate: counts.Candidate.Requests, Stable: counts.Stable.Requests}
		seen.IntervalSeconds = j.Interval.Seconds()
	}
}

// awaitFigures is the action of the state Judging in a rehearsal. It ends once the copy's share is known, or at the limit.
func (r *release) awaitFigures() *report {
	seen, j := r.status.Rehearsal, r.in.Judgement
	// With slow scrapes the weight begins under a limit, so the time counts from its last change.
	shifted, limit := r.timers.startedAt(timerShifted), r.Run.Spec.Rehearsal.Limit.Get()
	began, requests := shifted, j.Measurements.Candidate.Requests+j.Measurements.Stable.Requests
	if from := seen.Settled; from != nil {
		began, requests = from.At.Time, requests-from.Candidate-from.Stable
	}
	due := seen.Weight / 100 * float64(requests)
	long := r.passed(began.Add(max(rehearsalLength, 2*j.Interval)))
	switch {
	case r.serving().Kind == config.StepPreview: // A switch of all traffic is too much for a rehearsal.
	case long && r.byCount() && (seen.Survey.Own.Requests == 0 || !seen.Survey.Own.ByPod):
	case long && due >= rehearsalRequests && (seen.Settled != nil || seen.FirstRequestAt == nil):
	case r.passed(shifted.Add(limit)), r.passed(r.status.Steps[0].StartedAt.Add(3 * limit)):
	default:
		if r.wakeAfter(time.Second); seen.FirstRequestAt == nil {
			r.poll(timerShifted)
		}
		return waiting(reason.Judging, "counting requests while the copy has %s", r.serving())
	}
	return r.conclude(config.PhaseRehearsed, because(reason.Passed, "the rehearsal is complete"))
}

// fitWaitsToGateway adds to the usual wait the time that the gateway took to bring the copy's traffic.
// One that has never confirmed is not waited for until the progress deadline, since a deploy may be waiting too.
func (r *release) fitWaitsToGateway() {
	if seen := r.status.Rehearsal; seen.ConfirmedAt == nil {
		r.workloadIs.ProgressDeadline = r.confirmWithin()
	} else if seen.FirstRequestAt != nil {
		took := seen.FirstRequestAt.Sub(seen.ConfirmedAt.Time) - time.Duration(seen.IntervalSeconds*float64(time.Second))
		r.Spec.Timing.Settle = config.NewDuration(r.Spec.Timing.Settle.Get() + min(slowestGateway, max(0, took)))
	}
}

// reportRehearsal is what the policy says during a rehearsal. It stays Ready, so that no deploy tool waits, unless a deploy has come.
func (r *release) reportRehearsal() *report {
	if w := r.workloadIs; !w.Guarded || !w.Accepted {
		return waiting(reason.Checking, "ending a rehearsal, as %s has changed", w.Title())
	}
	return ready(reason.Guarding, "%s is stable, and a rehearsal is under way", Images(r.Run.Spec.Stable))
}

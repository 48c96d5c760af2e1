package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// Question is what the analysis should be judging now. In a run there is none unless the candidate has yet to get
// its first traffic, or has traffic and instances to take it, or the run is in CheckingStable.
func Question(in *Input, observe func() WorkloadFacts) (evidence.Request, bool) {
	run := in.Run()
	if run == nil {
		return watchQuestion(in, observe)
	}
	status, spec := &run.Status, run.Spec.Policy
	step, weight := status.ServingStep, status.Weight
	if s := status.Suspicion; s != nil {
		step, weight = s.Step, s.Weight
	}
	if status.Verdict != nil || step == 0 && (!unexposed(status) || status.CandidateService == "" && run.Spec.Method == "") {
		return evidence.Request{}, false
	}
	w := observe()
	if w.Object == nil || step > 0 && status.Suspicion == nil && w.Candidate.Ready() == 0 {
		return evidence.Request{}, false
	}
	timers := timers{&status.Marks}
	own := []evidence.Service{{Name: spec.Service, Ports: status.Ports}}
	request := evidence.Request{
		Analysis: spec.Analysis, Namespace: in.Policy.Namespace, Workload: w.Name, OnHosts: w.Kind == config.KindProgram,
		Stable:    version(run.Spec.Stable, w.Stable, own),
		Candidate: version(run.Spec.Candidate, w.Candidate, []evidence.Service{{Name: status.CandidateService, Ports: status.Ports}}),
		Baseline:  own, RunStart: run.CreationTimestamp.Time,
		Rejected: evidence.Span{From: timers.startedAt(timerRejectedFrom), To: timers.startedAt(timerRejectedUntil)},
		// Until the gateway confirms the step, the candidate is not blamed for getting no requests.
		Routed:     later(cmp.Or(timers.startedAt(timerShifted), in.Now.Add(time.Hour)), in.WatchesBack),
		Checkpoint: status.Evidence, Survey: run.Spec.Rehearsal != nil && step == 0,
	}
	if run.Spec.Method != "" {
		in.withoutRoutes(&request, run.Spec.Method, w.Stable, w.Candidate)
	}
	if step > 0 {
		askAboutStep(&request, run, step, weight)
	}
	return request, true
}

// askAboutStep adds the step to a question, with the weight that the candidate has in it.
func askAboutStep(request *evidence.Request, run *config.RolloutRun, step int32, weight float64) {
	status, all := &run.Status, steps.OfRun(run)
	request.Step, request.Since, request.Last = step, status.Steps[step-1].StartedAt.Time, int(step) == len(all)
	if request.Share = max(weight, all[step-1].Weight) / 100; all[step-1].Kind == config.StepPods {
		request.Share = weight / 100
	} else if weight < all[step-1].Weight {
		request.Limit = weight / 100
	}
	request.Sticky = run.Spec.Policy.Stickiness() != nil
	request.Stable.Restarts = max(0, request.Stable.Restarts-status.StableRestartsBefore)
	if s := status.Suspicion; s != nil {
		if request.Withdrawn = s.At.Time; s.RestoredAt != nil {
			request.Restored = s.RestoredAt.Time
		}
	} else if all[step-1].Kind == config.StepCutover && run.Spec.Method == "" {
		request.Stable.Services, request.Candidate.Services = nil, request.Baseline
	}
}

// withoutRoutes makes a question fit a run whose versions are both behind the user's Service, or have none.
func (in *Input) withoutRoutes(request *evidence.Request, method config.Method, stable, candidate Instances) {
	request.Method, request.NeedsSource = method, in.NeedsSource(request.Analysis)
	request.Baseline = slices.DeleteFunc(slices.Clone(request.Baseline), func(s evidence.Service) bool { return s.Name == "" })
	request.Stable.Services, request.Candidate.Services = request.Baseline, request.Baseline
	request.Stable.Pods, request.Candidate.Pods = podsOf(stable), podsOf(candidate)
}

// NeedsSource reports whether the policy asks for anything that only a MetricSource can give. Its pods can be judged without one.
func (in *Input) NeedsSource(a config.Analysis) bool {
	return in.effective().NamesSource || a.Source != (config.Analysis{}).WithDefaults().Source || len(a.Queries) > 0 || a.Work != nil ||
		slices.ContainsFunc(a.Criteria, func(c config.Criterion) bool { return analysis.ReadsRequests(c.Expr, a.QueryNames()) })
}

func podsOf(instances Instances) []analysis.Pod {
	pods := make([]analysis.Pod, len(instances.Live))
	for n, i := range instances.Live {
		pods[n] = analysis.Pod{Name: i.Name, Created: i.Created, Started: i.Started, ReadinessChanged: i.ReadinessChanged,
			Ready: i.Ready, Failing: i.Failing, Restarts: i.Restarts, RestartedAt: i.RestartedAt, OOMKilled: i.OOMKilled}
	}
	return pods
}

func version(r config.Revision, instances Instances, services []evidence.Service) evidence.Version {
	return evidence.Version{Services: services, PodPrefix: r.ReplicaSet, Hash: r.Hash,
		Desired: instances.Wanted, Ready: instances.Ready(), Restarts: instances.Restarts}
}

// rejectedCutovers is the recent stretch of time in which the user's Service was switched to candidates that did not stay.
// What was measured then is not stable's past. It is the zero Span if there is none.
func rejectedCutovers(runs []config.RolloutRun, current *config.RolloutRun) (span evidence.Span) {
	for i := range runs {
		run := &runs[i]
		cutOver := run.Spec.Method != "" || slices.ContainsFunc(run.Status.Steps, func(s config.StepStatus) bool { return s.Kind == config.StepCutover })
		ended := run.Status.EndedAt
		if run.Status.Phase == config.PhasePromoted {
			// Of a version that stayed, only the gap in which a Recreate had no pod is left out.
			if cutOver = run.Spec.Method == config.MethodRecreate && len(run.Status.Steps) > 0; cutOver {
				ended = cmp.Or(run.Status.Steps[0].StartedAt, ended)
			}
		}
		if !cutOver || ended == nil || current.CreationTimestamp.Sub(ended.Time) > evidence.PastLength {
			continue
		}
		// The cutover's own start is that of its last try, so the end of the preview is used.
		began := run.CreationTimestamp.Time
		if run.Spec.Method == "" && run.Status.Steps[0].EndedAt != nil {
			began = run.Status.Steps[0].EndedAt.Time
		}
		span = evidence.Span{From: cmp.Or(span.From, began), To: ended.Time}
	}
	return span
}

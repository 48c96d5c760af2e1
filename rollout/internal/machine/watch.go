package machine

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// After a promotion the policy is Ready, so that no deploy tool waits, and its new version is still judged for a while.
// A fault stalls the policy until the version recovers or is replaced.

const (
	// downFor is how long a promoted version may have no ready instance before that is a fault.
	downFor = 30 * time.Second
	// upFor is how long its instances must stay as they are before it has recovered from such a fault.
	upFor = time.Minute
	// calmFor is the same after a crash loop. The kubelet takes as long to forget one.
	calmFor = 10 * time.Minute
	// watchPodsEvery is how often pods that are judged are looked at. No watch reports a restart that is over at once.
	watchPodsEvery = 15 * time.Second
)

// beginWatch hands the run's evidence to the policy, since stable's past is in it. It reports whether that has yet to be stored.
func (r *release) beginWatch() bool {
	length, status := r.in.effective().Spec.Watch.For.Get(), &r.Policy.Status
	bake := r.nextBake()
	if length == 0 && bake == nil || !r.workloadIs.Guarded || r.Gone || (status.Watch != nil && status.Watch.Run == r.Run.Name) {
		return false
	}
	status.Watch = &config.WatchStatus{
		Run: r.Run.Name, Hash: r.Run.Spec.Candidate.Hash, Ports: r.status.Ports, Evidence: r.status.Evidence,
		Since: *r.status.EndedAt, Until: metav1.NewMicroTime(r.status.EndedAt.Add(length)), Bake: bake,
	}
	return true
}

// followWatch finds a fault or a recovery, and ends a watch that is over. It is for a policy with no active run.
func (m *machine) followWatch() {
	status, w := &m.Policy.Status, m.workloadIs
	watch := status.Watch
	if watch == nil {
		m.timers.stop(timerPromotedDown)
		return
	}
	if !w.Guarded || w.Leaving || status.Accepted.Hash != watch.Hash {
		status.Watch = nil
		return
	}
	switch fault := m.promotedFault(); {
	case watch.Fault == nil && fault != nil && w.Accepted:
		watch.Fault = &config.Fault{Reason: string(fault.reason), Check: fault.check, Message: fault.message, At: *m.now()}
	case watch.Fault != nil && fault == nil && m.recovered(watch.Fault):
		m.event(m.in.Policy, reason.Recovered, Images(*status.Accepted)+" is healthy again")
		watch.Fault, watch.RecoveredAt = nil, m.now()
	}
	m.followBake(watch)
	if status.Method != "" {
		m.wakeAfter(watchPodsEvery)
	}
	// Another run's traffic would be taken for the promoted version's.
	if m.wakeAt(watch.Until.Time); watch.Fault == nil && watch.Bake == nil && (m.passed(watch.Until.Time) || !w.Accepted) {
		status.Watch = nil
	}
}

func (m *machine) promotedFault() *cause {
	stable, j := m.workloadIs.Stable, m.in.Judgement
	if !stable.Down(m.in.Now) {
		m.timers.stop(timerPromotedDown)
	} else if m.passed(m.startWait(timerPromotedDown, downFor)) {
		return new(because(reason.CandidateUnavailable, "it has no ready pod: %s", stable.WhyNotReady))
	}
	if crash := stable.crashLoop(m.Policy.Status.Watch.Since.Time); crash != "" {
		return new(because(reason.CandidateCrashing, "it is crash-looping: %s", crash))
	}
	if j.Verdict == evidence.Suspect {
		return &cause{reason.Reason(j.Reason), j.Check, j.Message}
	}
	return nil
}

func (m *machine) recovered(fault *config.Fault) bool {
	if fault.Check != "" {
		return m.in.Judgement.Verdict == evidence.Pass
	}
	stable, needed := m.workloadIs.Stable, upFor
	if fault.Reason == string(reason.CandidateCrashing) {
		needed = calmFor
	}
	m.wakeAt(stable.LastChange().Add(needed))
	return stable.Ready() >= stable.Wanted && m.passed(stable.LastChange().Add(needed))
}

// answerFault undoes the promotion, if the policy says so and that can be done, or else has an alert sent. It returns nil if there is no fault.
func (m *machine) answerFault() *report {
	watch := m.Policy.Status.Watch
	if watch == nil || watch.Fault == nil {
		return nil
	}
	what, run := fmt.Sprintf("%s failed after its promotion by run %s: %s", Images(*m.Policy.Status.Accepted), watch.Run, watch.Fault.Message), watchedRun(m.in)
	if run == nil || run.DeletionTimestamp != nil {
		return stalled(reason.FailedAfterPromotion, "%s. Deploy a fix", what)
	}
	// What an undo has replaced is known to be bad, so an undo is never undone.
	if m.Spec.Watch.OnFault == config.FaultUndo && run == m.LastRun && !run.Spec.Undo {
		undo := m.newRun(run.Spec.Stable, *m.Policy.Status.Accepted)
		undo.Spec.Fault, undo.Spec.Origin = watch.Fault, run.Spec.Origin
		m.do(change.Do(change.Create, undo, "the promoted version has failed"))
		return waiting(reason.Starting, "%s. Run %s goes back to %s", what, undo.Name, Images(run.Spec.Stable))
	}
	if m.do(recordFault(run, watch.Fault)); run.Spec.Undo {
		return stalled(reason.FailedAfterPromotion, "%s. That run was an undo itself: deploy a fix, or see %s", what, m.Command("history"))
	}
	return stalled(reason.FailedAfterPromotion, "%s. To go back, run `%s`", what, config.UndoCommand(run.Namespace, m.Policy.Name, run.Spec.Number, run.Spec.Origin))
}

// recordFault puts the fault on its run. The same write brings back the finalizer that keeps the run until its alerts are queued.
func recordFault(run *config.RolloutRun, fault *config.Fault) change.Set {
	text, _ := json.Marshal(fault) // Plain data always encodes.
	return change.EditIf(run, "its version has failed", func(run *config.RolloutRun) bool {
		if run.Annotations[keys.Fault] == string(text) {
			return false
		}
		metav1.SetMetaDataAnnotation(&run.ObjectMeta, keys.Fault, string(text))
		if !slices.Contains(run.Finalizers, keys.AlertFinalizer) {
			run.Finalizers = append(run.Finalizers, keys.AlertFinalizer)
		}
		return true
	})
}

// watchedRun is the run that promoted the watched version, or nil if its record has gone.
func watchedRun(in *Input) *config.RolloutRun {
	if i := slices.IndexFunc(in.Runs, func(run config.RolloutRun) bool { return run.Name == in.Policy.Status.Watch.Run }); i >= 0 {
		return &in.Runs[i]
	}
	return nil
}

// keptForUndo are the copies of configuration that an automatic undo would need.
func (m *machine) keptForUndo() []config.ConfigCopy {
	mayUndo := m.Policy.Status.Watch != nil && m.Spec.Watch.OnFault == config.FaultUndo || len(m.Policy.Status.Group) > 0
	if !mayUndo || m.LastRun == nil {
		return nil
	}
	return m.LastRun.Spec.Stable.Config
}

// watchQuestion is the Question of a policy with no active run.
func watchQuestion(in *Input, observe func() WorkloadFacts) (evidence.Request, bool) {
	watch, accepted := in.Policy.Status.Watch, in.Policy.Status.Accepted
	if watch == nil || accepted == nil {
		return evidence.Request{}, false
	}
	w := observe()
	own := []evidence.Service{{Name: in.Policy.Spec.Service, Ports: watch.Ports}}
	request := evidence.Request{
		Analysis: in.effective().Spec.Analysis, Namespace: in.Policy.Namespace, Workload: w.Name, OnHosts: w.Kind == config.KindProgram,
		Candidate: version(*accepted, w.Stable, own), Baseline: own, RunStart: watch.Since.Time,
		Step: 1, Since: watch.Since.Time, Routed: watch.Since.Time, Share: 1, Promoted: true, Checkpoint: watch.Evidence,
	}
	method := in.Policy.Status.Method
	if run := watchedRun(in); run != nil {
		request.Stable, request.RunStart, method = version(run.Spec.Stable, Instances{}, nil), run.CreationTimestamp.Time, run.Spec.Method
	}
	if method != "" {
		in.withoutRoutes(&request, method, Instances{}, w.Stable)
	}
	return request, w.Guarded
}

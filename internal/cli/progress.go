package cli

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// progressLog turns the states of policies, runs, Deliveries and pipelines into lines, one for each thing that has changed.
type progressLog struct {
	session *Session
	// printed has the latest line for each topic of each object.
	printed map[types.UID]map[string]string
}

func newProgressLog(s *Session) *progressLog {
	return &progressLog{s, map[types.UID]map[string]string{}}
}

// fact is the present state of one topic.
type fact struct{ topic, label, text string }

func (p *progressLog) of(event watch.Event) []string {
	var lines []string
	switch obj := event.Object.(type) {
	case *config.RolloutRun:
		lines = p.ofRun(obj)
	case *config.RolloutPolicy:
		lines = p.ofPolicy(obj, event.Type == watch.Deleted)
	case *config.Delivery:
		lines = p.ofDelivery(obj, event.Type == watch.Deleted)
	case *config.Pipeline:
		lines = p.ofPipeline(obj, event.Type == watch.Deleted)
	}
	if obj, ok := event.Object.(client.Object); ok && event.Type == watch.Deleted {
		delete(p.printed, obj.GetUID())
	}
	return lines
}

func (p *progressLog) ofPolicy(policy *config.RolloutPolicy, deleted bool) []string {
	state := describe.PolicyState(policy)
	switch {
	case deleted:
		return p.changed(policy, fact{"state", "Deleted", "Perch no longer guards " + describe.Guarded(policy)})
	case state.Condition == "" && len(policy.Status.Conditions) > 0:
		return nil // The spec was just edited, and the controller has not seen it yet.
	case state.Condition == config.ConditionReconciling && strings.Contains(state.Message, "run "+policy.Name+"-"):
		// The run prints this itself. The policy's next message is printed even if it equals the one before the run.
		delete(p.printed, policy.UID)
		return nil
	}
	return p.changed(policy, fact{"state", state.Reason, state.Message})
}

func (p *progressLog) ofRun(run *config.RolloutRun) []string {
	status, stage := run.Status, stageOf(run)
	facts := []fact{{"start", "Started", describe.ChangeOf(run).String()}}
	if origin := run.Spec.Origin; origin != nil {
		facts = append(facts, fact{"commit", "Commit", describe.Commit(origin.Commit)})
	}
	for _, approval := range run.Spec.Approvals {
		facts = append(facts, fact{fmt.Sprint("approval ", approval.Step), "Approval", fmt.Sprintf("step %d %s", approval.Step, approved(&approval))})
	}
	for _, hook := range status.Hooks {
		if hook.Message != "" || hook.State != config.HookPending {
			text := strings.TrimSuffix(fmt.Sprintf("%s %s: %s", describe.HookName(hook), strings.ToLower(string(hook.State)), hook.Message), ": ")
			facts = append(facts, fact{"hook " + describe.HookName(hook), "Hook", text})
		}
	}
	if m := status.Measurements; m != nil && (m.Candidate.Requests > 0 || m.Candidate.Pods != nil) {
		facts = append(facts, fact{"measurements", "", measured(m)})
	}
	if status.Verdict != nil {
		facts = append(facts, fact{"verdict", "Verdict", fmt.Sprintf("%s: %s", verdictWords[status.Verdict.Outcome], status.Verdict.Message)})
	}
	switch {
	case status.Phase.Ended() && status.EndedAt != nil:
		facts = append(facts, fact{"state", stage, endOf(run)})
	case status.Message != "" && (status.Verdict == nil || status.Message != status.Verdict.Message):
		facts = append(facts, fact{"state", stage, activityOf(run)})
	}
	return p.changed(run, facts...)
}

var verdictWords = map[config.Phase]string{config.PhasePromoted: "promote", config.PhaseRolledBack: "roll back", config.PhaseSuperseded: "supersede"}

func stageOf(run *config.RolloutRun) string {
	if run.Status.Phase != config.PhaseProgressing {
		return phaseOf(run)
	}
	return fmt.Sprintf("Step %d/%d %g%%", run.Status.Step, len(steps.OfRun(run)), run.Status.Weight)
}

// activityOf is a run's message without the step or the verdict, which are printed separately.
func activityOf(run *config.RolloutRun) string {
	status := run.Status
	if status.Verdict == nil {
		return strings.TrimPrefix(status.Message, fmt.Sprintf("step %d of %d: ", status.Step, len(steps.OfRun(run))))
	}
	if activity, found := strings.CutPrefix(status.Message, status.Verdict.Message+" ("); found {
		return strings.TrimSuffix(activity, ")")
	}
	return status.Message
}

func endOf(run *config.RolloutRun) string {
	serving := run.Spec.Stable
	if run.Status.Phase == config.PhasePromoted {
		serving = run.Spec.Candidate
	}
	has := "has all traffic"
	if run.Spec.Method != "" {
		has = "has all the pods"
	}
	return fmt.Sprintf("%s %s; the run took %s", describe.Version(serving), has, describe.Elapsed(run.CreationTimestamp.Time, run.Status.EndedAt.Time))
}

func measured(m *config.Measurements) string {
	side := func(name string, v config.VersionMeasurements) string {
		if p := v.Pods; !describe.HasRequests(m) && p != nil {
			return fmt.Sprintf("%s %d/%d pods ready, %d restarts", name, p.Ready, p.Count, p.Restarts)
		}
		text := fmt.Sprintf("%s %d req, %s errors", name, v.Requests, describe.Percent(v.ErrorRate))
		if v.ClientErrors > 0 {
			text += fmt.Sprintf(", %d client errors", v.ClientErrors)
		}
		if v.Abandoned > 0 {
			text += fmt.Sprintf(", %d abandoned", v.Abandoned)
		}
		return text + ", p99 " + describe.Latency(v.P99)
	}
	text := side("candidate", m.Candidate) + " | " + side(stableName(m), m.Stable)
	if m.EvidencePercent > 0 {
		text += fmt.Sprintf(" | evidence against %d%%", m.EvidencePercent)
	}
	for _, check := range m.Checks {
		if check.State == config.CheckMounting || check.State == config.CheckFailing {
			text += fmt.Sprintf(" | %s %s", check.Name, strings.ToLower(string(check.State)))
		}
	}
	return text
}

// changed returns a line for each fact that differs from the last one on its topic.
func (p *progressLog) changed(obj client.Object, facts ...fact) []string {
	printed := p.printed[obj.GetUID()]
	if printed == nil {
		printed = map[string]string{}
		p.printed[obj.GetUID()] = printed
	}
	subject := obj.GetName()
	if p.session.Namespace == "" {
		subject = obj.GetNamespace() + "/" + subject
	}
	if _, isPolicy := obj.(*config.RolloutPolicy); isPolicy {
		subject += "  " // This aligns it with its runs, whose names have a number at the end.
	}
	var lines []string
	for _, f := range facts {
		line := fmt.Sprintf("%s  %-15s  %s", subject, f.label, f.text)
		if printed[f.topic] != line {
			printed[f.topic] = line
			lines = append(lines, p.session.Clock.Now().Format(time.TimeOnly)+"  "+line+p.ageOf(obj, f))
		}
	}
	return lines
}

// ageOf dates figures that are much older than their line, as they may be when a command starts.
func (p *progressLog) ageOf(obj client.Object, f fact) string {
	run, isRun := obj.(*config.RolloutRun)
	if !isRun || f.topic != "measurements" || run.Status.MeasuredAt == nil || p.session.Clock.Since(run.Status.MeasuredAt.Time) < 30*time.Second {
		return ""
	}
	return " (measured " + describe.Elapsed(run.Status.MeasuredAt.Time, p.session.Clock.Now()) + " ago)"
}

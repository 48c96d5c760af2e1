package admit

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

func TestCommands(t *testing.T) {
	now := metav1.NewTime(time.Unix(1000, 0))
	verdict := func(phase, outcome config.Phase) config.RolloutRunStatus {
		return config.RolloutRunStatus{Phase: phase, Verdict: &config.Verdict{Outcome: outcome}}
	}
	committed := verdict(config.PhasePromoting, config.PhasePromoted)
	committed.CommittedAt = &metav1.MicroTime{}
	type spec = *config.RolloutRunSpec
	for _, c := range []struct {
		name    string
		status  config.RolloutRunStatus
		edit    func(spec)
		verbs   []string
		refusal string
	}{
		{name: "each command has its verb", edit: func(s spec) { s.Abort, s.Paused = true, true }, verbs: []string{"abort", "pause"}},
		{name: "approval", edit: func(s spec) { s.Approvals = []config.Approval{{Step: 2}} }, verbs: []string{"approve"}},
		{name: "approval of a step that asks for none", edit: func(s spec) { s.Approvals = []config.Approval{{Step: 3}} }, refusal: "does not ask"},
		{name: "approval of no step", edit: func(s spec) { s.Approvals = []config.Approval{{Step: 0}} }, refusal: "does not ask"},
		{name: "the frozen policy", edit: func(s spec) { s.Policy.Canary.Steps[1].Approval = false }, refusal: "only abort"},
		{name: "the candidate", edit: func(s spec) { s.Candidate.Template.Name = "x" }, refusal: "only abort"},
		{name: "retry in mid-run", edit: func(s spec) { s.Retry = true }, refusal: "rolled back"},
		{name: "retry", status: verdict(config.PhaseRolledBack, config.PhaseRolledBack), edit: func(s spec) { s.Retry = true }, verbs: []string{"retry"}},
		{name: "promote after a rollback", status: verdict(config.PhaseRollingBack, config.PhaseRolledBack), edit: func(s spec) { s.Promote = true }, refusal: "perch retry"},
		{name: "abort while promoting", status: verdict(config.PhasePromoting, config.PhasePromoted), edit: func(s spec) { s.Abort = true }, verbs: []string{"abort"}},
		{name: "abort past the point of no return", status: committed, edit: func(s spec) { s.Abort = true }, refusal: "perch undo"},
		{name: "an approval cannot be rewritten", edit: func(s spec) { s.Approvals[0].By = "other" }},
		{name: "nor withdrawn", edit: func(s spec) { s.Approvals = nil }},
	} {
		first := config.Approval{Step: 1, By: "first", At: &now}
		stored := &config.RolloutRun{Status: c.status}
		stored.Spec.Policy.Canary = &config.Canary{Steps: []config.Step{{Approval: true}, {Approval: true}, {}}}
		stored.Spec.Approvals = []config.Approval{first}
		update := stored.DeepCopy()
		c.edit(&update.Spec)
		verbs, errs := checkCommands(stored, update, "second", now)
		if c.refusal != "" {
			if len(errs) != 1 || !strings.Contains(errs[0].Error(), c.refusal) {
				t.Errorf("%s: want a refusal with %q, got %v", c.name, c.refusal, errs)
			}
			continue
		}
		want := []string{"first"}
		if slices.Contains(c.verbs, "approve") {
			want = append(want, "second")
		}
		if len(errs) > 0 || !slices.Equal(verbs, c.verbs) ||
			!slices.EqualFunc(update.Spec.Approvals, want, func(a config.Approval, by string) bool { return a.By == by && a.At.Equal(&now) }) {
			t.Errorf("%s: verbs %v, approvals %v, errors %v", c.name, verbs, update.Spec.Approvals, errs)
		}
	}
}

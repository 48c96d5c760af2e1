package view

import (
	"fmt"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/config"
)

func label(s Standing) string {
	if s.AlsoPaused {
		return fmt.Sprint(s.State.Tone, " ", s.State.Label, " + Paused")
	}
	return fmt.Sprint(s.State.Tone, " ", s.State.Label)
}

func TestEveryPageGivesARunTheSameStanding(t *testing.T) {
	type run = config.RolloutRun
	const busy, stalled = config.ConditionReconciling, config.ConditionStalled
	asIs, paused := func(*run) {}, func(r *run) { r.Spec.Paused = true }
	hook := func(attempts int32, onFailure config.HookFailure) func(*run) {
		return func(r *run) {
			r.Spec.Policy.Hooks = []config.Hook{{Name: "smoke", OnFailure: onFailure}}
			r.Status.Hooks = []config.HookStatus{{Name: "smoke", State: config.HookPending, Attempts: attempts, Message: "status 423"}}
		}
	}
	rehearsal := func(r *run) { r.Spec.Rehearsal = &config.Rehearsal{} }
	for _, c := range []struct {
		condition, reason string
		change            func(*run)
		want, note        string
	}{
		{busy, "Judging", asIs, "busy Progressing", ""},
		{busy, "AwaitingApproval", asIs, "waiting Awaiting approval", ""},
		{busy, "HeldWithoutData", asIs, "waiting Waiting for data", ""},
		{busy, "OutsideWindow", asIs, "waiting Outside window", ""},
		{busy, "Frozen", asIs, "waiting Frozen", ""},
		{busy, "PausedByUser", asIs, "waiting Paused by user", ""},
		{busy, "NoReplicas", asIs, "waiting Scaled to zero", ""},
		{busy, "StableDown", asIs, "bad Stable down", ""},
		{busy, "WaitingForGroup", asIs, "busy Waiting for its group", ""},
		{stalled, "MemberRejected", asIs, "bad Member rejected", ""},
		{stalled, "RouteNotFound", asIs, "bad Route not found", ""},

		{busy, "WaitingForHook", hook(0, config.HookRetry), "busy Progressing", ""},
		{busy, "WaitingForHook", hook(1, config.HookRetry), "waiting Hook failing", ""},
		{busy, "WaitingForHook", hook(1, config.HookIgnore), "busy Progressing", ""},
		{busy, "NoTraffic", hook(3, config.HookRetry), "waiting Hook failing", "Hook smoke fails: status 423"},

		{busy, "Paused", paused, "waiting Paused", ""},
		{busy, "Judging", paused, "waiting Paused", "perch resume shop -n prod"},
		{busy, "AwaitingApproval", paused, "waiting Awaiting approval + Paused", "perch resume shop -n prod"},
		{busy, "Frozen", paused, "waiting Frozen + Paused", "perch resume shop -n prod"},
		{busy, "Draining", func(r *run) {
			r.Spec.Paused, r.Status.Phase, r.Status.Verdict = true, config.PhaseRollingBack, &config.Verdict{Outcome: config.PhaseRolledBack}
		}, "bad Rolling back", ""},

		{busy, "Judging", rehearsal, "busy Rehearsing", ""},
		{busy, "HeldWithoutData", rehearsal, "busy Rehearsing", ""},
	} {
		r, policy := inSecondStep(), policyThatIs(c.condition, c.reason)
		r.Status.Reason = c.reason
		c.change(r)
		listing := listingOf(policy, r)
		services := Services(listing, nil)
		for page, got := range map[string]Standing{
			"services": services[0].Standing, "recent runs": services[0].Recent()[0].Standing,
			"history": History(listing.Records, listing, listing)[0].Standing, "run": RunOf(r, policy, listing, start).Standing,
		} {
			if notes := strings.Join(got.Notes, ". "); label(got) != c.want || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
				t.Errorf("%s, on %s: got %q with %q, want %q with %q", c.reason, page, label(got), notes, c.want, c.note)
			}
		}
		if counted := FiguresOf(services, start).NeedAttention == 1; counted == strings.HasPrefix(c.want, "busy") {
			t.Errorf("%s: %q is counted as needing attention: %t", c.reason, c.want, counted)
		}
	}
}

func TestAPolicyAloneSaysWhetherItNeedsAPerson(t *testing.T) {
	const ready, busy, stalled = config.ConditionReady, config.ConditionReconciling, config.ConditionStalled
	for _, c := range [][3]string{
		{ready, "Guarding", "good Guarding"},
		{ready, "PausedByUser", "waiting Paused by user"},
		{busy, "Starting", "busy Starting"},
		{busy, "AwaitingApproval", "waiting Awaiting approval"}, // The person may not read its run.
		{busy, "OutsideWindow", "waiting Outside window"},
		{stalled, "FailedAfterPromotion", "bad Failed after promotion"},
	} {
		if got := label(Standing{State: policyState(policyThatIs(c[0], c[1]))}); got != c[2] {
			t.Errorf("got %q, want %q", got, c[2])
		}
	}
}

func TestARunNeedsAPersonIfTheMemberThatItWaitsForDoes(t *testing.T) {
	for reason, want := range map[string]string{"Judging": "busy []", "AwaitingApproval": "waiting [api needs a person: Awaiting approval]"} {
		run, member := inSecondStep(), policyThatIs(config.ConditionReconciling, reason)
		run.Status.Reason, run.Status.Group, member.Name = "WaitingForMember", []config.GroupMember{{Policy: "api"}, {Policy: "deleted"}}, "api"
		s := runStanding(run, nil, listingOf(member, nil))
		if got := fmt.Sprint(s.State.Tone, " ", s.Notes); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

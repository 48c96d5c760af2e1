package view

import (
	"fmt"
	"testing"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

func TestStepsAndCommandsFollowTheRun(t *testing.T) {
	type run = config.RolloutRun
	for name, c := range map[string]struct {
		change   func(*run)
		rejected string
		want     string
	}{
		"judging":    {func(*run) {}, "", "[Passed Progressing To come] [approve abort]"},
		"waiting":    {func(r *run) { r.Status.Reason = config.ReasonAwaitingApproval }, "", "[Passed Awaiting approval To come] [approve abort]"},
		"approved":   {func(r *run) { r.Spec.Approvals = []config.Approval{{Step: 2}} }, "", "[Passed Progressing To come] [abort]"},
		"not begun":  {func(r *run) { r.Status = config.RolloutRunStatus{} }, "", "[To come To come To come] [abort]"},
		"aborting":   {func(r *run) { r.Spec.Abort = true }, "", "[Passed Progressing To come] []"},
		"rejected":   {func(r *run) { end(r, config.PhaseRolledBack) }, "shop-1", "[Passed Stopped Not reached] [retry]"},
		"history":    {func(r *run) { end(r, config.PhaseRolledBack) }, "shop-2", "[Passed Stopped Not reached] []"},
		"superseded": {func(r *run) { end(r, config.PhaseSuperseded) }, "", "[Passed Stopped Not reached] []"},
		"hurried":    {func(r *run) { end(r, config.PhasePromoted); r.Spec.Promote = true }, "", "[Passed Skipped Skipped] []"},
		"uncommitted": {func(r *run) {
			r.Spec.Promote, r.Status.Phase, r.Status.Verdict = true, config.PhasePromoting, &config.Verdict{Outcome: config.PhasePromoted}
		}, "", "[Passed Skipped Skipped] [abort]"},
	} {
		r, policy := inSecondStep(), &config.RolloutPolicy{}
		c.change(r)
		if c.rejected != "" {
			policy.Status.Rejected = &config.Rejection{Run: c.rejected}
		}
		shown := RunOf(r, policy, cluster.Listing{}, at(45).Time)
		var states, commands []string
		for _, step := range shown.Steps {
			states = append(states, step.State.Label)
		}
		for _, offer := range shown.Offers {
			commands = append(commands, string(offer.Command))
		}
		if got := fmt.Sprint(states, commands); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestTheLatestRunSaysWhatHasHappenedSince(t *testing.T) {
	const ready, busy, stalled = config.ConditionReady, config.ConditionReconciling, config.ConditionStalled
	for name, c := range map[string]struct {
		condition, reason string
		retried           bool
		runs              int64
		want              string
	}{
		"only its rollback":        {stalled, "RolledBack", false, 1, ""},
		"the workload is gone":     {stalled, "DeploymentNotFound", false, 1, "bad The service now: Workload not found"},
		"a retry with no workload": {stalled, "DeploymentNotFound", true, 1, "bad The retry cannot start: Workload not found"},
		"a retry with no Service":  {stalled, "ServiceNotFound", true, 1, "bad The retry cannot start: Service not found"},
		"a retry under a pause":    {ready, "PausedByUser", true, 1, "waiting The retry cannot start: Paused by user"},
		"a retry not yet seen":     {stalled, "RolledBack", true, 1, "busy A retry was asked for"},
		"a retry that is starting": {busy, "Starting", true, 1, "busy A retry was asked for"},
		"a retry, then a revert":   {ready, "Guarding", true, 1, ""},
		"a newer run's problem":    {stalled, "ServiceNotFound", true, 2, ""},
	} {
		run, policy := inSecondStep(), policyThatIs(c.condition, c.reason)
		end(run, config.PhaseRolledBack)
		run.Spec.Retry, policy.Status.Runs = c.retried, c.runs
		var got string
		if since := RunOf(run, policy, cluster.Listing{}, start).Since; since != nil {
			got = fmt.Sprint(since.Tone, " ", since.Label)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestReadyPodsAreShownOnlyWhileTheyAreCounted(t *testing.T) {
	run := inSecondStep()
	run.Spec.Method, run.Status.MeasuredAt, run.Status.Measurements = config.MethodPodCount, at(40), &config.Measurements{}
	run.Status.Measurements.Candidate.Pods = &config.PodMeasurements{Count: 1, Ready: 1}
	for second, want := range map[int]string{45: "Ready pods", 100: "Restarts"} {
		if got := measuresOf(run, at(second).Time)[0].Name; got != want {
			t.Errorf("after %ds the figures begin with %s, want %s", second, got, want)
		}
	}
}

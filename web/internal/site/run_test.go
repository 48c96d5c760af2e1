package site

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

// newRun returns a run in the second of its three steps, which needs approval.
func newRun() (*config.RolloutRun, *config.RolloutPolicy) {
	run := &config.RolloutRun{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "pay-1", UID: "u1", CreationTimestamp: metav1.Time(*ago(90))}}
	run.Spec = config.RolloutRunSpec{PolicyName: "pay", Number: 1,
		Stable: config.Revision{Images: []string{"r.example/pay:v1"}}, Candidate: config.Revision{Images: []string{"r.example/pay:v2"}}}
	run.Spec.Policy.Canary = &config.Canary{Steps: []config.Step{{Weight: new(5.0)}, {Weight: new(25.0), Approval: true}, {Weight: new(50.0)}}}
	run.Status = config.RolloutRunStatus{Phase: config.PhaseProgressing, Step: 2, ServingStep: 2, Weight: 25, Message: "judging",
		Steps: []config.StepStatus{{Weight: 5, StartedAt: ago(80), EndedAt: ago(20), Result: "no worse"}, {Weight: 25, StartedAt: ago(20)}}}
	policy := &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "pay"}}
	policy.Status = config.RolloutPolicyStatus{Runs: 1, Run: run.Name, Accepted: &run.Spec.Stable}
	return run, policy
}

func runTab(run *config.RolloutRun, policy *config.RolloutPolicy, tab string, allowed bool) page {
	content := runContent{Run: view.RunOf(run, policy, cluster.Listing{}, noon), Path: runPath(run.Namespace, run.Name), Tab: tab, Charts: view.Charts(run, noon)}
	for i := range content.Offers {
		content.Offers[i].Allowed = allowed
	}
	return page{template: tab, Content: content}
}

func TestTheRunPageInEachState(t *testing.T) {
	type run = config.RolloutRun
	type policy = config.RolloutPolicy
	const approve, abort, retry = `action="/runs/shop/pay-1/approve"`, `action="/runs/shop/pay-1/abort"`, `action="/runs/shop/pay-1/retry"`
	const anyCommand = `method="post"`
	decide := func(r *run, phase, outcome config.Phase) {
		r.Status.Phase, r.Status.Verdict = phase, &config.Verdict{Outcome: outcome, Check: "slo", Message: "the cause"}
		if phase.Ended() {
			r.Status.EndedAt, r.Status.Steps[1].EndedAt = ago(10), ago(15)
		}
	}
	for name, c := range map[string]struct {
		change      func(*run, *policy)
		want, never string
	}{
		"new": {func(r *run, _ *policy) { r.Status = config.RolloutRunStatus{} }, "Preparing|pay:v2 has no traffic|Nothing measured|" + abort, approve},
		"judging": {func(*run, *policy) {},
			`pay:v2 is on trial with 25% of traffic|judging|Step 1 · Passed|no worse|Step 3 · To come|name="uid" value="u1"|name="step" value="2"|` + approve + "|" + abort, retry},
		"a worker": {func(r *run, _ *policy) {
			r.Spec.Method, r.Status.Measurements = config.MethodPodCount, &config.Measurements{}
			r.Status.Measurements.Candidate.Pods = &config.PodMeasurements{Count: 1, Ready: 1, Restarts: 2}
		}, "on trial with 25% of the pods|Ready pods 1/1 -|Restarts 2|Its pods stop", "Error rate|weight in the routes|All traffic returns"},
		"before a Recreate": {func(r *run, _ *policy) {
			r.Spec.Method, r.Status = config.MethodRecreate, config.RolloutRunStatus{Step: 1, Reason: config.ReasonAwaitingApproval}
		}, "waits for approval to stop pay:v1|nothing serves until|" + approve, "has passed"},
		"stable is down": {func(r *run, _ *policy) { r.Status.Reason, r.Status.Weight = config.ReasonStableDown, 100 },
			`pay:v2 failed, but pay:v1 has no ready pod|class="verdict bad"`, "on trial"},
		"withdrawn": {func(r *run, _ *policy) { r.Status.ServingStep, r.Status.Weight = 0, 0 }, "pay:v2 has no traffic at the moment", "on trial|no traffic yet"},
		"awaiting approval": {func(r *run, _ *policy) { r.Status.Reason = config.ReasonAwaitingApproval },
			`has passed step 2 and waits for approval|it gets 50% of traffic|class="verdict waiting"|` + approve, retry},
		"approved": {func(r *run, _ *policy) { r.Spec.Approvals = []config.Approval{{Step: 2, By: "oidc:on-call"}} }, "approved by oidc:on-call|" + abort, approve},
		"paused":   {func(r *run, _ *policy) { r.Spec.Paused = true }, `Step 2 · Paused|class="verdict waiting"`, retry},
		"paused before approval": {func(r *run, _ *policy) { r.Spec.Paused, r.Status.Reason = true, config.ReasonAwaitingApproval },
			"pay-1 Awaiting approval Paused|<code>perch resume pay -n shop</code>|stays so until someone resumes it|" + approve, retry},
		"outside its window": {func(r *run, _ *policy) {
			r.Status = config.RolloutRunStatus{Phase: config.PhasePreparing, Reason: config.ReasonOutsideWindow, Message: "it opens on Monday"}
		}, `Outside window|it opens on Monday|class="verdict waiting"`, "Preparing"},
		"only env changes": {func(r *run, _ *policy) {
			decide(r, config.PhaseRolledBack, config.PhaseRolledBack)
			r.Spec.Stable.Hash, r.Spec.Candidate.Hash, r.Spec.Candidate.Images = "a1", "b2", r.Spec.Stable.Images
			r.Spec.Stable.Template.Spec.Containers = []corev1.Container{{Image: "pay:v1"}}
			r.Spec.Candidate.Template.Spec.Containers = []corev1.Container{{Image: "pay:v1", Env: []corev1.EnvVar{{Name: "MODE"}}}}
		}, "pay:v1 (template b2) was rolled back, and pay:v1 (template a1) kept serving|with a change of env MODE", "pay:v1 was rolled back"},
		"its Service is gone": {func(r *run, p *policy) {
			decide(r, config.PhaseRolledBack, config.PhaseRolledBack)
			p.Status.Rejected = &config.Rejection{Run: r.Name}
			p.Status.Conditions = []metav1.Condition{{Type: config.ConditionStalled, Status: metav1.ConditionTrue, Reason: "ServiceNotFound", Message: "create it"}}
		}, "The service now: Service not found create it|No run can start until this is mended: create it|" + retry, "A new run of the same"},
		"rehearsing": {func(r *run, _ *policy) { r.Spec.Rehearsal = &config.Rehearsal{} },
			`Rehearsing|This is a rehearsal with a copy of pay:v1|class="verdict busy"`, anyCommand + "|on trial|pay:v2|Step 2|approval"},
		"rehearsed": {func(r *run, p *policy) {
			decide(r, config.PhaseRehearsed, config.PhaseRehearsed)
			r.Spec.Rehearsal, r.Spec.Number = &config.Rehearsal{}, 0
		}, `Rehearsed|it released nothing|class="verdict quiet"`, anyCommand + "|rolled back|promoted|The latest run"},
		"no data": {func(r *run, _ *policy) { r.Status.Reason = config.ReasonHeldWithoutData }, `Waiting for data|class="verdict waiting"|` + abort, retry},
		"promoting": {func(r *run, _ *policy) { decide(r, config.PhasePromoting, config.PhasePromoted) },
			"pay:v2 is being promoted|" + abort, approve},
		"committed": {func(r *run, _ *policy) {
			decide(r, config.PhasePromoting, config.PhasePromoted)
			r.Status.CommittedAt = ago(5)
		}, "pay:v2 is being promoted", anyCommand},
		"promoted": {func(r *run, _ *policy) {
			decide(r, config.PhasePromoted, config.PhasePromoted)
			r.Status.CommittedAt = ago(12)
		}, `pay:v2 was promoted|took 80s|class="verdict good"`, anyCommand},
		"rolling back": {func(r *run, _ *policy) { decide(r, config.PhaseRollingBack, config.PhaseRolledBack) }, "pay:v2 is being rolled back|slo the cause", anyCommand},
		"rolled back": {func(r *run, p *policy) {
			decide(r, config.PhaseRolledBack, config.PhaseRolledBack)
			p.Status.Rejected = &config.Rejection{Run: r.Name}
		}, "pay:v2 was rolled back, and pay:v1 kept serving|slo the cause|Step 2 · Stopped|Step 3 · Not reached|" + retry, abort + "|" + approve},
		"rolled back long ago": {func(r *run, p *policy) {
			decide(r, config.PhaseRolledBack, config.PhaseRolledBack)
			p.Status.Runs, p.Status.Run = 4, "pay-4"
		}, `The latest run is pay-4|href="/runs/shop/pay-4"`, anyCommand},
		"superseding": {func(r *run, _ *policy) { decide(r, config.PhaseSuperseding, config.PhaseSuperseded) }, "pay:v2 is being superseded", anyCommand + "|rolled back"},
		"superseded":  {func(r *run, _ *policy) { decide(r, config.PhaseSuperseded, config.PhaseSuperseded) }, "pay:v2 was superseded by another template", anyCommand},
		"from a Delivery": {func(r *run, _ *policy) {
			r.Spec.Origin = &config.Origin{Delivery: "shop/store", Number: 7, Commit: config.Commit{ID: "9fceb02", Subject: "Cache prices"}}
		}, `9fceb02 Cache prices|href="/deliveries/shop/store"|Revision 7`, retry},
	} {
		t.Run(name, func(t *testing.T) {
			r, p := newRun()
			c.change(r, p)
			expect(t, rendered(t, runTab(r, p, "progress", true)), c.want, c.never)
		})
	}
}

func TestACommandNeedsTheRightAndThePolicy(t *testing.T) {
	run, policy := newRun()
	expect(t, rendered(t, runTab(run, policy, "progress", false)), "Your roles lack “abort”|disabled>Abort", `method="post"`)
	expect(t, rendered(t, runTab(run, nil, "progress", true)), "on trial", `Abort|href="/services/`)
}

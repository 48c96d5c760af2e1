package view

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

var start = time.Unix(1e9, 0)

func at(second int) *metav1.MicroTime {
	return &metav1.MicroTime{Time: start.Add(time.Duration(second) * time.Second)}
}

// inSecondStep is a run of three steps, of which the second needs approval.
func inSecondStep() *config.RolloutRun {
	run := &config.RolloutRun{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "shop-1", CreationTimestamp: metav1.NewTime(start)}}
	run.Spec.PolicyName, run.Spec.Number = "shop", 1
	run.Spec.Stable.Images, run.Spec.Candidate.Images = []string{"proxy:1", "shop:v1"}, []string{"proxy:1", "shop:v2"}
	run.Spec.Policy.Canary = &config.Canary{Steps: []config.Step{{Weight: new(5.0)}, {Weight: new(25.0), Approval: true}, {Weight: new(50.0)}}}
	run.Status = config.RolloutRunStatus{Phase: config.PhaseProgressing, Step: 2, ServingStep: 2,
		Steps: []config.StepStatus{{Weight: 5, StartedAt: at(10), EndedAt: at(20)}, {Weight: 25, StartedAt: at(30)}}}
	return run
}

func end(run *config.RolloutRun, phase config.Phase) {
	run.Status.Phase, run.Status.Verdict, run.Status.EndedAt = phase, &config.Verdict{Outcome: phase}, at(50)
	if phase == config.PhasePromoted {
		run.Status.CommittedAt = at(40)
	} else {
		run.Status.TrafficRestoredAt = at(40)
	}
}

// policyThatIs is the policy of inSecondStep.
func policyThatIs(condition, reason string) *config.RolloutPolicy {
	policy := &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "shop"}}
	policy.Status = config.RolloutPolicyStatus{Run: "shop-1", Runs: 1, Accepted: &inSecondStep().Spec.Stable,
		Conditions: []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, Reason: reason, Message: "today's message"}}}
	return policy
}

// listingOf has a policy, and its run unless that is nil.
func listingOf(policy *config.RolloutPolicy, run *config.RolloutRun) cluster.Listing {
	l := cluster.Listing{Policies: []config.RolloutPolicy{*policy}}
	if run != nil {
		l.Runs = []config.RolloutRun{*run}
		l.Records = []cluster.Record{{Namespace: run.Namespace, Name: run.Name, Policy: policy.Name, Phase: run.Status.Phase, Rehearsal: run.Spec.Rehearsal != nil}}
	}
	return l
}

package decide

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

func policyThatIs(condition, reason string) *config.RolloutPolicy {
	return &config.RolloutPolicy{Status: config.RolloutPolicyStatus{Run: "shop-1",
		Conditions: []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, Reason: reason, Message: "its message"}}}}
}

func TestOnlyAHookThatFailsNeedsAPerson(t *testing.T) {
	policy := policyThatIs(config.ConditionReconciling, "WaitingForHook")
	for hook, want := range map[config.HookStatus]bool{
		{State: config.HookPending}:              false,
		{State: config.HookPending, Attempts: 1}: true,
		{State: config.HookPassed, Attempts: 2}:  false,
	} {
		run := &config.RolloutRun{Status: config.RolloutRunStatus{Hooks: []config.HookStatus{hook}}}
		if got := waitsForPerson(policy, run); (got != "") != want {
			t.Errorf("%+v: got %q", hook, got)
		}
	}
}

func TestAUsersPauseIsReadFromThePolicy(t *testing.T) {
	for policy, want := range map[*config.RolloutPolicy]string{
		nil: "",
		policyThatIs(config.ConditionReady, "Guarding"):     "",
		policyThatIs(config.ConditionReady, "PausedByUser"): "its message",
	} {
		if got := usersPause(policy); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

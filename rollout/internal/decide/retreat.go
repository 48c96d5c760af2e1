package decide

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/judge"
)

// Retreat returns the part of a plan that takes a failed candidate out of the routes, if the plan does that. It is
// carried out with no second read, since requests are failing and a stale cache cannot make it wrong: the judgement
// is from memory, stable's pods were read live, and the run and each route are written under their resourceVersions.
func Retreat(w *World, plan Plan) (Plan, bool) {
	if plan.Run == nil || w.Judgement.Verdict != judge.Fail {
		return plan, false
	}
	verdict := plan.Run.Status.Verdict
	if verdict == nil || verdict.Outcome != config.PhaseRolledBack || verdict.Reason != w.Judgement.Reason {
		return plan, false
	}
	routes := slices.DeleteFunc(slices.Clone(plan.Actions), func(a Action) bool {
		_, isRoute := a.Object.(*unstructured.Unstructured)
		return !isRoute
	})
	// With no route to write, the status would say on the cache's word that traffic is back.
	return Plan{Run: plan.Run, Events: plan.Events, Actions: routes}, len(routes) > 0
}

package decide

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
)

// Retreat takes the candidate of a run that the analysis has failed out of its routes. Requests are failing, so this
// does not wait for the pass that records the verdict, and its World may be from a cache and have no pods.
//
// That is safe since it only restores the user's own rules, which lead to stable. If the verdict does
// not follow, as after a crash, the next pass starts the step again.
func Retreat(w *World, failed types.UID) Plan {
	run := w.Run()
	if run == nil || run.UID != failed || run.Status.Verdict != nil || run.Spec.Promote {
		return Plan{}
	}
	d := newDecision(w)
	// The pods know better than their ReplicaSet, so a pass that has found stable down has the last word.
	if stable := d.stable(); stable != nil && stable.Status.AvailableReplicas > 0 && run.Status.Reason != config.ReasonStableDown {
		d.restoreRoutes()
	}
	return d.plan
}

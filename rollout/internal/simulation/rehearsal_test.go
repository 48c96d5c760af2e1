package simulation

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// Rehearsals come between the releases and the faults of any history, and must keep the same invariants.
func TestRehearsals(t *testing.T) {
	for name, s := range map[string]shape{"Routed": routed, "NoRoute": unrouted, "Worker": worker} {
		t.Run(name, func(t *testing.T) {
			if got := liveAll(t, *shapeHistories/4, s.liveWithRehearsals); got.rehearsals < got.histories/10 {
				t.Errorf("only %d rehearsals had traffic", got.rehearsals)
			}
		})
	}
}

func (s shape) liveWithRehearsals(seed uint64, told bool) *history {
	h := newHistory(seed)
	h.rehearses = true
	return h.liveAs(s, told)
}

// rehearse asks for a rehearsal, or cancels one. It reports whether it did.
func (h *history) rehearse() bool {
	asked := h.policy.Annotations[keys.Rehearse] != ""
	if !h.rehearses || h.down() || asked && h.random.IntN(6) > 0 || h.random.IntN(4) == 0 {
		return false
	}
	h.log("user: rehearse is now %t", !asked)
	edit(h, h.policy, func(p *config.RolloutPolicy) {
		if metav1.SetMetaDataAnnotation(&p.ObjectMeta, keys.Rehearse, "10s"); asked {
			delete(p.Annotations, keys.Rehearse)
		}
	})
	return true
}

func isRehearsal(run *config.RolloutRun) bool { return run.Spec.Rehearsal != nil }

// checkRehearsal must pass whenever a rehearsal's status is written.
func (h *history) checkRehearsal(was, run *config.RolloutRun) {
	if v := run.Status.Verdict; v != nil && v.Outcome != config.PhaseRehearsed {
		h.fail("a rehearsal has the outcome %s", v.Outcome)
	}
	if run.Status.ServingStep > 1 || run.Spec.Method == "" && run.Status.Weight > 25 {
		h.fail("a rehearsal has step %d and a weight of %g", run.Status.ServingStep, run.Status.Weight)
	}
	if run.Status.ServingStep > was.Status.ServingStep {
		h.rehearsals++
	}
}

func (h *history) checkNoRehearsalIsLeft() {
	if slices.ContainsFunc(h.runs, isRehearsal) {
		h.fail("a rehearsal's run is left")
	}
}

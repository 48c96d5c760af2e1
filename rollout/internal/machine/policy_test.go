package machine

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

func TestAPolicyBetweenRuns(t *testing.T) {
	const isReady, isWaiting, isStalled, startsRun = config.ConditionReady, config.ConditionReconciling, config.ConditionStalled, "the template is new"
	unattached := func(w *world) {
		w.workload.Running, w.workload.Guarded, w.settings["attached"] = w.Policy.Status.Accepted, false, "false"
	}
	noService := func(age time.Duration) func(*world) {
		return all(unattached, func(w *world) {
			w.problem, w.Policy.CreationTimestamp = Missing(reason.ServiceNotFound, "x"), metav1.NewTime(w.Now.Add(-age))
		})
	}
	hold := (*world).hold
	rolledBack := all(hold, func(w *world) {
		w.Policy.Status.Rejected, w.workload.LikeRejected = &config.Rejection{Run: "app-1"}, Identical
	})
	for _, c := range []struct {
		name      string
		given     func(*world)
		condition string
		reason    reason.Reason
		writes    string
	}{
		{"idle", all(), isReady, reason.Guarding, ""},
		{"idle with a problem", func(w *world) { w.SourceProblem = Missing(reason.MetricSourceNotFound, "x") }, isStalled, reason.MetricSourceNotFound, "failed true"},
		{"a revert lifts the hold", func(w *world) { w.settings["held"] = "true" }, isWaiting, reason.Checking, "held false"},
		{"the finalizer comes before the attachment", all(unattached, func(w *world) { w.Policy.Finalizers = nil }), isWaiting, reason.Attaching, "detach before the policy goes"},
		{"attaching", unattached, isWaiting, reason.Attaching, "attached true"},
		{"not in mid-rollout", all(unattached, func(w *world) { w.workload.Running = nil }), isWaiting, reason.WaitingForRollout, ""},
		{"the rest of a chart gets time", noService(9 * time.Second), isWaiting, reason.ServiceNotFound, ""},
		{"but not long", noService(10 * time.Second), isStalled, reason.ServiceNotFound, ""},
		{"a new template", hold, isWaiting, reason.Starting, startsRun},
		{"stable is put right first", all(hold, func(w *world) { w.settings["stable"] = "lost" }), isWaiting, reason.Checking, "stable kept"},
		{"its user's pause", all(hold, func(w *world) { w.workload.PausedByUser = true }), isReady, reason.PausedByUser, ""},
		{"a problem keeps it held", all(hold, func(w *world) { w.problem = Unfit(reason.NameTaken, "x") }), isStalled, reason.NameTaken, "failed true"},
		{"the rest of an apply gets time", all(hold, func(w *world) { w.started(timerConfigChanged, 2*time.Second) }), isWaiting, reason.ConfigChanged, ""},
		{"a rejected template stays held", rolledBack, isStalled, reason.RolledBack, "failed true"},
		{"a lost Service comes before the rollback", all(rolledBack, func(w *world) { w.problem = Missing(reason.ServiceNotFound, "x") }), isStalled, reason.ServiceNotFound, "failed true"},
		{"a Service that fits only stable does not", all(rolledBack, func(w *world) { w.problem = Missing(reason.PortMismatch, "x") }), isStalled, reason.RolledBack, "failed true"},
		{"tainted instances go one at a time", all(rolledBack, func(w *world) { w.settings["tainted"] = "some" }), isStalled, reason.RolledBack, "tainted none, failed true"},
		{"with time between them", all(rolledBack, func(w *world) {
			w.settings["tainted"] = "some"
			w.started(timerEvicted, 9*time.Second)
		}), isStalled, reason.RolledBack, "failed true"},
		{"a fix", all(rolledBack, func(w *world) { w.workload.LikeRejected = OtherConfig }), isWaiting, reason.Starting, startsRun},
		{"a retry", all(rolledBack, func(w *world) {
			w.Runs = []config.RolloutRun{{ObjectMeta: metav1.ObjectMeta{Name: "app-1"}, Spec: config.RolloutRunSpec{Commands: config.Commands{Retry: true}}}}
		}), isWaiting, reason.Starting, startsRun},
		{"a recreated workload is held again", func(w *world) { w.workload.RecreatedWithRejected = true }, isWaiting, reason.Attaching, "held true"},
		{"a bypass", func(w *world) { w.workload.Accepted = false }, isWaiting, reason.Bypassed, ""},
		{"what a lost run left goes first", all(hold, func(w *world) { w.settings["weight"] = "10" }), isWaiting, reason.RestoringTraffic, "weight 0"},
		{"detaching", func(w *world) { w.workload.Leaving = true }, isWaiting, reason.Detaching, "attached false"},
		{"the finalizer goes last", func(w *world) {
			w.workload.Leaving, w.settings["attached"], w.Policy.DeletionTimestamp = true, "false", new(metav1.NewTime(w.Now))
		}, isWaiting, reason.Detaching, "nothing is left to put back"},
	} {
		w := idleWorld()
		c.given(w)
		_, writes := w.reconcile()
		conditions := w.Policy.Status.Conditions
		if !meta.IsStatusConditionTrue(conditions, c.condition) || conditions[0].Reason != string(c.reason) || writes != c.writes {
			t.Errorf("%s: got [%s] and %v", c.name, writes, conditions)
		}
	}
}

func TestAnIdlePolicyWritesNothingAndAsksForNoReconcile(t *testing.T) {
	w := idleWorld()
	w.reconcile()
	if plan, _ := w.reconcile(); plan.Writes() || plan.Recheck != 0 {
		t.Errorf("got %+v", plan)
	}
}

func TestThePolicyRemembersARejection(t *testing.T) {
	w := at(Ended)
	if _, writes := w.reconcile(); w.Policy.Status.Rejected.Revision.Hash != "candidate" || writes != "nothing is left to put back" {
		t.Errorf("got [%s] and %+v", writes, w.Policy.Status.Rejected)
	}
}

func TestAWriteThatMustComeFirstDoes(t *testing.T) {
	m := &machine{in: &Input{}}
	m.do(change.Set{Writes: []change.Write{{Why: "route"}}})
	if m.do(change.Set{Writes: []change.Write{{Why: "stable", First: true}}}); m.plan.Changes[0].Why != "stable" || len(m.plan.Changes) != 2 {
		t.Errorf("got %+v", m.plan.Changes)
	}
}

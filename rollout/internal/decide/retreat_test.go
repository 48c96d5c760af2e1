package decide

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/stamp"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/traffic"
)

// midRun is a run whose candidate has a tenth of the traffic, as the cache has it.
func midRun(t *testing.T) *World {
	t.Helper()
	app := metav1.ObjectMeta{Namespace: "shop", Name: "app", UID: "app", Labels: map[string]string{stamp.Policy: "app"}}
	spec := config.RolloutPolicySpec{Service: "app", Workload: &config.Workload{Name: "app"}}.WithDefaults()
	d, stable := appsv1.Deployment{ObjectMeta: app}, appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: "app-stable"}}
	workload.HandTo(&stable, &d, nil)
	stable.Status.AvailableReplicas = 1
	route := &unstructured.Unstructured{Object: map[string]any{"kind": "HTTPRoute", "metadata": map[string]any{"namespace": "shop", "name": "app"},
		"spec": map[string]any{"rules": []any{map[string]any{"backendRefs": []any{map[string]any{"name": "app", "weight": int64(1)}}}}}}}
	if _, err := traffic.Shift(route, traffic.Split{Namespace: "shop", Policy: "app", Service: "app", Twin: "app-candidate", Weight: 10}); err != nil {
		t.Fatal(err)
	}
	return &World{
		Policy: &config.RolloutPolicy{ObjectMeta: app, Spec: spec, Status: config.RolloutPolicyStatus{Accepted: &config.Revision{ReplicaSet: stable.Name}}},
		Runs: []config.RolloutRun{{
			ObjectMeta: metav1.ObjectMeta{UID: "run", Finalizers: []string{stamp.Finalizer}}, Spec: config.RolloutRunSpec{Policy: spec},
		}},
		Deployments: []appsv1.Deployment{d}, ReplicaSets: []appsv1.ReplicaSet{stable}, Routes: []*unstructured.Unstructured{route},
	}
}

func TestARetreatRestoresTheRoutesAndWritesNothingElse(t *testing.T) {
	plan := Retreat(midRun(t), "run")
	if plan.Run != nil || plan.Policy != nil || len(plan.Actions) != 1 {
		t.Fatalf("got %+v", plan)
	}
	if backends := traffic.Backends(plan.Actions[0].Object.(*unstructured.Unstructured)); len(backends) != 1 || backends[0].Name != "app" {
		t.Errorf("the route leads to %v", backends)
	}
}

func TestNoRetreatWhereNoRollbackWouldFollow(t *testing.T) {
	for name, change := range map[string]func(*World){
		"another run has failed":      func(w *World) { w.Runs[0].UID = "next" },
		"the run has ended":           func(w *World) { w.Runs[0].Finalizers = nil },
		"it has a verdict":            func(w *World) { w.Runs[0].Status.Verdict = &config.Verdict{Outcome: config.PhasePromoted} },
		"it is to be promoted":        func(w *World) { w.Runs[0].Spec.Promote = true },
		"stable is gone":              func(w *World) { w.ReplicaSets = nil },
		"stable has no available pod": func(w *World) { w.ReplicaSets[0].Status.AvailableReplicas = 0 },
		"a pass found stable down":    func(w *World) { w.Runs[0].Status.Reason = config.ReasonStableDown },
	} {
		w := midRun(t)
		if change(w); Retreat(w, "run").Writes() {
			t.Errorf("%s: it retreats", name)
		}
	}
}

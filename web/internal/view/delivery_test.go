package view

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

func standingDelivery(condition, reason string) config.Delivery {
	d := config.Delivery{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: reason}}
	d.Status.Conditions = []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, Reason: reason}}
	return d
}

func TestDeliveriesThatNeedAPersonComeFirst(t *testing.T) {
	pinned := standingDelivery(config.ConditionReady, config.ReasonHealthy)
	pinned.Name, pinned.Spec.Pinned = "pinned", &config.SourceRevision{Source: "abc"}
	var got []string
	for _, d := range Deliveries([]config.Delivery{
		standingDelivery(config.ConditionReady, config.ReasonHealthy), standingDelivery(config.ConditionReconciling, config.ReasonProgressing), pinned,
		standingDelivery(config.ConditionReconciling, config.ReasonAwaitingApply), standingDelivery(config.ConditionStalled, config.ReasonRolledBack),
	}, cluster.Listing{}, nil) {
		got = append(got, fmt.Sprint(d.Name, " ", d.State.Tone))
	}
	if want := []string{"RolledBack bad", "pinned good", "AwaitingApply waiting", "Progressing busy", "Healthy good"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestADeliveryLinksToItsOwnServicesAndRuns(t *testing.T) {
	d := standingDelivery(config.ConditionReady, "store")
	resource := func(kind, namespace, name string, health config.Health) config.Resource {
		return config.Resource{ObjectRef: config.ObjectRef{Kind: kind, Namespace: namespace, Name: name}, Health: health}
	}
	d.Status.Resources = []config.Resource{
		resource("ConfigMap", "shop", "app", config.HealthHealthy), resource("Deployment", "other", "app", config.HealthHealthy), resource("Deployment", "shop", "app", config.HealthFailed),
	}
	d.Status.History = []config.DeliveredRevision{{Number: 2}, {Number: 1}}
	policy := config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "checkout"}}
	policy.Status.Workload = &config.Workload{Name: "app"}
	run := func(name string, origin *config.Origin) config.RolloutRun {
		return config.RolloutRun{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: config.RolloutRunSpec{Origin: origin}}
	}
	v := InFull(cluster.Delivered{Delivery: &d, Listing: cluster.Listing{Policies: []config.RolloutPolicy{policy}, Runs: []config.RolloutRun{
		run("by-hand", nil), run("ours", &config.Origin{Delivery: "shop/store", Number: 2}), run("theirs", &config.Origin{Delivery: "shop/other", Number: 2}),
	}}})
	if r := v.Resources; r[0].Health != config.HealthFailed || r[0].Policy != "checkout" || r[1].Policy != "" || r[2].Policy != "" {
		t.Errorf("resources: %+v", r)
	}
	if r := v.Revisions; len(r[0].Runs) != 1 || r[0].Runs[0].Name != "ours" || len(r[1].Runs) != 0 {
		t.Errorf("revisions: %+v", r)
	}
}

func TestAnOriginLinksOnlyToADelivery(t *testing.T) {
	for name, want := range map[string]string{"shop/store": "/deliveries/shop/store", "../auth": "", "shop/../../x": "", "shop": ""} {
		if got := DeliveryPath(&config.Origin{Delivery: name}); got != want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestADeliveryNeedsAPersonIfTheReleaseThatItWaitsForDoes(t *testing.T) {
	const ready, busy, stalled = config.ConditionReady, config.ConditionReconciling, config.ConditionStalled
	for _, c := range [][3]string{
		{busy, "Judging", "{Progressing busy}"},
		{busy, "AwaitingApproval", "{Awaiting approval waiting}"},
		{busy, "OutsideWindow", "{Outside window waiting}"},
		{ready, "PausedByUser", "{Paused by user waiting}"},
		{stalled, "RolledBack", "{Progressing busy}"},
	} {
		d, policy := standingDelivery(busy, config.ReasonProgressing), policyThatIs(c[0], c[1])
		policy.Status.Workload = &config.Workload{Kind: config.KindStatefulSet, Name: "db"}
		d.Status.Resources = []config.Resource{{ObjectRef: config.ObjectRef{Kind: config.KindStatefulSet, Namespace: "prod", Name: "db"}, Health: config.HealthProgressing}}
		v := InFull(cluster.Delivered{Delivery: &d, Listing: listingOf(policy, nil)})
		if fmt.Sprint(v.State) != c[2] || v.Resources[0].Shown != v.State {
			t.Errorf("%s: got %v, and %v for its workload, want %s", c[1], v.State, v.Resources[0].Shown, c[2])
		}
	}
}

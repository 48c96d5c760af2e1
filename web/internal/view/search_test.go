package view

import (
	"fmt"
	"testing"

	"github.com/perch-delivery/perch/config"
)

func TestASearchFindsAnyPartOfANameInAnyCase(t *testing.T) {
	policy := policyThatIs(config.ConditionReady, "Guarding")
	policy.Spec.Service, policy.Status.Workload = "storefront", &config.Workload{Kind: config.KindStatefulSet, Name: "web-app"}
	listing := listingOf(policy, inSecondStep())
	deliveries, pipelines := []config.Delivery{{ObjectMeta: policy.ObjectMeta}}, []config.Pipeline{{ObjectMeta: policy.ObjectMeta}}
	for text, want := range map[string]string{
		"": "1 1 1 1", "shop": "1 1 1 1", "HO": "1 1 1 1", "Pro": "1 1 1 1", "prod/shop": "1 1 1 1", " shop\u00a0 prod ": "1 1 1 1",
		"front": "1 1 0 0", "B-APP": "1 1 0 0", "shop-1": "0 1 0 0",
		"shop staging": "0 0 0 0", "prodshop": "0 0 0 0", ".*": "0 0 0 0",
	} {
		search := SearchFor(text)
		got := fmt.Sprint(len(Services(listing, search)), len(FindRecords(listing, search)), len(Deliveries(deliveries, listing, search)), len(Pipelines(pipelines, search)))
		if got != want {
			t.Errorf("%q finds %s services, runs, Deliveries and pipelines, want %s", text, got, want)
		}
	}
}

package site

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

func TestAnEmptyListSaysWhy(t *testing.T) {
	_, policy := newRun()
	service := serviceContent{overview: overview{Services: []view.Service{view.ServiceOf(policy, nil, nil, cluster.Listing{})}}}
	inShop, search := filter{Namespace: "shop"}, filter{Text: "Ledger"}
	for _, c := range []struct {
		page        page
		want, never string
	}{
		{page{template: "overview", Content: overview{}, Filter: inShop}, "No service is guarded in shop|perch init|All namespaces", "ask for the right"},
		{page{template: "overview", Content: overview{}, Partial: true}, "ask for the right", "perch init"},
		{page{template: "overview", Content: overview{}, Filter: search}, `Nothing matches “Ledger”|value="Ledger"`, "No service is guarded"},
		{page{template: "history", Content: history{}}, "No runs yet", "ask for the right"},
		{page{template: "history", Content: history{}, Partial: true}, "No run that you may see", "No runs yet"},
		{page{template: "history", Content: history{}, Partial: true, Filter: search}, "Nothing that you may see matches|its whole name", "No runs yet"},
		{page{template: "service", Content: service}, "No run is on record|none to show", "No runs yet|none yet"},
		{page{template: "service", Content: service, Partial: true}, "No run that you may see", "No runs yet"},
		{page{template: "deliveries", Content: deliveryList{}}, "There is no Delivery yet", "ask for the right"},
		{page{template: "deliveries", Content: deliveryList{}, Partial: true}, "ask for the right", "There is no Delivery"},
		{page{template: "deliveries", Content: deliveryList{}, Filter: search}, "Nothing matches", "There is no Delivery"},
	} {
		expect(t, rendered(t, c.page), c.want, c.never)
	}
}

func TestAServicesRowLeadsToItsRun(t *testing.T) {
	run, policy := newRun()
	run.Spec.Paused, run.Status.Reason = true, config.ReasonAwaitingApproval
	records := []cluster.Record{{Namespace: "shop", Name: run.Name, Started: ago(90).Time}}
	content := overview{Services: []view.Service{view.ServiceOf(policy, run, records, cluster.Listing{})}}
	expect(t, rendered(t, page{template: "overview", Content: content}),
		`Awaiting approval Paused Run 1, step 2 of 3 judging It is paused|pay:v1 → pay:v2 25%|class="pip waiting" href="/runs/shop/pay-1"|latest 90s ago`, "none yet")
}

func TestAFilterIsReadFromTheAddressAndKeptByTheNavigation(t *testing.T) {
	for query, want := range map[string]string{
		"":                                      "{ } /history",
		"namespace=+Shop":                       "{shop } /history?namespace=shop",
		"q=Shop%2Fpay":                          "{ shop} /history?q=Shop%2Fpay",
		"q=pay.v2%26x":                          "{ } /history?q=pay.v2%26x",
		"namespace=a/b":                         "is not a namespace name",
		"q=" + strings.Repeat("a", maxSearch+1): "the search is longer",
	} {
		f, err := filterOf(visit{Request: httptest.NewRequest(http.MethodGet, "/?"+query, nil)})
		got := fmt.Sprint(f.scope(), " ", page{Filter: f}.Navigation()[1].Address)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.20s: got %q, want %q", query, got, want)
		}
	}
}

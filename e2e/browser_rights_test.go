//go:build browser

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

func keepTeamsApart(s *scenario, chromium context.Context) {
	// These are the rights that docs/dashboard.md lists.
	read := allow("perch.delivery", "rolloutpolicies rolloutruns", "get list")
	grant(s, "Group", "oidc:viewers", false, read)
	grant(s, "Group", "oidc:approvers", false, read, allow("perch.delivery", "rolloutruns", "patch approve"), allow("", "pods/log", "get"))
	other := s.otherNamespace()
	s.apply(&config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "checkout"}, Spec: config.RolloutPolicySpec{Service: "checkout"}})
	s.startAwaitingApproval(50)

	d, provider := startSignOnDashboard(s, "dashboard")
	w := newWindow(s, chromium, d.home)
	signIn := func(name string, groups ...string) {
		provider.expect(name, groups...)
		w.open(d.home)
		w.sees("#user", "oidc:"+name+"@example.com")
	}

	equal(s, "signing in before the dashboard has its rights", w.open(d.home), http.StatusForbidden)
	w.sees("main", "the dashboard's own account may not act for you")
	grant(s, "User", "dashboard", true, chartsDashboardRules(s)...)
	s.eventually("the dashboard's rights", func() bool {
		_, err := s.tryKubectl("", "auth", "can-i", "relay", "rolloutruns.perch.delivery", "-A", "--as", "dashboard")
		return err == nil
	})

	signIn("stranger", "system:masters")
	w.sees("main", "No service that you may see")
	w.checkLayout("empty")
	equal(s, "a stranger opens the run", w.open(d.run(s, 1)), http.StatusForbidden)
	w.follow(".user button")

	signIn("viewer", "viewers")
	w.sees(serviceRow(s.namespace), "Awaiting approval")
	equal(s, "services that a viewer sees", w.count(".services tbody tr"), 1)
	w.goTo("/history")
	w.sees(runRow(s, 1), "Awaiting approval")
	for _, path := range []string{"/?namespace=" + other, "/history?namespace=" + other, "/services/" + other + "/checkout"} {
		equal(s, "a viewer opens "+path, w.open(d.home+path), http.StatusForbidden)
	}
	w.checkLayout("forbidden")
	w.open(d.run(s, 1) + "/logs")
	w.sees("#logs-candidate", "pods/log")
	equal(s, "a viewer's disabled buttons", w.count(":is(#approve, #abort):disabled"), 2)
	equal(s, "a viewer approves", w.post(d.run(s, 1)+"/approve", "step=1"), http.StatusForbidden)
	w.checkLayout("viewer")
	w.follow(".user button")

	signIn("approver", "approvers")
	w.open(d.run(s, 1) + "/logs")
	w.sees("#logs-candidate", "listening on")
	equal(s, "an approver's disabled buttons", w.count("#abort:disabled"), 1)
	equal(s, "an approver aborts", w.post(d.run(s, 1)+"/abort", ""), http.StatusForbidden)
	equal(s, "commands so far", s.run(1).Spec.Commands, config.Commands{})
	w.ask("approve")
	w.confirm()
	w.sees("#step-1", "approved by oidc:approver@example.com")

	// A restart ends the session, and the open page signs in again by itself.
	provider.expect("again", "viewers")
	d.Stop()
	s.must(d.Start())
	w.sees("#user", "oidc:again@example.com")
	w.sees("#state", "Promoted")

	// Without sign-on, a kubeconfig that reaches one namespace shows that one.
	kubeconfig, err := s.cluster.KubeconfigFor("developer", "oidc:viewers")
	s.must(err)
	w.open(startDashboard(s, "--kubeconfig", kubeconfig, "-n", s.namespace).home)
	equal(s, "services that a developer sees", w.count(".services tbody tr"), 1)
	w.sees(serviceRow(s.namespace), "demo:v2")
}

func keepOtherSitesOut(s *scenario, chromium context.Context) {
	s.startAwaitingApproval(50)
	d := startDashboard(s)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><a href="%[1]s">link</a><form method="post" action="%[1]s/abort"><button>press</button></form>`, d.run(s, 1))
	}))
	s.Cleanup(site.Close)
	w := newWindow(s, chromium, d.home)
	w.open(site.URL)
	equal(s, "another site reads a run", eval[string](w, `fetch(%q).then((r) => r.text(), () => "refused")`, d.run(s, 1)), "refused")
	equal(s, "another site's form", w.follow("button"), http.StatusForbidden)
	equal(s, "commands", s.run(1).Spec.Commands, config.Commands{})
	w.open(site.URL)
	w.follow("a")
	w.sees("#state", "Awaiting approval")
}

// asViewer returns the flags of a dashboard whose user may read the scenario's namespace, and whose context names another.
func asViewer(s *scenario) (user string, flags []string) {
	user = "viewer-" + s.namespace
	grant(s, "User", user, false, allow("perch.delivery", "rolloutpolicies rolloutruns", "get list"))
	kubeconfig, err := s.cluster.KubeconfigFor(user)
	s.must(err)
	return user, []string{"--kubeconfig", kubeconfig}
}

func showOneNamespacesHistory(s *scenario, chromium context.Context) {
	user, flags := asViewer(s)
	grant(s, "Group", "everywhere", true, allow("perch.delivery", "rolloutpolicies", "get list"))
	s.startRolledBack()
	d := startDashboard(s, flags...)
	w := newWindow(s, chromium, d.home)

	w.open(d.home + "/history")
	w.sees("main", "No run that you may see")
	w.search(strings.ToUpper(s.namespace))
	w.sees(runRow(s, 1), "Rolled back")
	w.follow(".brand")
	w.sees(serviceRow(s.namespace), "See why")
	w.goTo("/history")
	w.sees(runRow(s, 1), "demo:v1 → demo:v2")

	// A link to one of their pages is enough too.
	w.open(startDashboard(s, flags...).run(s, 1))
	w.goTo("/history")
	w.sees(runRow(s, 1), "Rolled back")

	// The right to list policies everywhere does not hide the runs of the one namespace.
	w.open(startDashboard(s, "--as", user, "--as-group", "everywhere").home + "/history")
	w.sees(runRow(s, 1), "Rolled back")
	equal(s, "runs shown", w.count(".records tbody tr"), 1)
}

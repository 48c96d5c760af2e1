//go:build browser

package e2e

import (
	"context"
	"net/http"
)

// withSignOn starts a dashboard for a team whose group, named after the namespace, may see one policy, and opens a window.
func withSignOn(s *scenario, chromium context.Context, args ...string) (dashboard, loginProvider, *window) {
	account := s.newTenant("dashboard")
	grant(s, "User", account.name, true, chartsDashboardRules(s)...)
	grant(s, "Group", "oidc:"+s.namespace, false, allow("perch.delivery", "rolloutpolicies rolloutruns", "get list"))
	s.apply(s.policy)
	d, provider := startSignOnDashboard(s, account.name, args...)
	return d, provider, newWindow(s, chromium, d.home)
}

func signInAgainAfterExpiry(s *scenario, chromium context.Context) {
	d, provider, w := withSignOn(s, chromium, "--session-lifetime", "10s", "--oidc-allowed-users", "first@example.com,second@example.com")
	provider.expect("first", s.namespace)
	provider.expect("second", s.namespace)
	provider.expect("dismissed", s.namespace)
	page := d.home + "/?q=check"
	w.open(page)
	w.sees("#user", "oidc:first@example.com")

	w.sees("#user", "oidc:second@example.com")
	w.sees(serviceRow(s.namespace), "checkout")
	equal(s, "the address after signing in again", eval[string](w, `location.href`), page)

	w.sees("main", "Sign-in failed")
	w.lacks("body", "checkout")
}

func staySignedOut(s *scenario, chromium context.Context) {
	d, provider, w := withSignOn(s, chromium)
	provider.expect("first", s.namespace)
	w.open(d.home)
	w.sees(serviceRow(s.namespace), "checkout")
	equal(s, "the status of Sign out", w.follow("#sign-out button"), http.StatusOK)
	w.sees("main", "You are signed out")
	equal(s, "a command after signing out", w.post(d.run(s, 1)+"/abort", ""), http.StatusForbidden)

	provider.expect("second", s.namespace)
	w.follow(".notice a")
	w.sees("#user", "oidc:second@example.com")

	// After a sign-out in another tab, this one must not go to the provider, which would let the person in again.
	w.post(d.home+"/auth/sign-out", "")
	w.sees("main", "You are signed out")
	equal(s, "the user and the services shown", w.count("#user, .services"), 0)
}

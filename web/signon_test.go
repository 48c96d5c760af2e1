package web_test

import (
	"cmp"
	"context"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/oauth2-proxy/mockoidc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/perch-delivery/perch/web"
)

const signedIn = `<span id="user">oidc:jane.doe@example.com</span>`

// withSignOn starts a provider that lets everyone in, and a dashboard that trusts it.
func withSignOn(t *testing.T, change func(*web.SignOn)) (*mockoidc.MockOIDC, string) {
	t.Helper()
	provider, err := mockoidc.Run()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = provider.Server.Close() })
	address := freeAddress(t)
	signOn := &web.SignOn{URL: "http://" + address, Issuer: provider.Issuer(), ClientID: provider.ClientID, ClientSecret: provider.ClientSecret,
		Scopes: []string{"email"}, UsernameClaim: "email", UsernamePrefix: "oidc:", Lifetime: time.Hour}
	if change != nil {
		change(signOn)
	}
	return provider, serve(t, web.Options{Listen: address, SignOn: signOn})
}

// newBrowser keeps cookies, and follows redirects until it meets the path stop.
func newBrowser(stop string) *http.Client {
	jar, _ := cookiejar.New(nil)
	return &http.Client{Jar: jar, CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		if next.URL.Path == stop {
			return http.ErrUseLastResponse
		}
		return nil
	}}
}

func TestSigningInLeadsBackToThePageAndSigningOutEndsTheSession(t *testing.T) {
	_, home := withSignOn(t, nil)
	browser := newBrowser("")
	if got := ask(t, browser, "POST", home+"/runs/shop/checkout-1/abort"); got.status != http.StatusUnauthorized {
		t.Errorf("a command before signing in: got %d", got.status)
	}
	page := home + "/history?namespace=shop"
	if got := ask(t, browser, "GET", page); got.url != page || !strings.Contains(got.body, signedIn) {
		t.Fatalf("ended at %s with %s", got.url, got.body)
	}
	address, _ := url.Parse(home)
	cookies := browser.Jar.Cookies(address)
	if len(cookies) != 1 {
		t.Fatalf("got cookies %v, want only the session's", cookies)
	}
	withCopy := func() answer {
		return ask(t, http.DefaultClient, "GET", home, "Sec-Fetch-Dest: empty", "Cookie: "+cookies[0].String())
	}
	if !strings.Contains(withCopy().body, signedIn) {
		t.Error("the cookie does not stand for the session")
	}
	ask(t, browser, "POST", home+"/auth/sign-out")
	if got := withCopy(); got.status != http.StatusUnauthorized {
		t.Errorf("a copy of the cookie still gets %d after signing out", got.status)
	}
	// A live page would answer 401 by signing in again.
	if got := ask(t, browser, "GET", home, "Sec-Fetch-Dest: empty"); got.status != http.StatusForbidden || !strings.Contains(got.body, "You are signed out") {
		t.Errorf("another tab gets %d after signing out: %s", got.status, got.body)
	}
}

func TestASessionEnds(t *testing.T) {
	_, home := withSignOn(t, func(s *web.SignOn) { s.Lifetime = time.Second })
	browser := newBrowser("/")
	session, _, _ := strings.Cut(ask(t, browser, "GET", home).header.Values("Set-Cookie")[1], ";")
	err := wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 20*time.Second, true, func(context.Context) (bool, error) {
		return ask(t, http.DefaultClient, "GET", home, "Sec-Fetch-Dest: empty", "Cookie: "+session).status == http.StatusUnauthorized, nil
	})
	if err != nil || !strings.HasPrefix(session, "perch-session=") {
		t.Errorf("%s outlives its lifetime: %v", session, err)
	}
}

func TestASignInCountsOnlyInTheBrowserThatBeganIt(t *testing.T) {
	_, home := withSignOn(t, nil)
	first := newBrowser("/auth/callback")
	callback := ask(t, first, "GET", home).header.Get("Location")
	if got := ask(t, newBrowser(""), "GET", callback); got.status != http.StatusBadRequest {
		t.Errorf("another browser got %d: %s", got.status, got.body)
	}
	if got := ask(t, first, "GET", callback); !strings.Contains(got.body, signedIn) {
		t.Errorf("the first browser got %d: %s", got.status, got.body)
	}
}

func TestATokenForAnotherSignInIsRefused(t *testing.T) {
	_, home := withSignOn(t, nil)
	browser := newBrowser(mockoidc.AuthorizationEndpoint)
	authorize := ask(t, browser, "GET", home).header.Get("Location")
	if got := ask(t, browser, "GET", strings.Replace(authorize, "nonce=", "nonce=other", 1)); got.status != http.StatusForbidden || !strings.Contains(got.body, "another sign-in") {
		t.Errorf("got %d: %s", got.status, got.body)
	}
}

func TestAnExpiredTokenIsRefused(t *testing.T) {
	provider, home := withSignOn(t, nil)
	provider.FastForward(-time.Hour)
	if got := ask(t, newBrowser(""), "GET", home); got.status != http.StatusForbidden || !strings.Contains(got.body, "expired") {
		t.Errorf("got %d: %s", got.status, got.body)
	}
}

func TestAWrongClientSecretIsExplainedAndNotShown(t *testing.T) {
	_, home := withSignOn(t, func(s *web.SignOn) { s.ClientSecret = "hunter2" })
	if got := ask(t, newBrowser(""), "GET", home); !strings.Contains(got.body, "invalid_client") || strings.Contains(got.body, "hunter2") {
		t.Errorf("got %d: %s", got.status, got.body)
	}
}

func TestCookiesOfAnHTTPSDashboardStayWithItsHost(t *testing.T) {
	var plain string
	withSignOn(t, func(s *web.SignOn) { plain, s.URL = s.URL, "https://perch.example/" })
	got := ask(t, newBrowser(mockoidc.AuthorizationEndpoint), "GET", plain)
	cookie, err := http.ParseSetCookie(got.header.Get("Set-Cookie"))
	if err != nil || !strings.HasPrefix(cookie.Name, "__Host-") || !cookie.Secure || !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode {
		t.Errorf("got %v, %v", cookie, err)
	}
	if location := got.header.Get("Location"); !strings.Contains(location, url.QueryEscape("https://perch.example/auth/callback")) || !strings.Contains(location, "code_challenge=") {
		t.Errorf("sent to %s", location)
	}
}

func TestUnsoundSignOnIsRefusedWithTheFlagToMend(t *testing.T) {
	down := "http://" + freeAddress(t)
	for want, c := range map[string]web.SignOn{
		`--url "http://perch.example" is not an https`:  {URL: "http://perch.example"},
		"--url https://example.com/perch has a path":    {URL: "https://example.com/perch"},
		`--oidc-issuer "issuer" is not an https`:        {Issuer: "issuer"},
		`--oidc-groups-prefix may not begin with "syst`: {GroupsPrefix: "system:"},
		"--session-lifetime -1s":                        {Lifetime: -time.Second},
		"--oidc-issuer " + down:                         {},
	} {
		c.URL, c.Issuer, c.Lifetime = cmp.Or(c.URL, down), cmp.Or(c.Issuer, down), cmp.Or(c.Lifetime, time.Hour)
		c.ClientID, c.UsernameClaim = "perch", "email"
		if err := web.Serve(t.Context(), &rest.Config{Host: down}, web.Options{Listen: "127.0.0.1:0", SignOn: &c}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

package web_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/perch-delivery/perch/web"
)

// freeAddress is one that nothing listens on.
func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// serve starts a dashboard whose cluster is down. A request that gets past the guards is thus answered 502.
func serve(t *testing.T, options web.Options) string {
	t.Helper()
	ready, done := make(chan string, 1), make(chan error, 1)
	options.Ready, options.Log = func(url string) { ready <- url }, slog.New(slog.DiscardHandler)
	connection := &rest.Config{Host: "http://" + freeAddress(t)}
	go func() { done <- web.Serve(t.Context(), connection, options) }()
	select {
	case url := <-ready:
		t.Cleanup(func() {
			if err := <-done; err != nil {
				t.Error(err)
			}
		})
		return url
	case err := <-done:
		t.Fatal(err)
		return ""
	}
}

type answer struct {
	status    int
	header    http.Header
	url, body string
}

func ask(t *testing.T, client *http.Client, method, url string, headers ...string) answer {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return answer{response.StatusCode, response.Header, response.Request.URL.String(), string(body)}
}

func TestOtherSitesCanOnlyLinkToTheDashboard(t *testing.T) {
	home := serve(t, web.Options{Listen: "127.0.0.1:0"})
	const abort, reached = "/runs/shop/checkout-1/abort", http.StatusBadGateway
	for name, c := range map[string]struct {
		method, path string
		headers      []string
		want         int
	}{
		"typed address":          {"GET", "/", []string{"Sec-Fetch-Site: none", "Sec-Fetch-Dest: document"}, reached},
		"localhost":              {"GET", "/", []string{"Host: localhost:1234"}, reached},
		"IPv6 loopback":          {"GET", "/", []string{"Host: [::1]:1234"}, reached},
		"link from a chat":       {"GET", "/", []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}, reached},
		"own form":               {"POST", abort, []string{"Sec-Fetch-Site: same-origin", "Origin: " + home}, reached},
		"rebound name":           {"GET", "/", []string{"Host: other.example:8780"}, http.StatusMisdirectedRequest},
		"name like loopback":     {"GET", "/", []string{"Host: 127.0.0.1.other.example"}, http.StatusMisdirectedRequest},
		"rebound name's form":    {"POST", abort, []string{"Host: other.example", "Sec-Fetch-Site: same-origin"}, http.StatusMisdirectedRequest},
		"another site's script":  {"GET", "/", []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: empty"}, http.StatusForbidden},
		"another site's frame":   {"GET", "/", []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: iframe"}, http.StatusForbidden},
		"another site's form":    {"POST", abort, []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}, http.StatusForbidden},
		"another port's form":    {"POST", abort, []string{"Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: document"}, http.StatusForbidden},
		"an old browser's form":  {"POST", abort, []string{"Origin: http://other.example"}, http.StatusForbidden},
		"a link to a command":    {"GET", abort, nil, http.StatusNotFound},
		"approval without step":  {"POST", "/runs/shop/checkout-1/approve", nil, http.StatusConflict},
		"namespace with a slash": {"GET", "/?namespace=a/b", nil, http.StatusConflict},
	} {
		got := ask(t, http.DefaultClient, c.method, home+c.path, c.headers...)
		if got.status != c.want {
			t.Errorf("%s: got %d, want %d: %s", name, got.status, c.want, got.body)
		}
		if policy := got.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") {
			t.Errorf("%s: the content policy is %q", name, policy)
		}
	}
}

func TestCredentialsAreNotLentWithoutSignOn(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	// The port is out of range, so that not even a broken guard opens it.
	for listen, want := range map[string]string{":99999": "--oidc-issuer", "0.0.0.0:99999": "--oidc-issuer", "[::]:99999": "--oidc-issuer", "8780": "write it as"} {
		if err := web.Serve(ctx, &rest.Config{}, web.Options{Listen: listen}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--listen %s: got %v, want %q in it", listen, err, want)
		}
	}
	inPod := &rest.Config{BearerTokenFile: "/var/run/secrets/kubernetes.io/no-such-token"}
	if err := web.Serve(ctx, inPod, web.Options{Listen: "127.0.0.1:0"}); err == nil || !strings.Contains(err.Error(), "in a cluster the dashboard needs sign-on") {
		t.Errorf("in a pod: got %v", err)
	}
}

package source

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
)

const secretValue = "s3cr3t"

func key(name string) *config.MetricSourceSecret {
	return &config.MetricSourceSecret{Name: "prometheus", Key: name}
}

func probe(t *testing.T, address string, auth config.MetricSourceAuth, data map[string][]byte) error {
	secrets := fake.NewClientBuilder().WithObjects(
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "perch", Name: "prometheus"}, Data: data},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "tenant", Name: "other"}, Data: data},
	).Build()
	s := &config.MetricSource{Spec: config.MetricSourceSpec{Address: address, Preset: "istio", Auth: auth}}
	c, err := Connect(t.Context(), s, secrets, "perch")
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.Probe(t.Context(), c.Spec, time.Now())
	return err
}

// guarded answers queries that pass a check, and gives out OAuth2 tokens.
func guarded(allowed func(*http.Request) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && password == secretValue:
			fmt.Fprint(w, `{"access_token":"granted","token_type":"Bearer","expires_in":60}`)
		case r.URL.Path != "/token" && allowed(r):
			fmt.Fprint(w, `{"status":"success","data":{"resultType":"vector","result":[]}}`)
		default:
			// As a careless server does, echo what was sent.
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":"%s %s %s"}`, password, r.FormValue("client_secret"), r.Header.Get("Authorization"))
		}
	}
}

func TestAuthentication(t *testing.T) {
	header := func(name, value string) func(*http.Request) bool {
		return func(r *http.Request) bool { return r.Header.Get(name) == value }
	}
	for name, c := range map[string]struct {
		auth    config.MetricSourceAuth
		allowed func(*http.Request) bool
	}{
		"bearer": {config.MetricSourceAuth{BearerToken: key("value")}, header("Authorization", "Bearer "+secretValue)},
		"basic":  {config.MetricSourceAuth{Basic: &config.MetricSourceBasicAuth{Username: "me", Password: *key("value")}}, header("Authorization", "Basic bWU6czNjcjN0")},
		"oauth2": {config.MetricSourceAuth{OAuth2: &config.MetricSourceOAuth2{ClientID: "perch", ClientSecret: *key("value")}}, header("Authorization", "Bearer granted")},
		"headers": {
			config.MetricSourceAuth{Headers: []config.MetricSourceHeader{{Name: "X-Scope-OrgID", Value: "shop"}, {Name: "X-Key", ValueFrom: key("value")}}},
			func(r *http.Request) bool {
				return header("X-Scope-OrgID", "shop")(r) && header("X-Key", secretValue)(r)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(guarded(c.allowed))
			defer server.Close()
			if c.auth.OAuth2 != nil {
				c.auth.OAuth2.TokenURL = server.URL + "/token"
			}
			if err := probe(t, server.URL, c.auth, map[string][]byte{"value": []byte(secretValue + "\n")}); err != nil {
				t.Error(err)
			}
			err := probe(t, server.URL, c.auth, map[string][]byte{"value": []byte("wrong-" + secretValue)})
			if err == nil || strings.Contains(err.Error(), secretValue) || !strings.Contains(err.Error(), "401") {
				t.Errorf("with a wrong secret, got %v; want a 401 that does not show it", err)
			}
		})
	}
}

func TestNeitherQueriesNorTokensGoToALinkLocalAddress(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("http://link-local.test/token", http.StatusTemporaryRedirect))
	defer server.Close()
	guard := egress.Guard{
		Proxy: http.ProxyURL(nil),
		Lookup: func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("169.254.0.1")}, nil
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != server.Listener.Addr().String() {
				t.Errorf("dialled %s", address)
				return nil, net.ErrClosed
			}
			return (&net.Dialer{}).DialContext(ctx, network, address)
		},
	}
	secrets := fake.NewClientBuilder().WithObjects(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "perch", Name: "prometheus"}, Data: map[string][]byte{"value": []byte(secretValue)}}).Build()
	for _, to := range []struct{ address, tokenURL string }{
		{"http://link-local.test", ""}, {server.URL, "http://link-local.test/token"}, {server.URL, server.URL},
	} {
		s := &config.MetricSource{Spec: config.MetricSourceSpec{Address: to.address, Preset: "istio"}}
		if to.tokenURL != "" {
			s.Spec.Auth.OAuth2 = &config.MetricSourceOAuth2{TokenURL: to.tokenURL + "?key=" + secretValue, ClientID: "perch", ClientSecret: *key("value")}
		}
		c, err := ConnectWithin(t.Context(), guard, clock.RealClock{}, s, secrets, "perch")
		if err != nil {
			t.Fatal(err)
		}
		_, err = c.Probe(t.Context(), c.Spec, time.Now())
		if got := fmt.Sprint(err); !strings.Contains(got, "link-local and cloud metadata") || strings.Contains(got, secretValue) {
			t.Errorf("%+v: got %s", to, got)
		}
		c.Close()
	}
}

func TestMutualTLS(t *testing.T) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("perch", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(guarded(func(r *http.Request) bool {
		block, _ := pem.Decode(certPEM)
		want, _ := x509.ParseCertificate(block.Bytes)
		return len(r.TLS.PeerCertificates) > 0 && r.TLS.PeerCertificates[0].Equal(want)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	defer server.Close()
	data := map[string][]byte{"ca": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), "cert": certPEM, "key": keyPEM}
	for want, settings := range map[string]*config.MetricSourceTLS{
		"<nil>":           {CA: key("ca"), Cert: key("cert"), Key: key("key")},
		"401":             {CA: key("ca")},
		"x509":            {Cert: key("cert"), Key: key("key")},
		"is not valid":    {CA: key("key")},
		"both cert and k": {Cert: key("cert")},
	} {
		got := fmt.Sprint(probe(t, server.URL, config.MetricSourceAuth{TLS: settings}, data))
		if !strings.Contains(got, want) || strings.Contains(got, "PRIVATE KEY") {
			t.Errorf("got %.200s, want %s and no key", got, want)
		}
	}
}

func TestSecretsComeOnlyFromTheControllersNamespace(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for want, ref := range map[string]*config.MetricSourceSecret{
		"needs the Secret other; create it in namespace perch":       {Name: "other", Key: "value"},
		"needs the key token; add it to the Secret perch/prometheus": key("token"),
	} {
		err := probe(t, server.URL, config.MetricSourceAuth{BearerToken: ref}, map[string][]byte{"value": []byte(secretValue)})
		if problem, ok := errors.AsType[*Problem](err); !ok || problem.Reason != "SecretMissing" || !strings.Contains(problem.Message, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

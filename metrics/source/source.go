// Package source connects to the Prometheus or the targets that a MetricSource describes.
package source

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	promconfig "github.com/prometheus/common/config"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
	"github.com/perch-delivery/perch/metrics"
)

const tokenTimeout = 10 * time.Second

// Problem is why a source cannot be used.
type Problem struct{ Reason, Message string }

func (p *Problem) Error() string { return p.Message }

// Connection is a client for one generation of a MetricSource.
type Connection struct {
	// Client is nil if the source has no address.
	*metrics.Client
	Pages *metrics.Pages
	Spec  config.MetricSourceSpec

	queries, tokens, pages *http.Transport
	cluster                client.Reader

	mu   sync.Mutex
	pods map[podList]listedPods
}

// Close drops idle connections. Queries under way finish.
func (c *Connection) Close() {
	c.queries.CloseIdleConnections()
	c.tokens.CloseIdleConnections()
	c.pages.CloseIdleConnections()
}

// Connect reads the source's Secrets from the given namespace, and makes its client. Its errors are Problems.
func Connect(ctx context.Context, s *config.MetricSource, secrets client.Reader, namespace string) (*Connection, error) {
	return ConnectWithin(ctx, egress.Guard{}, clock.RealClock{}, s, secrets, namespace)
}

// ConnectWithin is like Connect, but all its requests go through the given guard.
func ConnectWithin(ctx context.Context, guard egress.Guard, now clock.PassiveClock, s *config.MetricSource, secrets client.Reader, namespace string) (*Connection, error) {
	invalid := func(err error) error {
		return &Problem{"SourceInvalid", fmt.Sprintf("MetricSource %s is not valid: %v", s.Name, err)}
	}
	if errs := s.Validate(); len(errs) > 0 {
		return nil, invalid(errs.ToAggregate())
	}
	r := resolver{ctx: ctx, secrets: secrets, namespace: namespace, source: s.Name}
	settings := r.settings(s.Spec.Auth)
	if r.err != nil {
		return nil, r.err
	}
	if err := settings.Validate(); err != nil {
		return nil, invalid(err)
	}
	tlsConfig, err := promconfig.NewTLSConfig(&settings.TLSConfig)
	if err != nil {
		return nil, invalid(err)
	}
	// The token endpoint has its own transport, because the source's CA and client certificate are not meant for it.
	c := &Connection{Spec: s.Spec, queries: guard.Transport(), tokens: guard.Transport(), pages: guard.Transport(), cluster: secrets, pods: map[podList]listedPods{}}
	c.queries.TLSClientConfig, c.queries.DisableCompression = tlsConfig, true
	c.queries.MaxIdleConnsPerHost, c.queries.IdleConnTimeout = 1000, 5*time.Minute
	// Compressing a large page each second would cost its target more than sending it.
	c.pages.DisableCompression = true
	if s.Spec.Address == "" {
		c.Pages = metrics.NewPages(c.authenticated(settings), now)
		return c, nil
	}
	// The credentials are Prometheus's, so no target gets them.
	c.Pages = metrics.NewPages(promconfig.NewUserAgentRoundTripper("perch", c.pages), now)
	if c.Client, err = metrics.NewClient(s.Spec.Address, c.authenticated(settings)); err != nil {
		return nil, invalid(err)
	}
	return c, nil
}

// authenticated adds the credentials. It does not use Prometheus's own client, which cannot be given a guarded transport.
func (c *Connection) authenticated(settings promconfig.HTTPClientConfig) http.RoundTripper {
	next := promconfig.NewUserAgentRoundTripper("perch", c.queries)
	if bearer := settings.Authorization; bearer != nil {
		next = promconfig.NewAuthorizationCredentialsRoundTripper(bearer.Type, promconfig.NewInlineSecret(string(bearer.Credentials)), next)
	}
	if basic := settings.BasicAuth; basic != nil {
		next = promconfig.NewBasicAuthRoundTripper(promconfig.NewInlineSecret(basic.Username), promconfig.NewInlineSecret(string(basic.Password)), next)
	}
	if oauth := settings.OAuth2; oauth != nil {
		grant := clientcredentials.Config{TokenURL: oauth.TokenURL, ClientID: oauth.ClientID, ClientSecret: string(oauth.ClientSecret), Scopes: oauth.Scopes}
		tokenClient := &http.Client{Transport: promconfig.NewUserAgentRoundTripper("perch", c.tokens), Timeout: tokenTimeout}
		next = &oauth2.Transport{Base: next, Source: redactingTokenSource{grant.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, tokenClient))}}
	}
	if settings.HTTPHeaders != nil {
		next = promconfig.NewHeadersRoundTripper(settings.HTTPHeaders, next)
	}
	return next
}

// redactingTokenSource keeps the token endpoint's URL out of errors, since its parameters may contain a key.
type redactingTokenSource struct{ oauth2.TokenSource }

func (d redactingTokenSource) Token() (*oauth2.Token, error) {
	token, err := d.TokenSource.Token()
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("asking for an OAuth2 token: %w", failure.Err)
	}
	return token, err
}

// resolver reads Secrets, and keeps the first error.
type resolver struct {
	ctx               context.Context
	secrets           client.Reader
	namespace, source string
	err               error
}

func (r *resolver) read(ref *config.MetricSourceSecret) promconfig.Secret {
	if ref == nil || r.err != nil {
		return ""
	}
	var secret corev1.Secret
	err := r.secrets.Get(r.ctx, client.ObjectKey{Namespace: r.namespace, Name: ref.Name}, &secret)
	// A Secret made with echo ends in a newline, which is not valid in a header.
	value := strings.TrimSpace(string(secret.Data[ref.Key]))
	switch {
	case apierrors.IsNotFound(err):
		r.err = &Problem{"SecretMissing", fmt.Sprintf("MetricSource %s needs the Secret %s; create it in namespace %s", r.source, ref.Name, r.namespace)}
	case err != nil:
		r.err = &Problem{"SecretUnreadable", fmt.Sprintf("cannot read the Secret %s/%s for MetricSource %s: %v", r.namespace, ref.Name, r.source, err)}
	case value == "":
		r.err = &Problem{"SecretMissing", fmt.Sprintf("MetricSource %s needs the key %s; add it to the Secret %s/%s", r.source, ref.Key, r.namespace, ref.Name)}
	}
	return promconfig.Secret(value)
}

func (r *resolver) settings(auth config.MetricSourceAuth) promconfig.HTTPClientConfig {
	var settings promconfig.HTTPClientConfig
	if auth.BearerToken != nil {
		settings.Authorization = &promconfig.Authorization{Type: "Bearer", Credentials: r.read(auth.BearerToken)}
	}
	if basic := auth.Basic; basic != nil {
		settings.BasicAuth = &promconfig.BasicAuth{Username: basic.Username, Password: r.read(&basic.Password)}
	}
	if oauth := auth.OAuth2; oauth != nil {
		settings.OAuth2 = &promconfig.OAuth2{
			TokenURL: oauth.TokenURL, ClientID: oauth.ClientID, ClientSecret: r.read(&oauth.ClientSecret),
			Scopes: oauth.Scopes,
		}
	}
	if tls := auth.TLS; tls != nil {
		settings.TLSConfig = promconfig.TLSConfig{CA: string(r.read(tls.CA)), Cert: string(r.read(tls.Cert)), Key: r.read(tls.Key), ServerName: tls.ServerName}
	}
	if len(auth.Headers) > 0 {
		settings.HTTPHeaders = &promconfig.Headers{Headers: map[string]promconfig.Header{}}
	}
	for _, header := range auth.Headers {
		value := promconfig.Secret(header.Value)
		if header.ValueFrom != nil {
			value = r.read(header.ValueFrom)
		}
		settings.HTTPHeaders.Headers[header.Name] = promconfig.Header{Secrets: []promconfig.Secret{value}}
	}
	return settings
}

// Package signon signs people in by OpenID Connect's code flow, and keeps their sessions in memory.
package signon

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/perch-delivery/perch/web/internal/cluster"
)

const (
	maxSessions   = 2000
	sessionCookie = "perch-session"
	// signedOut takes the session's place in its cookie, so that the person's other tabs do not sign them in again.
	signedOut = "signed-out"
	// attemptCookie is followed by the attempt's state, so that several tabs can sign in at once.
	attemptCookie   = "perch-attempt-"
	attemptLifetime = 10 * time.Minute
	// untilClosed is the lifetime of a cookie that lasts as long as the browser runs.
	untilClosed = 0
)

// Notice answers with a page that says one thing.
type Notice func(w http.ResponseWriter, status int, title, text string)

// Gate turns requests into the people behind them.
type Gate struct {
	config   Config
	home     *url.URL
	client   *http.Client
	oauth    oauth2.Config
	verifier *oidc.IDTokenVerifier
	own      *cluster.Viewer
	sessions *cache.LRUExpireCache
	log      *slog.Logger
	notice   Notice
}

// New asks the provider for its endpoints. own has the rights that the pages use.
func New(ctx context.Context, c Config, own *cluster.Viewer, log *slog.Logger, notice Notice) (*Gate, error) {
	home, err := c.check()
	if err != nil {
		return nil, err
	}
	client := &http.Client{Timeout: 15 * time.Second}
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, client), c.Issuer)
	if err != nil {
		return nil, fmt.Errorf("--oidc-issuer %s: %w", c.Issuer, err)
	}
	return &Gate{
		config: c, home: home, client: client, own: own, log: log, notice: notice,
		sessions: cache.NewLRUExpireCache(maxSessions),
		verifier: provider.Verifier(&oidc.Config{ClientID: c.ClientID}),
		oauth: oauth2.Config{
			ClientID: c.ClientID, ClientSecret: c.ClientSecret, Endpoint: provider.Endpoint(),
			RedirectURL: home.String() + "/auth/callback", Scopes: append([]string{oidc.ScopeOpenID}, c.Scopes...),
		},
	}, nil
}

// Handler serves the paths under /auth/.
func (g *Gate) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /auth/callback", g.finish)
	mux.HandleFunc("POST /auth/sign-out", g.signOut)
	return mux
}

// Viewer returns the signed-in person. If there is none, it answers the request and returns nil.
func (g *Gate) Viewer(w http.ResponseWriter, r *http.Request) *cluster.Viewer {
	session := g.cookie(r, sessionCookie)
	if viewer, found := g.sessions.Get(session); found {
		return viewer.(*cluster.Viewer)
	}
	// A script, an image or a form cannot follow a redirect to the provider.
	if dest := r.Header.Get("Sec-Fetch-Dest"); r.Method != http.MethodGet || dest != "" && dest != "document" {
		status := http.StatusUnauthorized // At this a live page loads itself again, and so signs in.
		if session == signedOut {
			status = http.StatusForbidden
		}
		g.notice(w, status, "You are signed out", "Nothing was changed. Sign in, and try again.")
		return nil
	}
	state, verifier, nonce := rand.Text(), oauth2.GenerateVerifier(), rand.Text()
	attempt := url.Values{"verifier": {verifier}, "nonce": {nonce}, "return": {r.URL.RequestURI()}}
	g.setCookie(w, attemptCookie+state, attempt.Encode(), attemptLifetime)
	http.Redirect(w, r, g.oauth.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier), oidc.Nonce(nonce)), http.StatusFound)
	return nil
}

func (g *Gate) finish(w http.ResponseWriter, r *http.Request) {
	name := attemptCookie + r.FormValue("state")
	attempt, err := url.ParseQuery(g.cookie(r, name))
	if err != nil || attempt.Get("nonce") == "" {
		g.notice(w, http.StatusBadRequest, "Sign-in failed", "This sign-in took too long, or did not start in this browser at "+g.home.String()+".")
		return
	}
	g.setCookie(w, name, "", -time.Second)
	viewer, err := g.redeem(r, attempt)
	if err != nil {
		g.log.Warn("sign-in refused", "error", err)
		g.notice(w, http.StatusForbidden, "Sign-in failed", err.Error())
		return
	}
	session := rand.Text()
	g.sessions.Add(session, viewer, g.config.Lifetime)
	g.setCookie(w, sessionCookie, session, g.config.Lifetime)
	g.log.Info("signed in", "user", viewer.Name)
	// With the dashboard's own address in front, no path can lead to another site.
	back := g.home.String() + "/"
	if path := attempt.Get("return"); path != "" && path[0] == '/' {
		back += path[1:]
	}
	http.Redirect(w, r, back, http.StatusSeeOther)
}

// redeem trades the provider's code for the person whom it stands for.
func (g *Gate) redeem(r *http.Request, attempt url.Values) (*cluster.Viewer, error) {
	if refusal := r.FormValue("error"); refusal != "" {
		return nil, fmt.Errorf("the provider answered %s. %s", refusal, r.FormValue("error_description"))
	}
	ctx := oidc.ClientContext(r.Context(), g.client)
	tokens, err := g.oauth.Exchange(ctx, r.FormValue("code"), oauth2.VerifierOption(attempt.Get("verifier")))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// Only the code is shown, as a provider's description may repeat the client's secret.
		return nil, fmt.Errorf("the provider gave no token (%s, %q): check the client's ID, secret and redirect URI", refusal.Response.Status, refusal.ErrorCode)
	} else if err != nil {
		return nil, err
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := g.verifier.Verify(ctx, raw)
	if err != nil {
		return nil, err
	}
	if token.Nonce != attempt.Get("nonce") {
		return nil, errors.New("the ID token belongs to another sign-in")
	}
	var claims map[string]json.RawMessage
	if err := token.Claims(&claims); err != nil {
		return nil, err
	}
	who, err := g.config.identify(claims)
	if err != nil {
		return nil, err
	}
	return g.own.As(r.Context(), who.name, who.groups)
}

func (g *Gate) signOut(w http.ResponseWriter, r *http.Request) {
	g.sessions.Remove(g.cookie(r, sessionCookie))
	g.setCookie(w, sessionCookie, signedOut, untilClosed)
	g.notice(w, http.StatusOK, "You are signed out", "Your provider may still know you, and let you back in without asking.")
}

// cookieName adds the prefix that keeps other hosts of the same domain from setting the cookie.
func (g *Gate) cookieName(name string) string {
	if g.home.Scheme == "https" {
		return "__Host-" + name
	}
	return name
}

func (g *Gate) cookie(r *http.Request, name string) string {
	cookie, err := r.Cookie(g.cookieName(name))
	if err != nil {
		return ""
	}
	return cookie.Value
}

func (g *Gate) setCookie(w http.ResponseWriter, name, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: g.cookieName(name), Value: value, Path: "/", MaxAge: int(lifetime.Seconds()),
		HttpOnly: true, Secure: g.home.Scheme == "https", SameSite: http.SameSiteLaxMode,
	})
}

package fetch

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const advertisementPath = "/info/refs?service=git-upload-pack"

// httpSession speaks Git's smart HTTP protocol.
type httpSession struct {
	client *http.Client
	// base moves with a redirect. The credentials stay with origin.
	base   string
	origin *url.URL
	secret secret
	answer io.Closer
}

func (c *Client) overHTTP(l location, s secret) (func() gitSession, error) {
	if err := s.checkLogin(""); err != nil {
		return nil, err
	}
	client, err := c.httpClient(s, func(next *url.URL) error {
		base, isGit := strings.CutSuffix(next.String(), advertisementPath)
		moved, err := parseLocation(base)
		if !isGit || err != nil {
			return fault("%s redirects to a page that is no repository, such as one to sign in: check the URL and the credentials", l.authority())
		}
		if err := c.allow(moved); err != nil {
			return fault("the server redirects, and %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return func() gitSession {
		return &httpSession{client: client, base: l.String(), origin: &url.URL{Scheme: l.scheme, Host: l.authority()}, secret: s}
	}, nil
}

func (s *httpSession) advertisement(ctx context.Context) (io.Reader, error) {
	response, err := s.send(ctx, http.MethodGet, advertisementPath, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "application/x-git-upload-pack-advertisement") {
		return nil, fault("%s does not answer as a Git server: give the URL that `git clone` takes", s.origin.Host)
	}
	s.base = strings.TrimSuffix(response.Request.URL.String(), advertisementPath)
	text, err := io.ReadAll(response.Body)
	return bytes.NewReader(text), err
}

func (s *httpSession) upload(ctx context.Context, request []byte) (io.Reader, error) {
	response, err := s.send(ctx, http.MethodPost, "/git-upload-pack", request) //nolint:bodyclose // The session closes it.
	if err != nil {
		return nil, err
	}
	s.answer = response.Body
	return response.Body, nil
}

func (s *httpSession) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	// Some hosts tell Git from a browser by this prefix.
	request.Header.Set("User-Agent", "git/perch")
	if body != nil {
		request.Header.Set("Content-Type", "application/x-git-upload-pack-request")
		request.Header.Set("Accept", "application/x-git-upload-pack-result")
	}
	if user := s.secret.text("username"); user != "" && sameOrigin(s.origin, request.URL) {
		request.SetBasicAuth(user, s.secret.text("password"))
	}
	response, err := s.client.Do(request)
	if err == nil && response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, refusedWith(s.origin.Host, response.StatusCode)
	}
	return response, err
}

func (s *httpSession) close() {
	if s.answer != nil {
		_ = s.answer.Close()
	}
	s.client.CloseIdleConnections()
}

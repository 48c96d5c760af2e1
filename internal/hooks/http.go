package hooks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/plain"
)

const (
	// maxBody is how much of an answer is read, in bytes.
	maxBody = 64 << 10
	// maxExcerpt is how much of a failing answer is shown, in characters.
	maxExcerpt = 200
	// Shorter parts of an address or header are no secret, and hiding them would garble the answer.
	minSecret = 6
)

// caller makes one attempt at an HTTP hook.
type caller struct {
	secrets client.Reader
	http    *http.Client
}

func newCaller(secrets client.Reader) caller {
	// A redirect would carry the Secret's headers to an address that nobody chose, or turn the POST into a GET.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return caller{secrets, &http.Client{CheckRedirect: stay}}
}

func (c caller) call(ctx context.Context, run *config.RolloutRun, a attempt) result {
	ctx, cancel := context.WithTimeout(ctx, a.hook.Timeout.Get())
	defer cancel()
	header, err := c.headers(ctx, run.Namespace, a.hook.HTTP.HeadersFrom)
	if err != nil {
		return result{unanswered, err.Error()}
	}
	body, err := json.Marshal(describe(run, a))
	if err != nil {
		return resultf(refused, "cannot describe the run: %v", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, a.hook.HTTP.URL, bytes.NewReader(body))
	if err != nil {
		return result{refused, "http.url is not a valid address: correct it in the policy"}
	}
	hide := hider(request.URL, header)
	request.Header = header
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", "perch")
	header.Set("Idempotency-Key", idempotencyKey(a))

	response, err := c.http.Do(request)
	if errors.Is(err, context.DeadlineExceeded) {
		return resultf(unanswered, "no answer within %s", a.hook.Timeout.Get())
	}
	if err != nil {
		return result{unanswered, "no answer: " + plain.Excerpt(hide.Replace(causeOf(err)), maxExcerpt)}
	}
	defer response.Body.Close()
	return readAnswer(response, hide)
}

// idempotencyKey is the same for repeats of one question. Each time that a gate is asked is a
// new question, or a receiver that honours the key would give its first answer for ever.
func idempotencyKey(a attempt) string {
	key := fmt.Sprintf("%s.%s.%d", a.id.run, a.id.hook, a.id.step)
	if a.hook.OnFailure == config.HookRetry {
		key += fmt.Sprintf(".%d", a.id.number)
	}
	return key
}

func (c caller) headers(ctx context.Context, namespace, name string) (http.Header, error) {
	header := http.Header{}
	if name == "" {
		return header, nil
	}
	var secret corev1.Secret
	if err := c.secrets.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret); err != nil {
		return nil, fmt.Errorf("cannot read the Secret in http.headersFrom: %w", err)
	}
	for key, data := range secret.Data {
		// A value made from a file ends in a line break.
		value := strings.TrimSpace(string(data))
		if !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("key %s of Secret %s cannot be sent as a header: make it one line of text", key, name)
		}
		header.Set(key, value)
	}
	return header, nil
}

func readAnswer(response *http.Response, hide *strings.Replacer) result {
	code := response.StatusCode
	message := strings.TrimSpace(fmt.Sprintf("answered %d %s", code, http.StatusText(code)))
	switch code / 100 {
	case 2:
		return result{passed, message}
	case 3:
		return result{refused, message + ": redirects are not followed, so put the final address in http.url"}
	}
	// The status is the answer. A body that breaks off only explains less.
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxBody))
	if excerpt := plain.Excerpt(hide.Replace(string(body)), maxExcerpt); excerpt != "" {
		message += ": " + excerpt
	}
	if code == http.StatusTooManyRequests || code >= http.StatusInternalServerError {
		return result{unanswered, message}
	}
	return result{refused, message}
}

// causeOf says why a call failed, without the address that Go puts in its errors.
func causeOf(err error) string {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot look up its host: " + dns.Err
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate is not trusted: " + certificate.Err.Error()
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	if errors.Is(err, io.EOF) {
		return "it closed the connection"
	}
	return cmp.Or(errors.Unwrap(err), err).Error()
}

// hider hides each part of an address and of secret headers, since servers quote requests in their errors.
func hider(address *url.URL, header http.Header) *strings.Replacer {
	secrets := []string{address.String(), address.RequestURI(), address.Host, address.Hostname()}
	for _, text := range []string{address.Path, address.EscapedPath(), address.RawQuery} {
		secrets = append(secrets, strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("/&=", r) })...)
	}
	for _, values := range address.Query() {
		secrets = append(secrets, values...)
	}
	for _, values := range header {
		secrets = append(append(secrets, values...), strings.Fields(values[0])...)
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			pairs = append(pairs, secret, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}

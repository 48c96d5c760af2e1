package metrics

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
)

// maxReply is how much of an answer's body is read.
const maxReply = 1 << 20

// senderBounds start at 5 ms, since less than that says more of where a pod runs than of its version.
var senderBounds = []float64{0.005, 0.0075, 0.01, 0.015, 0.025, 0.04, 0.06, 0.1, 0.15, 0.25, 0.4, 0.6, 1, 1.5, 2.5, 4, 6, 10, 15}

// Pod is where one pod takes a policy's synthetic requests.
type Pod struct {
	Name string
	// Addresses has a host and port for each of the requests.
	Addresses []string
}

// Recipients says who gets synthetic requests.
type Recipients struct {
	Stable, Candidate []Pod
	// Share is the candidate's part of them, from 0 to 1.
	Share float64
	// Host is the Host header of a request that has none.
	Host string
}

// Sender sends a policy's synthetic requests at a steady rate, whatever the answers, and counts how they end.
type Sender struct {
	synthetic config.Synthetic
	client    *http.Client
	clock     clock.Clock

	mu sync.Mutex
	to Recipients
	// owed is how many requests the candidate is behind its share.
	owed                  float64
	toStable, toCandidate int
	answers               []reply
	cursor                time.Time
	refusal               error
}

// reply is how one request ended.
type reply struct {
	pod       string
	candidate bool
	outcome   outcome
	took      time.Duration
}

// NewSender returns a sender that has no recipients yet. The settings must have their defaults.
func NewSender(synthetic config.Synthetic, guard egress.Guard, clock clock.Clock) *Sender {
	return &Sender{synthetic: synthetic, clock: clock, cursor: clock.Now(), client: &http.Client{
		Transport: &http.Transport{
			DialContext: guard.DialContext, MaxResponseHeaderBytes: 64 << 10,
			// A request on a reused connection may be repeated by itself, which would hide a reset.
			DisableKeepAlives: true,
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // No certificate names a pod's address.
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// SendTo sets the recipients of the requests from now on.
func (s *Sender) SendTo(to Recipients) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.to = to
}

// Run sends until the context ends.
func (s *Sender) Run(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	for {
		timer := s.clock.NewTimer(time.Second / time.Duration(s.synthetic.PerSecond))
		select {
		case <-ctx.Done():
			timer.Stop()
			return
		case <-timer.C():
		}
		if next, found := s.next(); found {
			sending.Go(func() { s.send(ctx, next) })
		}
	}
}

// errand is one request for one pod.
type errand struct {
	config.SyntheticRequest
	pod, address, host string
	candidate          bool
}

// next gives each version the requests in the same order, so that both get the same mix.
func (s *Sender) next() (e errand, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pods, turn := s.to.Stable, &s.toStable
	if s.owed += s.to.Share; s.owed >= 1 {
		s.owed--
		pods, turn, e.candidate = s.to.Candidate, &s.toCandidate, true
	}
	if len(pods) == 0 {
		return e, false
	}
	kinds := len(s.synthetic.Requests)
	kind, pod := *turn%kinds, pods[*turn/kinds%len(pods)]
	*turn++
	e.SyntheticRequest, e.pod, e.address, e.host = s.synthetic.Requests[kind], pod.Name, pod.Addresses[kind], s.to.Host
	return e, true
}

func (s *Sender) send(ctx context.Context, e errand) {
	ctx, cancel := context.WithTimeout(ctx, s.synthetic.Timeout.Get())
	defer cancel()
	began := s.clock.Now()
	status, err := s.exchange(ctx, e)
	answer := reply{e.pod, e.candidate, outcomeOf(status, err), s.clock.Since(began)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, egress.ErrRefused) {
		s.refusal = egress.ErrRefused
		return
	}
	s.answers, s.refusal = append(s.answers, answer), nil
}

func (s *Sender) exchange(ctx context.Context, e errand) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, e.Method, e.Scheme+"://"+e.address+e.Path, strings.NewReader(e.Body))
	if err != nil {
		return 0, err
	}
	for _, header := range e.Headers {
		request.Header.Add(header.Name, header.Value)
	}
	if request.Host = request.Header.Get("Host"); request.Host == "" {
		request.Host = e.host
	}
	if request.UserAgent() == "" {
		request.Header.Set("User-Agent", "perch-synthetic")
	}
	response, err := s.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxReply))
	return response.StatusCode, err
}

// outcomeOf sorts answers as the presets do.
func outcomeOf(status int, err error) outcome {
	var network net.Error
	switch {
	case errors.As(err, &network) && network.Timeout():
		return abandoned
	case err != nil, status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout:
		return unavailable
	case status >= http.StatusInternalServerError:
		return failed
	case status >= http.StatusBadRequest:
		return clientError
	case status > http.StatusMultipleChoices && status != http.StatusNotModified:
		return redirected
	}
	return served
}

// Missed reports whether a request since the last Read has found no pod to answer it.
func (s *Sender) Missed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.answers, reply.missed)
}

func (a reply) missed() bool { return a.outcome == unavailable || a.outcome == abandoned }

// Read counts the requests that have ended since the last call. It leaves out those that missed a pod which has been
// deleted, since a gateway would have known that sooner. The error says that the guard refuses the pods' addresses.
func (s *Sender) Read(exists func(pod string) bool) (analysis.Scrape, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	scrape := analysis.Scrape{Start: s.cursor, End: s.clock.Now()}
	for _, answer := range s.answers {
		if answer.missed() && !exists(answer.pod) {
			continue
		}
		counts := &scrape.Stable
		if answer.candidate {
			counts = &scrape.Candidate
		}
		*counts = counts.Add(answer.counts())
	}
	s.answers, s.cursor = nil, scrape.End
	return scrape, s.refusal
}

func (a reply) counts() analysis.Counts {
	counts := analysis.Counts{Requests: 1, Latency: analysis.Histogram{Bounds: senderBounds, Within: make([]float64, len(senderBounds)), Total: 1}}
	a.outcome.add(&counts, 1)
	for i, bound := range senderBounds {
		if a.took.Seconds() <= bound {
			counts.Latency.Within[i] = 1
		}
	}
	return counts
}

package metrics

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/clock"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
)

// sendOnce sends one request to a candidate's pod, and returns the sender.
func sendOnce(t *testing.T, guard egress.Guard, request config.SyntheticRequest, pod http.HandlerFunc) *Sender {
	t.Helper()
	server := httptest.NewServer(pod)
	defer server.Close()
	synthetic := config.Analysis{Synthetic: &config.Synthetic{Requests: []config.SyntheticRequest{request}}}.WithDefaults().Synthetic
	if request.Path == "/hang" {
		synthetic.Timeout = config.NewDuration(50 * time.Millisecond)
	}
	s := NewSender(*synthetic, guard, clock.RealClock{})
	s.SendTo(Recipients{Candidate: []Pod{{"new", []string{server.Listener.Addr().String()}}}, Share: 1, Host: "shop.default"})
	next, _ := s.next()
	s.send(context.Background(), next)
	return s
}

func answerAsAsked(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/hang":
		<-r.Context().Done()
	case "/reset":
		panic(http.ErrAbortHandler)
	default:
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/200")
		w.WriteHeader(status)
	}
}

func TestSyntheticAnswersAreSortedLikeOthers(t *testing.T) {
	for path, want := range map[string]analysis.Counts{
		"/200": {}, "/304": {}, "/302": {Redirects: 1}, "/404": {ClientErrors: 1}, "/500": {Errors: 1},
		"/503": {Errors: 1, Unavailable: 1}, "/reset": {Errors: 1, Unavailable: 1}, "/hang": {Abandoned: 1},
	} {
		scrape, err := sendOnce(t, egress.Guard{}, config.SyntheticRequest{Path: path}, answerAsAsked).Read(func(string) bool { return true })
		got := scrape.Candidate
		if err != nil || got.Requests != 1 || got.Latency.Total != 1 || got.Errors != want.Errors || got.Unavailable != want.Unavailable ||
			got.Abandoned != want.Abandoned || got.ClientErrors != want.ClientErrors || got.Redirects != want.Redirects {
			t.Errorf("%s: got %+v, %v; want %+v", path, got, err, want)
		}
	}
}

func TestARequestThatMissedADeletedPodIsNoEvidence(t *testing.T) {
	for path, want := range map[string]float64{"/reset": 0, "/500": 1} {
		scrape, _ := sendOnce(t, egress.Guard{}, config.SyntheticRequest{Path: path}, answerAsAsked).Read(func(string) bool { return false })
		if scrape.Candidate.Requests != want {
			t.Errorf("%s: counted %g requests, want %g", path, scrape.Candidate.Requests, want)
		}
	}
}

func TestASyntheticRequestArrivesAsListed(t *testing.T) {
	got := make(chan string, 1)
	request := config.SyntheticRequest{Method: "PUT", Path: "//other.test/a?b=1", Body: "text", Headers: []config.NameValue{{Name: "host", Value: "shop.test"}}}
	sendOnce(t, egress.Guard{}, request, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- strings.Join([]string{r.Method, r.Host, r.RequestURI, r.UserAgent(), string(body)}, " ")
	})
	if got, want := <-got, "PUT shop.test //other.test/a?b=1 perch-synthetic text"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARefusedPodGetsNoRequestAndNoBlame(t *testing.T) {
	limit, _ := egress.ParseList("hooks.example.com")
	s := sendOnce(t, egress.Guard{Limit: limit}, config.SyntheticRequest{Path: "/"}, func(http.ResponseWriter, *http.Request) { t.Error("the pod got a request") })
	if scrape, err := s.Read(func(string) bool { return true }); !errors.Is(err, egress.ErrRefused) || scrape.Candidate.Requests != 0 {
		t.Errorf("got %+v, %v", scrape.Candidate, err)
	}
}

func TestEachPodGetsEachRequest(t *testing.T) {
	s := NewSender(config.Synthetic{Requests: []config.SyntheticRequest{{Path: "/a"}, {Path: "/b"}}}, egress.Guard{}, clock.RealClock{})
	pod := func(name string) Pod { return Pod{name, make([]string, 2)} }
	s.SendTo(Recipients{Stable: []Pod{pod("old1"), pod("old2")}, Candidate: []Pod{pod("new1"), pod("new2")}, Share: 0.25})
	sent := map[string]int{}
	for range 160 {
		next, _ := s.next()
		sent[next.pod+next.Path]++
	}
	for name, want := range map[string]int{"old1": 30, "old2": 30, "new1": 10, "new2": 10} {
		if sent[name+"/a"] != want || sent[name+"/b"] != want {
			t.Errorf("%s did not get %d of each: %v", name, want, sent)
		}
	}
}

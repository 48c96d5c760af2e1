package judge

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perch-delivery/perch/e2e/promtest"
	"github.com/perch-delivery/perch/rollout/evidence"
)

func TestSeriesThatShowLate(t *testing.T) {
	prometheus := promtest.Start(t)
	for name, play := range map[string]func(*stage){
		"late-errors": lateErrors, "late-candidate": lateCandidate, "later-than-usual": laterThanUsual,
		"prompt-errors": promptErrors, "never-shows": neverShows, "slow-and-late": slowAndLate,
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, prometheus)
			s.interval = time.Second
			s.pushed.Store(true)
			play(s)
		})
	}
}

// playHiding is play, where the candidate's series with a status show only after the last scrape. An empty status
// hides them all. The step may neither pass nor fail meanwhile.
func (s *stage) playHiding(scrapes int, status string, requests map[string]float64) {
	s.Helper()
	hidden := func(sample promtest.Sample) bool {
		return strings.Contains(sample.Labels["service"], shopCandidate) && (status == "" || sample.Labels["code"] == status)
	}
	var stores []func()
	for range scrapes {
		s.Serve(own, "200", 450, 0.02)
		for code, n := range requests {
			s.Serve(shopCandidate, code, n, 0.02)
		}
		s.clock.Step(s.interval)
		at, late := s.clock.Now(), slices.DeleteFunc(s.Samples(), func(sample promtest.Sample) bool { return !hidden(sample) })
		s.prometheus.Write(s, at, slices.DeleteFunc(s.Samples(), hidden)...)
		stores = append(stores, func() { s.prometheus.Write(s, at, late...) })
		if r := s.evaluate(); status != "404" && slices.Contains([]evidence.Verdict{evidence.Pass, evidence.Suspect, evidence.Fail}, r.Verdict) {
			s.Fatalf("after %d scrapes: %s: %s", len(stores), r.Verdict, r.Message)
		}
	}
	for _, store := range stores {
		store()
	}
}

func (s *stage) expectAgainst() {
	s.Helper()
	if r := s.result; r.Verdict == evidence.Pass || r.Reason != "MoreErrors" {
		s.Fatalf("got %s %s %q, want MoreErrors", r.Verdict, r.Reason, r.Message)
	}
}

func lateErrors(s *stage) {
	s.begin()
	s.playHiding(13, "500", map[string]float64{"200": 45, "500": 5})
	s.expect(evidence.Incomplete, "AwaitingLateSeries", "up to 15s late")
	s.play(1, 5)
	s.expectCounts(700, 70)
	s.expectAgainst()
}

func slowAndLate(s *stage) {
	s.interval = 30 * time.Second
	s.begin()
	s.playHiding(1, "500", map[string]float64{"200": 100, "500": 50})
	s.play(1, 25)
	s.expectCounts(200, 75)
	s.expectAgainst()
}

func lateCandidate(s *stage) {
	s.begin()
	s.playHiding(13, "", map[string]float64{"200": 50})
	s.play(16, 0)
	s.expect(evidence.Pass, "Passed", "0 of 1,450")
}

// The first late series shows how long to wait for the next.
func laterThanUsual(s *stage) {
	s.begin()
	s.playHiding(40, "404", map[string]float64{"200": 49, "404": 1})
	s.play(1, 0)
	s.expectCounts(2050, 0)
	s.nextStep(0.1)
	s.playHiding(35, "503", map[string]float64{"200": 45, "503": 5})
	s.expect(evidence.Incomplete, "AwaitingLateSeries", "up to 40s late")
}

func promptErrors(s *stage) {
	s.begin()
	s.play(2, 25)
	s.expect(evidence.Suspect, "MoreErrors", "50 of 100")
}

func neverShows(s *stage) {
	s.begin()
	s.idle(27)
	s.evaluate()
	s.expect(evidence.Suspect, "NoTraffic", "answered no request")
}

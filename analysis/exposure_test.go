package analysis

import (
	"testing"
	"time"
)

func TestSlowScrapesLimitACandidateThatIsUnknownOrInDoubt(t *testing.T) {
	const interval = 30 * time.Second
	s := service{rps: 100, interval: interval, step: Step{Share: 0.25}, limits: true, candidate: between(90, 120, conduct{errors: 0.1})}
	s.begin(t)
	for i, want := range []struct {
		requests float64
		why      string
	}{{14, "first contact"}, {0, "it did well"}, {0, "it did well"}, {0, "it did well"}, {70, "a tenth failed"}, {0, "it did well again"}} {
		if got := s.run.ShareLimit(interval) * s.rps * interval.Seconds(); got < 0.99*want.requests || got > 1.01*want.requests {
			t.Fatalf("after %d scrapes the limit is %.1f requests a scrape, want %g: %s", i, got, want.requests, want.why)
		}
		s.play(30)
	}
}

func TestThereIsNoLimitWithoutCause(t *testing.T) {
	uncompared := defaultPolicy()
	uncompared.ErrorTolerance = 0
	for name, s := range map[string]service{
		"quick scrapes":       {rps: 100, interval: 5 * time.Second},
		"no traffic is known": {interval: time.Minute},
		"no comparison":       {rps: 100, interval: time.Minute, policy: uncompared},
	} {
		s.step.Share = 0.25
		if limit := s.begin(t).run.ShareLimit(s.interval); limit != 0 {
			t.Errorf("%s: the limit is %g", name, limit)
		}
	}
}

func TestAGatewayThatIgnoresASmallWeightEndsTheFirstContact(t *testing.T) {
	s := service{rps: 100, interval: 30 * time.Second, step: Step{Share: 0.25}, limits: true, candidate: between(0, 30, conduct{hang: 1})}
	s.begin(t).play(90).expect(Pass, 0, "")
}

func TestAFewRequestsGiveTheHighestPlausibleRate(t *testing.T) {
	for requests, want := range map[float64][2]float64{0: {0, 0}, 5: {2, 3}, 500: {100, 100}} {
		r := newRelease(t, defaultPolicy())
		r.Remember(Scrape{Start: r.now, End: r.now.Add(5 * time.Second), Stable: Counts{Requests: requests}})
		if got := r.Rate(); got < want[0] || got > want[1] {
			t.Errorf("%g requests in 5 s give %g a second, want %v", requests, got, want)
		}
	}
}

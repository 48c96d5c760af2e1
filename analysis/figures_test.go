package analysis

import (
	"os"
	"testing"
	"time"
)

func lastStep(t *testing.T, minRequests int) *release {
	p := defaultPolicy()
	p.MinRequests = minRequests
	r := newRelease(t, p)
	r.BeginStep(Step{Start: r.now, Share: 0.1, Last: true})
	return r
}

func TestAPromotionWaitsForLatency(t *testing.T) {
	t.Run("until it has been compared after the warm-up", func(t *testing.T) {
		r := lastStep(t, 100).play(2, goodCandidate, goodStable)
		r.expect(Incomplete, checkLatency, "warmed up, in 20s")
		r.play(5, goodCandidate, goodStable).expect(Incomplete, checkLatency, "only 100 requests")
		r.play(1, goodCandidate, goodStable).expect(Pass, "", "median latency")
	})
	t.Run("but an earlier step does not", func(t *testing.T) {
		newRelease(t, defaultPolicy()).play(2, goodCandidate, goodStable).expect(Pass, "", "still warming up")
	})
	t.Run("but not without a histogram", func(t *testing.T) {
		lastStep(t, 100).play(1, Counts{Requests: 100}, Counts{Requests: 900}).expect(Pass, "", "no latency histogram")
	})
	t.Run("but not without a past", func(t *testing.T) {
		lastStep(t, 100).play(1, goodCandidate, Counts{}).expect(Pass, "", "no recent past")
	})
	t.Run("for a bounded time when the traffic stops", func(t *testing.T) {
		r := lastStep(t, 100).play(2, goodCandidate, goodStable)
		r.play(15, Counts{}, Counts{}).expect(Incomplete, checkLatency, "")
		r.play(1, Counts{}, Counts{}).expect(Pass, "", "latency was not compared")
	})
	t.Run("with minRequests 0, only in a Service that has traffic", func(t *testing.T) {
		lastStep(t, 0).play(1, Counts{}, Counts{}).expect(Pass, "", "minRequests is 0")
		r := lastStep(t, 0)
		r.Remember(Scrape{Start: r.now.Add(-r.interval), End: r.now, Stable: goodStable})
		r.play(1, Counts{}, Counts{}).expect(Incomplete, "", "has been counted yet")
		r.play(11, Counts{}, Counts{}).expect(Pass, "", "minRequests is 0")
	})
}

func TestAStepNeverPassesWhileItIsTenTimesSlower(t *testing.T) {
	for _, rps := range []float64{3, 100} {
		s := (&service{rps: rps, interval: 30 * time.Second, step: Step{Share: 0.05}, candidate: always(conduct{median: 0.3})}).begin(t)
		for range 40 {
			if got := s.play(30).report; got.Verdict == Pass {
				t.Fatalf("at %g a second it passed after %s: %s", rps, s.now.Sub(s.start), got.Message)
			}
		}
		if got := s.report; got.Verdict != Fail || got.Name != checkLatency {
			t.Errorf("at %g a second, got %s by %q: %s", rps, got.Verdict, got.Name, got.Message)
		}
	}
}

func TestBadFiguresWithoutMoreTrafficEndAsInconclusive(t *testing.T) {
	for check, candidate := range map[string]Counts{checkLatency: served(20, 0, 0.3), checkErrors: served(20, 10, 0.03)} {
		r := newRelease(t, defaultPolicy()).play(1, candidate, served(180, 0, 0.03))
		r.expect(Mounting, check, "")
		r.play(30, Counts{}, Counts{}).expect(Inconclusive, check, "too much for a pass")
	}
}

func TestAPassSaysWhatTheHistogramCannotShow(t *testing.T) {
	coarse := []float64{0.1, 0.3, 1.2, 5}
	newRelease(t, defaultPolicy()).play(10, servedOn(coarse, 100, 0, 0.02), servedOn(coarse, 900, 0, 0.005)).expect(Pass, "", "under the histogram's first bound of 100ms")
}

// The checkpoint is that of a released version, taken after one scrape of a candidate that fails half its requests.
func TestAnEarlierCheckpointKeepsItsEvidence(t *testing.T) {
	saved, err := os.ReadFile("testdata/checkpoint-5d44334.gob")
	if err != nil {
		t.Fatal(err)
	}
	r := newRelease(t, defaultPolicy())
	if err := r.UnmarshalBinary(saved); err != nil {
		t.Fatal(err)
	}
	r.now = r.now.Add(r.interval)
	r.play(1, served(100, 50, 0.03), goodStable).expect(Fail, checkErrors, "100 of 200")
}

func TestColdTestRequestsDoNotDelayAPreviewForEver(t *testing.T) {
	r := newRelease(t, defaultPolicy())
	r.BeginStep(Step{Start: r.now})
	r.play(1, served(5, 0, 0.3), goodStable).expect(Mounting, checkLatency, "")
	r.play(30, Counts{}, goodStable).expect(NoData, "", "5 of the 100")
}

package analysis

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
)

var testBounds = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5}

func defaultPolicy() Policy {
	return Policy{MinRequests: 100, FalseRollbackRate: 0.01, ErrorTolerance: 1.5, ClientErrorTolerance: 0.1, LatencyTolerance: 1.2, Warmup: 30 * time.Second}
}

// served is a scrape's worth of requests whose latency is log-normal around a median.
func served(requests, errors, median float64) Counts {
	return servedOn(testBounds, requests, errors, median)
}

func servedOn(bounds []float64, requests, errors, median float64) Counts {
	h := Histogram{Bounds: bounds, Total: requests}
	for _, bound := range bounds {
		h.Within = append(h.Within, math.Round(requests*0.5*math.Erfc(-math.Log(bound/median)/0.5/math.Sqrt2)))
	}
	return Counts{Requests: requests, Errors: errors, Latency: h}
}

var (
	goodCandidate = served(100, 0, 0.03)
	goodStable    = served(900, 0, 0.03)
)

// release feeds a run one scrape after another.
type release struct {
	testing.TB
	*Run
	now      time.Time
	interval time.Duration
	gauges   Gauges
	report   Report
}

func newRelease(t testing.TB, p Policy) *release {
	run, err := New(p)
	if err != nil {
		t.Fatal(err)
	}
	r := &release{TB: t, Run: run, now: time.Unix(1e9, 0), interval: 5 * time.Second, gauges: Gauges{Ready: 1}}
	r.BeginStep(Step{Start: r.now, Share: 0.1})
	return r
}

func (r *release) play(scrapes int, candidate, stable Counts) *release {
	for range scrapes {
		r.now = r.now.Add(r.interval)
		r.Observe(Scrape{Start: r.now.Add(-r.interval), End: r.now, Candidate: candidate, Stable: stable})
		r.report = r.Judge(r.now, r.gauges, Gauges{Ready: 1})
	}
	return r
}

func (r *release) expect(verdict Verdict, check, inMessage string) {
	r.Helper()
	if got := r.report; got.Verdict != verdict || got.Name != check || !strings.Contains(got.Message, inMessage) {
		r.Fatalf("got %s by %q: %s\nwant %s by %q, with %q", got.Verdict, got.Name, got.Message, verdict, check, inMessage)
	}
}

func TestABrokenCandidateFailsAtItsThirdScrape(t *testing.T) {
	r := newRelease(t, defaultPolicy())
	r.play(1, served(3, 3, 0.03), served(97, 0, 0.03)).play(1, served(10, 3, 0.03), served(90, 0, 0.03)).expect(Mounting, checkErrors, "6 of 13")
	r.play(1, served(10, 5, 0.03), served(90, 1, 0.03))
	r.expect(Fail, checkErrors, "candidate failed 11 of 23 requests (47.8%), stable 1 of 277 (0.4%), over the last 15s")
	r.play(50, goodCandidate, goodStable).expect(Fail, checkErrors, "11 of 23")
}

func TestACandidateThatNeverWorksFailsAtItsSecondScrape(t *testing.T) {
	for name, c := range map[string]struct {
		first, second, stable float64
		want                  Verdict
	}{
		"broken":               {50, 48, 1, Fail},
		"recovering":           {50, 30, 1, Mounting},
		"failing mildly":       {10, 10, 1, Mounting},
		"stable is unwell too": {50, 50, 90, Mounting},
	} {
		r, stable := newRelease(t, defaultPolicy()), served(900, c.stable, 0.03)
		if got := r.play(1, served(100, c.first, 0.03), stable).play(1, served(100, c.second, 0.03), stable).report; got.Verdict != c.want {
			t.Errorf("%s: got %s: %s", name, got.Verdict, got.Message)
		}
	}
}

func TestABlipNeverFailsAndIsForgotten(t *testing.T) {
	for _, before := range []int{0, 1, 50} {
		for _, length := range []int{1, 2} {
			r := newRelease(t, defaultPolicy()).play(before, goodCandidate, goodStable)
			if before == 0 {
				r.interval = minPeriod // Ten seconds from the first request are no blip.
			}
			r.play(length, served(100, 100, 2), goodStable).expect(Mounting, checkErrors, "")
			r.play(2, goodCandidate, goodStable).expect(Pass, "", "")
			r.play(1, served(100, 1, 0.03), goodStable).expect(Pass, "", "")
		}
	}
}

func TestAnOutageOfBothIsNoEvidence(t *testing.T) {
	r := newRelease(t, defaultPolicy()).play(10, goodCandidate, goodStable)
	r.play(60, served(100, 90, 1), served(900, 810, 1)).expect(Pass, "", "")
	if r.report.Evidence != 0 {
		t.Errorf("evidence is %v", r.report.Evidence)
	}
}

func TestLostAvailabilityShowsAmongOtherErrors(t *testing.T) {
	unanswered := served(100, 10, 0.03)
	unanswered.Unavailable = 5
	newRelease(t, defaultPolicy()).play(6, goodCandidate, goodStable).play(4, unanswered, served(900, 90, 0.03)).expect(Fail, checkAvailability, "did not answer")
}

func TestBurstsAddUp(t *testing.T) {
	r := newRelease(t, defaultPolicy())
	for range 3 {
		r.play(1, served(100, 60, 0.03), goodStable).play(11, goodCandidate, goodStable)
	}
	r.expect(Fail, checkErrors, "180 of 3,600")
}

func TestMountingEvidenceDelaysAStepForABoundedTime(t *testing.T) {
	r := newRelease(t, defaultPolicy()).play(1, served(100, 1, 0.03), goodStable).play(1, served(100, 2, 0.03), goodStable)
	r.play(11, goodCandidate, goodStable).expect(Mounting, checkErrors, "")
	r.play(1, goodCandidate, goodStable).expect(Pass, "", "compare.errors stayed in doubt")
}

func TestLatency(t *testing.T) {
	slow := served(100, 0, 0.06)
	t.Run("only holds the step during warm-up, and fails after the grace", func(t *testing.T) {
		r := newRelease(t, defaultPolicy()).play(5, slow, goodStable)
		r.expect(Mounting, checkLatency, "beyond the tolerance")
		r.play(13, slow, goodStable).expect(Mounting, checkLatency, "")
		r.play(3, slow, goodStable).expect(Fail, checkLatency, "candidate took over")
	})
	t.Run("may fade within the grace", func(t *testing.T) {
		newRelease(t, defaultPolicy()).play(18, slow, goodStable).play(3, goodCandidate, goodStable).expect(Pass, "", "median latency")
	})
	t.Run("warms up again with new pods", func(t *testing.T) {
		for newPods, want := range map[bool]Verdict{true: Suspect, false: Fail} {
			r := newRelease(t, defaultPolicy()).play(20, goodCandidate, goodStable)
			r.BeginStep(Step{Start: r.now, NewPods: newPods})
			if got := r.play(6, served(100, 0, 0.3), goodStable).report.Verdict; got != want {
				t.Errorf("with NewPods %v, got %s", newPods, got)
			}
		}
	})
	t.Run("has a tolerance in time", func(t *testing.T) {
		for _, tolerance := range []float64{1.2, 3} {
			p := defaultPolicy()
			p.LatencyTolerance = tolerance
			newRelease(t, p).play(200, served(1000, 0, 0.03*tolerance), served(9000, 0, 0.03)).expect(Pass, "", "")
			newRelease(t, p).play(200, served(1000, 0, 0.03*tolerance*1.5), served(9000, 0, 0.03)).expect(Fail, checkLatency, "")
		}
	})
	t.Run("of a stable version that fails fast does not condemn the fix", func(t *testing.T) {
		newRelease(t, defaultPolicy()).play(100, goodCandidate, served(300, 0, 0.03).Add(served(600, 600, 0.001))).expect(Pass, "", "")
	})
	t.Run("is compared at the bounds that both have", func(t *testing.T) {
		other := []float64{0.02, 0.05, 0.2, 1}
		newRelease(t, defaultPolicy()).play(40, servedOn(other, 100, 0, 0.03), goodStable).expect(Pass, "", "")
		newRelease(t, defaultPolicy()).play(40, servedOn(other, 100, 0, 0.05), goodStable).expect(Fail, checkLatency, "over 50ms")
		newRelease(t, defaultPolicy()).play(40, servedOn([]float64{0.3}, 100, 0, 0.03), goodStable).expect(Pass, "", "no bound in common")
		newRelease(t, defaultPolicy()).play(20, servedOn([]float64{0.3}, 100, 0, 0.03), goodStable).
			play(20, servedOn([]float64{0.3}, 100, 0, 0.5), goodStable).expect(Inconclusive, checkLatency, "over 300ms")
	})
}

func TestStablesPastIsUsedWhenStableHasNoTraffic(t *testing.T) {
	alone := func() *release {
		r := newRelease(t, defaultPolicy()).play(20, served(100, 1, 0.03), served(900, 9, 0.03))
		r.BeginStep(Step{Start: r.now, Share: 1})
		return r
	}
	alone().play(200, served(1000, 12, 0.032), Counts{}).expect(Pass, "", "stable 1% in its recent past")
	alone().play(4, served(1000, 80, 0.03), Counts{}).expect(Suspect, checkErrors, "stable 1% in its recent past")
	alone().play(12, served(1000, 10, 0.09), Counts{}).expect(Suspect, checkLatency, "in its recent past")
	newRelease(t, defaultPolicy()).play(20, goodCandidate, Counts{}).expect(Pass, "", "no recent past, so 5% is assumed")
	newRelease(t, defaultPolicy()).play(3, served(100, 50, 0.03), Counts{}).expect(Suspect, checkErrors, "no recent past")
}

func TestPartsOfTheComparisonCanBeTurnedOff(t *testing.T) {
	p := defaultPolicy()
	p.ErrorTolerance = 0
	newRelease(t, p).play(40, served(100, 50, 0.03), goodStable).expect(Pass, "", "50%")
	p.LatencyTolerance = 0
	newRelease(t, p).play(40, served(100, 50, 1), goodStable).expect(Pass, "", "")
}

// With a true ratio at the very edge of the tolerance, and a rate loose enough to measure, the bound must still hold.
func TestTheFalseRollbackRateHoldsAtTheTolerance(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(requests int, rate float64) Counts {
		c := Counts{Requests: float64(requests)}
		for range requests {
			if random.Float64() < rate {
				c.Errors++
			}
		}
		return c
	}
	const releases, rate = 500, 0.2
	failed := 0
	for range releases {
		r := newRelease(t, Policy{FalseRollbackRate: rate, ErrorTolerance: 1.5})
		for range 200 {
			r.play(1, draw(10, 0.03), draw(90, 0.02))
		}
		if r.report.Verdict == Fail {
			failed++
		}
	}
	if failed == 0 || failed > rate*releases {
		t.Errorf("%d of %d failed, want some, and at most %v of them", failed, releases, rate)
	}
}

func TestACheckpointResumesExactlyAndDoesNotGrow(t *testing.T) {
	p := defaultPolicy()
	p.Criteria = []Criterion{{Name: "slo", Expr: "candidate.p99 < 0.5"}}
	steady, resumed := newRelease(t, p), newRelease(t, p)
	random := rand.New(rand.NewPCG(3, 4))
	var sizes []int
	for range 2000 {
		candidate, stable := served(100, float64(random.IntN(3)), 0.025+random.Float64()/100), served(900, float64(random.IntN(20)), 0.03)
		saved, err := resumed.MarshalBinary()
		if err != nil {
			t.Fatal(err)
		}
		resumed.Run, _ = New(p)
		if err := resumed.UnmarshalBinary(saved); err != nil {
			t.Fatal(err)
		}
		if a, b := steady.play(1, candidate, stable).report, resumed.play(1, candidate, stable).report; !reflect.DeepEqual(a, b) {
			t.Fatalf("after a restart, got\n%+v\nwant\n%+v", b, a)
		}
		sizes = append(sizes, len(saved))
	}
	if early, late := sizes[50], sizes[len(sizes)-1]; late > early*11/10 {
		t.Errorf("the checkpoint grew from %d to %d bytes", early, late)
	}
	if err := steady.UnmarshalBinary([]byte("damaged")); err == nil {
		t.Error("a damaged checkpoint was accepted")
	}
}

// BenchmarkEvaluation measures all the analysis of one scrape: Observe, then Judge.
func BenchmarkEvaluation(b *testing.B) {
	var native []float64
	for i := range 33 {
		native = append(native, math.Exp2(float64(i)/2-10))
	}
	withCriteria := defaultPolicy()
	withCriteria.Criteria = []Criterion{{Name: "slo", Expr: "candidate.p99 < 0.5 && candidate.errorRate < 0.02"}, {Name: "up", Expr: "candidate.availability >= 0.999"}}
	for _, c := range []struct {
		name   string
		policy Policy
		bounds []float64
	}{{"default", defaultPolicy(), testBounds}, {"two criteria", withCriteria, testBounds}, {"native histogram", defaultPolicy(), native}} {
		b.Run(c.name, func(b *testing.B) {
			candidate, stable := servedOn(c.bounds, 100, 1, 0.03), servedOn(c.bounds, 900, 9, 0.03)
			r := newRelease(b, c.policy).play(20, candidate, stable)
			for b.Loop() {
				r.play(1, candidate, stable)
			}
			r.expect(Pass, "", "")
			saved, _ := r.MarshalBinary()
			b.ReportMetric(float64(len(saved)), "checkpoint-bytes")
		})
	}
}

package analysis

import (
	"math"
	"testing"
	"time"
)

func fadingErrors(rate, seconds float64) func(float64) conduct {
	return func(t float64) conduct { return conduct{errors: rate * math.Exp(-4*t/seconds)} }
}

func TestAFailureThatMayPassGetsASecondTry(t *testing.T) {
	const forever = 1e6
	for name, c := range map[string]struct {
		candidate   func(float64) conduct
		verdict     Verdict
		withdrawals int
		says        string
	}{
		"broken":                   {always(conduct{errors: 0.5}), Fail, 2, "(50%), stable 0 of"},
		"failing a fifth":          {always(conduct{errors: 0.2}), Fail, 2, "failed"},
		"broken later":             {between(70, forever, conduct{errors: 0.5}), Fail, 2, "over two tries"},
		"a spike at the start":     {between(0, 5, conduct{errors: 1}), Pass, 1, ""},
		"a spike later":            {between(70, 75, conduct{errors: 1}), Pass, 1, ""},
		"a cold start with errors": {fadingErrors(0.3, 40), Pass, 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := service{rps: 100, step: Step{Share: 0.1}, limits: true, candidate: c.candidate}
			s.begin(t).play(200).expect(c.verdict, c.withdrawals, c.says)
		})
	}
}

func TestABrokenCandidateFailsFewRequestsAtAnyInterval(t *testing.T) {
	for interval, most := range map[time.Duration]float64{time.Second: 10, 15 * time.Second: 25, 30 * time.Second: 25, time.Minute: 25} {
		for rps, share := range map[float64]float64{100: 0.02, 2000: 0.001} {
			s := service{rps: rps, interval: interval, step: Step{Share: share}, limits: true, candidate: always(conduct{errors: 0.5})}
			if s.begin(t).play(400); s.report.Verdict != Fail || s.failed > most {
				t.Errorf("at %s and %g a second, got %s after %g failed requests", interval, rps, s.report.Verdict, s.failed)
			}
		}
	}
}

func TestOnlySlownessThatDoesNotFadeIsPaused(t *testing.T) {
	for name, c := range map[string]struct {
		candidate func(float64) conduct
		verdict   Verdict
		// exposures are in seconds.
		exposures []float64
	}{
		"ten times slower":     {always(conduct{median: 0.3}), Fail, []float64{30, 25}},
		"slow for 75 s":        {between(0, 75, conduct{median: 0.3}), Pass, []float64{30}},
		"slow, and warming up": {func(t float64) conduct { return conduct{median: 0.03 + 0.27*math.Exp(-t/25)} }, Pass, nil},
		"half as slow again":   {always(conduct{median: 0.045}), Fail, []float64{105}},
	} {
		t.Run(name, func(t *testing.T) {
			s := service{rps: 200, step: Step{Share: 0.1}, candidate: c.candidate}
			s.begin(t).play(300).expect(c.verdict, len(c.exposures), "")
			for i, most := range c.exposures {
				if s.exposures[i].Seconds() > most {
					t.Errorf("it had traffic for %v, want at most %v", s.exposures, c.exposures)
				}
			}
		})
	}
}

func TestARecordingIsJudgedScrapeByScrape(t *testing.T) {
	r := newRelease(t, defaultPolicy())
	r.interval = time.Second
	r.BeginStep(Step{Start: r.now, Recorded: true})
	r.play(2, served(10, 2, 0.03), served(90, 0, 0.03)).expect(Mounting, checkErrors, "")
	r.play(1, served(10, 2, 0.03), served(90, 0, 0.03)).expect(Fail, checkErrors, "6 of 30")
}

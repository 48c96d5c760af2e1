package analysis

import "testing"

func TestClientErrorsInPlaceOfAnswersAreARollback(t *testing.T) {
	for name, c := range map[string]struct {
		service
		tries int
	}{
		"all":                    {service{rps: 5, step: Step{Share: 0.5}, candidate: always(conduct{refused: 1})}, 2},
		"all, in little traffic": {service{rps: 6, step: Step{Share: 0.05}, candidate: always(conduct{refused: 1})}, 2},
		"two in five":            {service{rps: 100, step: Step{Share: 0.25}, candidate: always(conduct{refused: 0.4})}, 1},
		"stable has many too":    {service{rps: 100, step: Step{Share: 0.25}, candidate: always(conduct{refused: 1}), stable: always(conduct{refused: 0.7})}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			if s := c.begin(t).play(90).expect(Fail, c.tries, "gave a client error for"); s.report.Reason != "MoreClientErrors" {
				t.Errorf("the reason is %s", s.report.Reason)
			}
		})
	}
}

func TestExtraClientErrorsAreNoRollback(t *testing.T) {
	failing := conduct{errors: 0.05}
	for name, s := range map[string]service{
		"a crawler on both":         {step: Step{Share: 0.1}, candidate: between(20, 80, conduct{extra: 50}), stable: between(20, 80, conduct{extra: 450})},
		"a crawler after a switch":  {step: Step{Share: 1}, candidate: between(20, 80, conduct{extra: 500})},
		"a client on the candidate": {step: Step{Share: 0.05}, candidate: always(conduct{extra: 100})},
		"a client on stable":        {step: Step{Share: 0.25}, candidate: always(failing), stable: always(conduct{errors: 0.05, extra: 300})},
	} {
		t.Run(name, func(t *testing.T) {
			s.rps = 100
			s.begin(t).play(200).expect(Pass, 0, "")
		})
	}
}

func TestOnlyRedirectingNearlyEverythingIsARollback(t *testing.T) {
	for name, c := range map[string]struct {
		rps, share, candidate, stable float64
		fails                         bool
	}{
		"all":                           {30, 0.05, 1, 0, true},
		"all, in little traffic":        {5, 0.5, 1, 0.1, true},
		"all, after a switch":           {30, 1, 1, 0, true},
		"a page has moved":              {100, 0.25, 0.4, 0, false},
		"a service that only redirects": {100, 0.25, 1, 1, false},
		"no more redirects":             {100, 0.25, 0, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := service{rps: c.rps, step: Step{Share: c.share}, candidate: always(conduct{redirected: c.candidate}), stable: always(conduct{redirected: c.stable})}
			if s.begin(t).play(90); c.fails {
				s.expect(Fail, 2-int(c.share), "redirected") // A canary gets a second try.
			} else {
				s.expect(Pass, 0, "")
			}
		})
	}
}

func TestWithoutAShareOnlyMostlyClientErrorsCount(t *testing.T) {
	for refused, want := range map[float64]Verdict{100: Fail, 60: Pass} {
		r, candidate := newRelease(t, defaultPolicy()), goodCandidate
		r.BeginStep(Step{Start: r.now})
		candidate.ClientErrors = refused
		if got := r.play(20, candidate, goodStable).report; got.Verdict != want {
			t.Errorf("with %v%%, got %s: %s", refused, got.Verdict, got.Message)
		}
	}
}

func TestCriteriaSeeClientErrorsAndAbandonedRequests(t *testing.T) {
	candidate := goodCandidate
	candidate.ClientErrors, candidate.Abandoned = 30, 20
	withCriterion(t, "candidate.clientErrorRate < 0.1").play(3, candidate, goodStable).expect(Fail, "slo", "= 0.3")
	withCriterion(t, "candidate.availability > 0.99").play(3, candidate, goodStable).expect(Fail, "slo", "= 0.8")
	withCriterion(t, "candidate.errorRate == 0").play(3, candidate, goodStable).expect(Pass, "", "")
}

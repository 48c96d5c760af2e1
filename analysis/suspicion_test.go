package analysis

import (
	"math"
	"strings"
	"testing"
	"time"
)

// conduct is how a version treats requests: by the shares that fail, get a client error and hang.
type conduct struct {
	errors, refused, hang float64
	// redirected is the share of the rest that is sent elsewhere.
	redirected float64
	// median is the latency, 30 ms if zero.
	median float64
	// extra is how many more requests a second get a client error.
	extra float64
}

// service plays a step as the controller does, with a gateway that takes the versions in turn.
// Its run is saved and resumed at every scrape.
type service struct {
	*testing.T
	policy   Policy
	step     Step
	rps      float64
	interval time.Duration
	// giveUp is when clients abandon a request; never, if zero.
	giveUp time.Duration
	// bypass is the requests a second that reach stable whatever the routes say.
	bypass float64
	// limits has the gateway follow ShareLimit.
	limits bool
	// candidate and stable give the conduct at so many seconds into the release.
	candidate, stable func(seconds float64) conduct

	run        *Run
	start, now time.Time
	routing    Routing
	// due carries fractions of requests from one scrape to the next, and hung records when each hanging request is given up.
	due    map[string]float64
	hung   [2][]time.Time
	report Report
	// exposures are the lengths of time for which the candidate had traffic.
	exposures []time.Duration
	// failed counts the errors of the candidate.
	failed float64
}

func always(c conduct) func(float64) conduct { return func(float64) conduct { return c } }

func between(from, to float64, c conduct) func(float64) conduct {
	return func(t float64) conduct {
		if t >= from && t < to {
			return c
		}
		return conduct{}
	}
}

// begin fills in the defaults, plays 45 s of stable's past, and starts the step.
func (s *service) begin(t *testing.T) *service {
	s.T, s.due, s.start = t, map[string]float64{}, time.Unix(1e9, 0)
	if s.policy.FalseRollbackRate == 0 {
		s.policy = defaultPolicy()
	}
	if s.interval == 0 {
		s.interval = time.Second
	}
	for _, version := range []*func(float64) conduct{&s.candidate, &s.stable} {
		if *version == nil {
			*version = always(conduct{})
		}
	}
	s.run, _ = New(s.policy)
	for s.now = s.start.Add(-max(45*time.Second, 4*s.interval)); s.now.Before(s.start); {
		s.run.Remember(s.scrape(0))
	}
	s.step.Start = s.now
	s.run.BeginStep(s.step)
	return s
}

func (s *service) whole(name string, n float64) float64 {
	whole := math.Floor(s.due[name] + n + 1e-9)
	s.due[name] += n - whole
	return whole
}

func (s *service) scrape(share float64) Scrape {
	t, seconds := s.now.Sub(s.start).Seconds(), s.interval.Seconds()
	scrape := Scrape{Start: s.now, End: s.now.Add(s.interval)}
	requests := s.whole("all", s.rps*seconds)
	routed := s.whole("routed", requests*share)
	scrape.Candidate, scrape.Stable = s.serve(0, routed, s.candidate(t), share > 0), s.serve(1, requests-routed+s.bypass*seconds, s.stable(t), true)
	s.now = scrape.End
	for side, counts := range []*Counts{&scrape.Candidate, &scrape.Stable} {
		if s.step.Share >= 1 && share == 0 {
			counts = &scrape.Stable // After a switch back, they end under stable's Service.
		}
		for len(s.hung[side]) > 0 && !s.hung[side][0].After(s.now) {
			abandoned := served(1, 0, s.giveUp.Seconds())
			abandoned.Abandoned = 1
			*counts, s.hung[side] = counts.Add(abandoned), s.hung[side][1:]
		}
	}
	return scrape
}

func (s *service) serve(side int, requests float64, c conduct, reachable bool) Counts {
	name := []string{"candidate ", "stable "}[side]
	hung := s.whole(name+"hung", requests*c.hang)
	for i := 0; i < int(hung) && s.giveUp > 0; i++ {
		s.hung[side] = append(s.hung[side], s.now.Add(s.interval+s.giveUp))
	}
	refused := s.whole(name+"refused", (requests-hung)*c.refused)
	if c.median == 0 {
		c.median = 0.03
	}
	rest := requests - hung - refused
	counts := served(rest, s.whole(name+"errors", rest*c.errors), c.median)
	if reachable {
		refused += c.extra * s.interval.Seconds()
	}
	quick := served(refused, 0, 0.001)
	quick.ClientErrors, quick.Redirects = refused, s.whole(name+"redirected", rest*c.redirected)
	return counts.Add(quick)
}

func (s *service) resume() {
	saved, err := s.run.MarshalBinary()
	if s.run, _ = New(s.policy); err != nil || s.run.UnmarshalBinary(saved) != nil {
		s.Fatalf("the checkpoint was not saved or not read: %v", err)
	}
	s.run.Route(s.routing)
}

// play goes on for so many seconds, or until a rollback.
func (s *service) play(seconds int) *service {
	for end := s.now.Add(time.Duration(seconds) * time.Second); s.now.Before(end) && s.report.Verdict != Fail; {
		s.resume()
		withdrawn, share := !s.routing.Withdrawn.IsZero(), s.step.Share
		if withdrawn {
			share = 0
		} else if s.routing.Limit = s.run.ShareLimit(s.interval); s.limits && s.routing.Limit > 0 && s.routing.Limit < share {
			share = s.routing.Limit
			s.run.Route(s.routing)
		} else {
			s.routing.Limit = 0
			s.run.Route(s.routing)
		}
		scrape := s.scrape(share)
		if s.failed += scrape.Candidate.Errors; !withdrawn || s.step.Share < 1 || !scrape.Start.Before(s.routing.Restored) {
			s.run.Observe(scrape)
		}
		s.report = s.run.Judge(s.now, Gauges{Ready: 1}, Gauges{Ready: 1})
		switch verdict := s.report.Verdict; {
		case s.step.Promoted:
		case !withdrawn && (verdict == Suspect || verdict == Fail):
			s.exposures = append(s.exposures, s.now.Sub(s.step.Start))
			s.routing = Routing{Withdrawn: s.now, Restored: s.now.Add(5 * time.Second)}
		case verdict == Cleared:
			s.routing, s.step.Start, s.step.Again = Routing{}, s.now, true
			s.run.BeginStep(s.step)
		}
	}
	return s
}

func (s *service) expect(verdict Verdict, withdrawals int, inMessage string) *service {
	s.Helper()
	if got := s.report; got.Verdict != verdict || len(s.exposures) != withdrawals || !strings.Contains(got.Message, inMessage) {
		s.Fatalf("after %s and exposures of %v, got %s by %q: %s\nwant %s after %d withdrawals, with %q",
			s.now.Sub(s.start), s.exposures, got.Verdict, got.Name, got.Message, verdict, withdrawals, inMessage)
	}
	return s
}

func TestAHangingCandidateLosesItsTrafficAndIsRejected(t *testing.T) {
	for name, c := range map[string]struct {
		service
		tries int
	}{
		"canary, impatient":           {service{rps: 6, step: Step{Share: 0.25}, giveUp: 2 * time.Second}, 2},
		"canary, patient":             {service{rps: 6, step: Step{Share: 0.25}}, 1},
		"short step, patient":         {service{rps: 14, step: Step{Share: 0.5, Last: true}}, 1},
		"little traffic, impatient":   {service{rps: 6, step: Step{Share: 0.05}, giveUp: 2 * time.Second}, 1},
		"little traffic, patient":     {service{rps: 6, step: Step{Share: 0.05}}, 2},
		"little traffic, wait 60 s":   {service{rps: 6, step: Step{Share: 0.05}, giveUp: time.Minute}, 1},
		"switch, impatient":           {service{rps: 6, step: Step{Share: 1}, giveUp: 2 * time.Second}, 1},
		"switch, clients wait 10 s":   {service{rps: 6, step: Step{Share: 1}, giveUp: 10 * time.Second}, 1},
		"switch, clients wait 6 s":    {service{rps: 6, step: Step{Share: 1}, giveUp: 6 * time.Second}, 1},
		"switch, patient":             {service{rps: 6, step: Step{Share: 1}}, 1},
		"metrics by pod, patient":     {service{rps: 20, step: Step{Share: 0.5, CountsUnrouted: true}}, 1},
		"mesh, small step, impatient": {service{rps: 6, bypass: 50, step: Step{Share: 0.05, CountsUnrouted: true}, giveUp: 2 * time.Second}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			c.candidate = always(conduct{hang: 1})
			if s := c.begin(t).play(220).expect(Fail, c.tries, ""); s.exposures[0] > 12*time.Second {
				t.Errorf("it kept its traffic for %v", s.exposures)
			}
		})
	}
}

func TestACandidateThatHangsOnHalfItsRequestsIsRejected(t *testing.T) {
	for name, s := range map[string]service{
		"canary, impatient": {rps: 20, step: Step{Share: 0.25}, giveUp: 2 * time.Second},
		"canary, patient":   {rps: 40, step: Step{Share: 0.25}},
		"switch, impatient": {rps: 20, step: Step{Share: 1}, giveUp: 2 * time.Second},
		"switch, patient":   {rps: 20, step: Step{Share: 1}},
		"by pod, patient":   {rps: 100, step: Step{Share: 0.5, CountsUnrouted: true}},
	} {
		t.Run(name, func(t *testing.T) {
			s.candidate = always(conduct{hang: 0.5})
			if s.begin(t).play(200); s.report.Verdict != Fail || s.exposures[0] > 15*time.Second {
				t.Errorf("after exposures of %v, got %s: %s", s.exposures, s.report.Verdict, s.report.Message)
			}
		})
	}
}

func TestASilenceThatChanceExplainsIsNoRollback(t *testing.T) {
	s := service{rps: 6, step: Step{Share: 0.05}, candidate: between(0, 12, conduct{hang: 1})}
	s.begin(t).play(460).expect(Pass, 1, "")
}

func TestCallersThatBypassTheRoutesMakeTheRunWait(t *testing.T) {
	s := service{bypass: 50, step: Step{Share: 0.25, CountsUnrouted: true}}
	s.begin(t).play(700).expect(NoData, 0, "bypass the Service's routes")
}

func TestAGatewayThatStarvesTheCandidateMakesTheRunWait(t *testing.T) {
	s := service{bypass: 50, step: Step{Share: 0.25}}
	s.begin(t).play(700).expect(NoData, 2, "use a larger one")
}

func TestAFailureAgainstThePastIsSettledByStableAlone(t *testing.T) {
	const forever = 1e6
	down, slow, hangs := conduct{errors: 1}, conduct{median: 0.23}, conduct{hang: 1}
	for name, c := range map[string]struct {
		candidate, shared func(float64) conduct
		verdict           Verdict
		withdrawals       int
		says              string
	}{
		"never worked":             {candidate: always(conduct{errors: 0.5}), verdict: Fail, withdrawals: 1, says: "stable alone did so for 0 of"},
		"always slow":              {candidate: always(slow), verdict: Fail, withdrawals: 2, says: "took over"},
		"only 404":                 {candidate: always(conduct{refused: 1}), verdict: Fail, withdrawals: 1, says: "client error"},
		"breaks later":             {candidate: between(20, forever, down), verdict: Fail, withdrawals: 2, says: "second failure"},
		"a 6 s outage":             {shared: between(10, 16, down), verdict: Pass, withdrawals: 1},
		"an outage at the switch":  {shared: between(0, 40, down), verdict: Pass, withdrawals: 1},
		"both hang for a while":    {shared: between(0, 40, hangs), verdict: Pass, withdrawals: 1},
		"a lasting slowdown":       {shared: between(10, forever, slow), verdict: Pass, withdrawals: 2},
		"a lasting rise in errors": {shared: between(10, forever, conduct{errors: 0.2}), verdict: Pass, withdrawals: 1},
		"half the traffic leaves":  {shared: between(10, forever, conduct{hang: 0.6}), verdict: Pass, withdrawals: 1},
		"an outage without end":    {shared: between(10, forever, down), verdict: Suspect, withdrawals: 1, says: "stable fails in the same way"},
		"an outage each minute": {shared: func(t float64) conduct { return between(20, 45, down)(math.Mod(t, 60)) },
			verdict: Suspect, withdrawals: maxWithdrawals, says: "is not tried again"},
	} {
		t.Run(name, func(t *testing.T) {
			s := service{rps: 5, step: Step{Share: 1, Last: true}, candidate: c.candidate, stable: c.shared}
			if c.shared != nil {
				s.candidate = c.shared
			}
			if s.begin(t).play(500).expect(c.verdict, c.withdrawals, c.says); s.report.Stuck != (c.verdict == Suspect) {
				t.Errorf("Stuck is %v", s.report.Stuck)
			}
		})
	}
}

func TestACriterionIsTriedOnStableAlone(t *testing.T) {
	policy := Policy{MinRequests: 20, FalseRollbackRate: 0.01, Criteria: []Criterion{{Name: "slo", Expr: "candidate.errorRate < 0.02"}}}
	outage := between(0, 40, conduct{errors: 0.5})
	(&service{policy: policy, rps: 20, step: Step{Share: 1}, candidate: outage}).begin(t).play(100).expect(Fail, 1, "stable alone meets it")
	(&service{policy: policy, rps: 20, step: Step{Share: 1}, candidate: outage, stable: outage}).begin(t).play(100).expect(Pass, 1, "")
}

func TestASuspicionOutlivesAStepThatEndedMeanwhile(t *testing.T) {
	r := newRelease(t, defaultPolicy()).play(2, Counts{}, goodStable)
	r.BeginStep(Step{Start: r.now, Share: 0.5})
	r.play(1, Counts{}, goodStable).expect(Suspect, checkTraffic, "answered no request")
}

package simulate

import (
	"math"
	"slices"
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// Stickiness says who knows of the cookies.
type Stickiness int

const (
	// Sticky is a policy with canary.sticky.
	Sticky Stickiness = iota
	// Unaware has the cookies, and judges as if each request were shared out by itself.
	Unaware
	// NoCookies is a policy without canary.sticky, with the same clients.
	NoCookies
)

// stickyGiveUp is when a release that has no verdict counts as held.
const stickyGiveUp = 2400.0

// WithClients is Perch for the StickyKinds. It ends at the promotion, after which no client is sticky.
func WithClients(policy analysis.Policy, interval time.Duration, how Stickiness) Rule {
	return func(r *Release) Outcome {
		l := newLoop(r, policy, interval)
		l.crowd, l.sticky = newCrowd(r, how != NoCookies), how == Sticky
		l.begin(policy)
		for l.now < stickyGiveUp && !l.RolledBack && !l.promoted {
			l.scrape()
			l.widenFirstStep()
		}
		l.Held, l.Seconds = !l.RolledBack && !l.promoted, l.now
		return l.Outcome
	}
}

// widenFirstStep goes on with the usual weights if a smaller first step has had too few requests for twice its length, as the controller does.
func (l *loop) widenFirstStep() {
	waited := timeAt(l.now).Sub(l.routing.Routed).Seconds() >= 2*stepLength
	if l.step == 0 && 100*l.shares[0] < steps.DefaultWeights(0, 0)[0] && waited && l.verdict() == analysis.NoData {
		l.widen()
		l.crowd.setShare(0)
		l.inForce.share = 0
		l.beginStep(l.now+settle, true)
	}
}

// widenDraw does the same for a first step that starts again for want of clients.
func (l *loop) widenDraw() {
	if l.sticky && l.step == 0 && l.run.Judge(timeAt(l.now), analysis.Gauges{}, analysis.Gauges{}).Reason == evidence.TooFewClients {
		l.widen()
	}
}

func (l *loop) widen() {
	first, usual := 100*l.shares[0], steps.DefaultWeights(0, 0)
	l.shares = nil
	for i, weight := range usual {
		if weight > first || i == len(usual)-1 {
			l.shares = append(l.shares, weight/100)
		}
	}
}

// withClients gives a kind's releases from ten clients to 20,000, each of which sends at least a request a minute.
func withClients(setUps ...func(w *scenario)) func(w *scenario) {
	return func(w *scenario) {
		w.audience = audience{shape: w.between(1.1, 2), burst: w.between(0.1, 0.8), session: w.scale(30, 30_000), hit: 1, odd: oddClient{pace: 1}}
		for _, setUp := range setUps {
			setUp(w)
		}
		if w.share = canaryShare; w.audience.clients == 0 {
			w.audience.clients = math.Round(w.scale(10, min(20_000, 60*w.rps)))
		}
	}
}

// like sets a release up as the kind of that name does.
func like(name string) func(w *scenario) {
	return Kinds[slices.IndexFunc(Kinds, func(k Kind) bool { return k.Name == name })].setUp
}

// oddOne adds a client with up to half as much traffic as all others. Half of the time it is there throughout.
func oddOne(w *scenario) {
	odd := &w.audience.odd
	odd.weight, odd.from, odd.until = w.scale(0.01, 0.5), math.Inf(-1), math.Inf(1)
	if w.chance(0.5) {
		odd.from = w.between(-20, 180)
		odd.until = odd.from + w.scale(10, 600)
	}
}

func oneFails(w *scenario)  { oddOne(w); w.audience.odd.errorRate = w.scale(0.1, 1) }
func someFail(w *scenario)  { w.audience.failing = w.between(0.02, 0.2) }
func oneIsSlow(w *scenario) { oddOne(w); w.audience.odd.pace, w.histogram = w.scale(3, 30), true }

// StickyKinds are releases whose requests come from clients. docs/benchmarks.md describes them.
var StickyKinds = []Kind{
	{Name: "clients that are all alike", setUp: withClients()},
	{Name: "one heavy client fails", setUp: withClients(oneFails)},
	{Name: "one heavy client is slow", setUp: withClients(oneIsSlow)},
	{Name: "one heavy client is rate-limited", setUp: withClients(oddOne, func(w *scenario) { w.audience.odd.weight, w.audience.odd.refused = w.scale(0.02, 2), 1 })},
	{Name: "one heavy client leaves", setUp: withClients(func(w *scenario) {
		w.audience.odd = oddClient{weight: w.scale(0.2, 3), from: math.Inf(-1), until: w.between(0, 180), pace: 1}
	})},
	{Name: "failing clients come and go", setUp: withClients(someFail)},
	{Name: "each client has its own latency", setUp: withClients(func(w *scenario) { w.audience.varied, w.histogram = true, true })},
	{Name: "three to ten clients, and one fails", setUp: withClients(oneFails, func(w *scenario) { w.audience.clients = float64(3 + w.IntN(8)) })},
	{Name: "failing clients, and a shared outage", setUp: withClients(someFail, sharedOutage)},
	{Name: "failing clients, and a 5 s spike", setUp: withClients(someFail, spike)},
	{Name: "failing clients, and a cold start with errors", setUp: withClients(someFail, like("cold start with errors"))},
	{Name: "a slow client, and a few percent slower", setUp: withClients(oneIsSlow, slightlySlower)},

	{Name: "outright broken", Class: Failing, setUp: withClients(like("outright broken"))},
	{Name: "outright broken, and one heavy client fails", Class: Failing, setUp: withClients(like("outright broken"), oneFails)},
	{Name: "broken for a fifth of the clients", Class: Failing, setUp: withClients(like("outright broken"), func(w *scenario) { w.audience.hit = 0.2 })},
	{Name: "several times the errors", Class: Failing, setUp: withClients(like("several times the errors"))},
	{Name: "late fault", Class: Failing, setUp: withClients(func(w *scenario) { w.rps = w.scale(50, 2000); failFrom(w, w.between(60, 140), w.scale(0.05, 0.5)) })},
	{Name: "broken in low traffic", Class: Failing, setUp: withClients(like("broken in low traffic"))},
	{Name: "twice as slow", Class: Slow, setUp: withClients(like("twice as slow"))},
	{Name: "all 404", Class: Broken, setUp: withClients(like("all 404"))},
	{Name: "hangs, impatient clients", Class: Broken, setUp: withClients(like("hangs, impatient clients"))},
	{Name: "hangs, patient clients", Class: Broken, setUp: withClients(like("hangs, patient clients"))},
}

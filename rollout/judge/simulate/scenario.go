// Package simulate makes seeded releases, healthy and bad. It takes each through the default steps with the real analysis,
// and past models of a fixed-threshold rule.
package simulate

import (
	"math"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// A release is followed for ten minutes, or until its steps are over. Both versions' behaviour is constant within a slot.
const (
	slot        = 5 * time.Second
	slots       = 120
	canaryShare = 0.1
)

var bounds = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5}

// behaviour is how a version serves requests during one slot.
type behaviour struct {
	errorRate float64
	// hang and refused are the shares of requests that get no answer, and a client error.
	hang, refused float64
	// extra is how many more requests a second a crawler or a rate-limited client sends. All of them get a client error.
	extra float64
	// Latency is log-normal, except that a share of requests, the tail, take tailTimes as long.
	median, sigma   float64
	tail, tailTimes float64
	// mixed, if set, has the share of requests within each bound, for clients that differ in latency.
	mixed []float64
}

// within is the share of requests that take no longer than bound.
func (b behaviour) within(bound float64) float64 {
	cdf := func(median float64) float64 { return 0.5 * math.Erfc(-math.Log(bound/median)/b.sigma/math.Sqrt2) }
	if b.tail == 0 {
		return cdf(b.median)
	}
	return (1-b.tail)*cdf(b.median) + b.tail*cdf(b.median*b.tailTimes)
}

func (b behaviour) withinBound(i int) float64 {
	if b.mixed != nil {
		return b.mixed[i]
	}
	return b.within(bounds[i])
}

// scenario is the parameters of one release.
type scenario struct {
	random
	rps       float64
	base      behaviour
	histogram bool
	// share is 1 for a blue/green release. For a canary it is what the threshold rules give the candidate.
	share float64
	// patient clients never give up, so a request that hangs is never counted.
	patient bool
	// change adjusts both versions for the slot that begins t seconds into the release.
	change func(t float64, candidate, stable *behaviour)
	// cold, if set, adjusts the candidate's pods that had their first request so many seconds ago.
	cold func(age float64, candidate *behaviour)
	// audience is set for the StickyKinds.
	audience audience
}

// Release is how both versions behave over time, whatever traffic they are given.
type Release struct {
	*scenario
	// seed is for the requests, which each rule draws for itself.
	seed uint64
	// Demand rises and falls by depth, once in a period.
	depth, period, phase float64
	// known has the candidate's and stable's behaviour in each slot so far.
	known [][2]behaviour
	// trace is shared by the threshold rules.
	trace []served
}

func (w *scenario) release() *Release {
	return &Release{scenario: w, seed: w.Uint64(), depth: w.between(0, 0.3), period: w.between(60, 600), phase: w.between(0, 2*math.Pi)}
}

// at returns both versions' behaviour, so many seconds into the release.
func (r *Release) at(t float64) (candidate, stable behaviour) {
	if t < 0 {
		return r.base, r.base
	}
	i := int(t / slot.Seconds())
	for len(r.known) <= i {
		both := [2]behaviour{r.base, r.base}
		if r.change != nil {
			r.change(float64(len(r.known))*slot.Seconds(), &both[0], &both[1])
		}
		r.known = append(r.known, both)
	}
	return r.known[i][0], r.known[i][1]
}

// split says where the requests go.
type split struct {
	share float64
	// newest is the part of the candidate's pods that came last, and began to serve at newSince. The others did at oldSince.
	newest, newSince, oldSince float64
}

// draw simulates the requests between two times, in seconds. It adds them to a scrape, and returns how many the candidate failed.
func (r *Release) draw(d random, from, to float64, where split, s *analysis.Scrape) (failed float64) {
	for from < to {
		end := min(to, (math.Floor(from/slot.Seconds())+1)*slot.Seconds())
		length := end - from
		candidate, stable := r.at(from)
		requests := d.poisson(r.rps * length * (1 + r.depth*math.Sin(2*math.Pi*from/r.period+r.phase)))
		routed := d.binomial(requests, where.share)
		// A client that is spread like all others follows the weights. One that sticks to the candidate needs it to have traffic.
		if total := candidate.extra + stable.extra; where.share == 0 || (candidate.extra > 0 && stable.extra > 0) {
			candidate.extra, stable.extra = total*where.share, total*(1-where.share)
		}
		serve := func(requests, since float64, b behaviour) {
			if r.cold != nil {
				r.cold(from-since, &b)
			}
			counts, bad := r.serve(d, requests, length, b)
			s.Candidate, failed = s.Candidate.Add(counts), failed+bad
		}
		if older := 0.0; where.share > 0 {
			if r.cold != nil && where.newest < 1 {
				older = d.binomial(routed, 1-where.newest)
				serve(older, where.oldSince, candidate)
			}
			serve(routed-older, where.newSince, candidate)
		}
		if where.share < 1 {
			counts, _ := r.serve(d, requests-routed, length, stable)
			s.Stable = s.Stable.Add(counts)
		}
		from = end
	}
	return failed
}

func timeAt(seconds float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(seconds * float64(time.Second)))
}

// serve simulates the requests of so many seconds. It returns their counts, and how many the version failed in any way.
func (w *scenario) serve(d random, requests, seconds float64, b behaviour) (c analysis.Counts, failed float64) {
	hung := d.binomial(requests, b.hang)
	refused := d.binomial(requests-hung, b.refused)
	c = w.answer(d, requests-hung-refused, b)
	failed = c.Errors + hung + max(0, refused-w.base.refused*requests)
	if b.extra > 0 {
		refused += d.poisson(b.extra * seconds)
	}
	if !w.patient {
		c.Abandoned = hung
	}
	c.ClientErrors, c.Requests = refused, c.Requests+refused+c.Abandoned
	if w.histogram {
		// A client error is quick, and a client gives up within the last bound.
		for i := range bounds {
			c.Latency.Within[i] += refused
		}
		c.Latency.Within[len(bounds)-1] += c.Abandoned
		c.Latency.Total = c.Requests
	}
	return c, failed
}

func (w *scenario) answer(d random, requests float64, b behaviour) analysis.Counts {
	c := analysis.Counts{Requests: requests, Errors: d.binomial(requests, b.errorRate)}
	// Make some errors count as unavailable, so that the availability test uses its part of the false rollback rate.
	c.Unavailable = d.binomial(c.Errors, 0.5)
	if !w.histogram {
		return c
	}
	c.Latency = analysis.Histogram{Bounds: bounds, Within: make([]float64, len(bounds)), Total: requests}
	counted, covered := 0.0, 0.0
	for i := range bounds {
		if counted < requests {
			if within := b.withinBound(i); within > covered {
				counted += d.binomial(requests-counted, (within-covered)/(1-covered))
				covered = within
			}
		}
		c.Latency.Within[i] = counted
	}
	return c
}

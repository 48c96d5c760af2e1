// Package simulate makes seeded traces of healthy and bad releases, and judges them
// with the real analysis and with models of a fixed-threshold rule.
package simulate

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// Every trace is ten minutes of 5 s scrapes, with a tenth of the traffic on the candidate.
const (
	Interval = 5 * time.Second
	scrapes  = 120
	share    = 0.1
)

var bounds = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5}

// behaviour is how a version serves requests during one scrape.
type behaviour struct {
	errorRate float64
	// Latency is log-normal, but for a share of requests, the tail, that take tailTimes as long.
	median, sigma   float64
	tail, tailTimes float64
}

// within is the share of requests that take no longer than bound.
func (b behaviour) within(bound float64) float64 {
	cdf := func(median float64) float64 { return 0.5 * math.Erfc(-math.Log(bound/median)/b.sigma/math.Sqrt2) }
	if b.tail == 0 {
		return cdf(b.median)
	}
	return (1-b.tail)*cdf(b.median) + b.tail*cdf(b.median*b.tailTimes)
}

// world is one release.
type world struct {
	dice
	rps       float64
	base      behaviour
	histogram bool
	// change adjusts both versions for the scrape that begins t seconds into the release.
	change func(t float64, candidate, stable *behaviour)
}

func (w *world) trace() []analysis.Scrape {
	trace := make([]analysis.Scrape, scrapes)
	// Traffic itself rises and falls.
	depth, period, phase := w.between(0, 0.3), w.between(60, 600), w.between(0, 2*math.Pi)
	for i := range trace {
		t := float64(i) * Interval.Seconds()
		candidate, stable := w.base, w.base
		if w.change != nil {
			w.change(t, &candidate, &stable)
		}
		requests := w.poisson(w.rps * Interval.Seconds() * (1 + depth*math.Sin(2*math.Pi*t/period+phase)))
		toCandidate := w.binomial(requests, share)
		start := time.Unix(int64(t), 0)
		trace[i] = analysis.Scrape{Start: start, End: start.Add(Interval), Candidate: w.serve(toCandidate, candidate), Stable: w.serve(requests-toCandidate, stable)}
	}
	return trace
}

func (w *world) serve(requests float64, b behaviour) analysis.Counts {
	c := analysis.Counts{Requests: requests, Errors: w.binomial(requests, b.errorRate)}
	// The availability test spends its part of the false rollback rate only if it has something to look at.
	c.Unavailable = w.binomial(c.Errors, 0.5)
	if !w.histogram {
		return c
	}
	c.Latency = analysis.Histogram{Bounds: bounds, Within: make([]float64, len(bounds)), Total: requests}
	counted, covered := 0.0, 0.0
	for i, bound := range bounds {
		if within := b.within(bound); counted < requests && within > covered {
			counted += w.binomial(requests-counted, (within-covered)/(1-covered))
			covered = within
		}
		c.Latency.Within[i] = counted
	}
	return c
}

// dice draws from the distributions that the standard library lacks.
type dice struct{ *rand.Rand }

func (d dice) between(low, high float64) float64 { return low + (high-low)*d.Float64() }

// scale draws evenly on a logarithmic scale.
func (d dice) scale(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func (d dice) chance(p float64) bool { return d.Float64() < p }

// logNormal has a mean of 1.
func (d dice) logNormal(sigma float64) float64 {
	return math.Exp(sigma*d.NormFloat64() - sigma*sigma/2)
}

// normalFrom is the mean from which a count is drawn from the normal distribution.
const normalFrom = 60

func (d dice) poisson(mean float64) float64 {
	if mean >= normalFrom {
		return max(0, math.Round(mean+math.Sqrt(mean)*d.NormFloat64()))
	}
	n := 0.0
	for sum := d.ExpFloat64(); sum < mean; sum += d.ExpFloat64() {
		n++
	}
	return n
}

func (d dice) binomial(n, p float64) float64 {
	switch {
	case p <= 0 || n == 0:
		return 0
	case p > 0.5:
		return n - d.binomial(n, 1-p)
	case n*p >= normalFrom:
		return max(0, min(n, math.Round(n*p+math.Sqrt(n*p*(1-p))*d.NormFloat64())))
	}
	// The gaps between successes are geometric.
	successes, rate := 0.0, -math.Log1p(-p)
	for trials := math.Ceil(d.ExpFloat64() / rate); trials <= n; trials += math.Ceil(d.ExpFloat64() / rate) {
		successes++
	}
	return successes
}

package simulate

import (
	"math"
	"math/rand/v2"
)

// random draws from the distributions that the standard library lacks.
type random struct{ *rand.Rand }

func (d random) between(low, high float64) float64 { return low + (high-low)*d.Float64() }

// scale draws evenly on a logarithmic scale.
func (d random) scale(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func (d random) chance(p float64) bool { return d.Float64() < p }

// logNormal has a mean of 1.
func (d random) logNormal(sigma float64) float64 {
	return math.Exp(sigma*d.NormFloat64() - sigma*sigma/2)
}

// normalFrom is the mean above which a count is drawn from the normal distribution.
const normalFrom = 60

func (d random) poisson(mean float64) float64 {
	if mean >= normalFrom {
		return max(0, math.Round(mean+math.Sqrt(mean)*d.NormFloat64()))
	}
	n := 0.0
	for sum := d.ExpFloat64(); sum < mean; sum += d.ExpFloat64() {
		n++
	}
	return n
}

func (d random) binomial(n, p float64) float64 {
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

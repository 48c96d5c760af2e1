package simulate

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// Conditions are those of one real Service.
type Conditions struct {
	Policy analysis.Policy
	// PerSecond and ErrorRate describe the running version's requests.
	PerSecond, ErrorRate float64
	// Interval is the time between counts, and Lag how long the gateway takes to act on a change.
	Interval, Lag time.Duration
	// Weights are those of the steps, in percent. Without them the default steps are taken, and with only 100 it is blue/green.
	Weights []float64
}

// Cost is what a release that fails half its requests does.
type Cost struct {
	// Usual is the median number of failed requests, and AtWorst the number that nine releases in ten stay within.
	Usual, AtWorst float64
	// Caught is the share of such releases that are rolled back.
	Caught float64
}

// costSamples is how many releases an estimate takes.
const costSamples = 200

// CostUnder simulates broken releases under the conditions. The same conditions give the same result.
func CostUnder(c Conditions) Cost {
	var shares, failed []float64
	for _, weight := range c.Weights {
		shares = append(shares, weight/100)
	}
	caught := 0.0
	for seed := range uint64(costSamples) {
		w := &scenario{
			random: random{rand.New(rand.NewPCG(seed, 0))}, share: canaryShare, rps: c.PerSecond, base: behaviour{errorRate: c.ErrorRate},
			change: func(_ float64, candidate, _ *behaviour) { candidate.errorRate = (1 + c.ErrorRate) / 2 },
		}
		if len(shares) > 0 && shares[0] == 1 {
			w.share = 1
		}
		l := newLoop(w.release(), c.Policy, c.Interval)
		l.shares, l.lag = slices.Clone(shares), max(l.lag, c.Lag.Seconds())
		outcome := l.finish(c.Policy)
		if failed = append(failed, outcome.Failed); outcome.RolledBack {
			caught++
		}
	}
	slices.Sort(failed)
	return Cost{Usual: failed[costSamples/2], AtWorst: failed[costSamples*9/10], Caught: caught / costSamples}
}

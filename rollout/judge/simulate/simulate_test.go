package simulate

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/judge"
)

// A small run of what make bench-analysis measures, on a seed of its own.
func TestTheDefaultPolicyKeepsItsPromises(t *testing.T) {
	var kinds []Kind
	for _, kind := range Kinds {
		if !kind.Beyond {
			kinds = append(kinds, kind)
		}
	}
	policy := judge.Policy(config.Analysis{})
	scores := Scores([]Rule{Flagger.Judge, Perch(policy, time.Second), Perch(policy, 30*time.Second)}, kinds, 7, 100)
	flagger := Summarise(kinds, scores[0])
	for i, times := range map[int]float64{1: 25, 2: 15} {
		for k, kind := range kinds {
			if got := scores[i][k]; (kind.Class == Healthy && got.RolledBack > 0.03) || (kind.Class != Healthy && got.Caught() < 0.97) {
				t.Errorf("rule %d, %s: %+v", i, kind.Name, got)
			}
		}
		if perch := Summarise(kinds, scores[i]); perch.FalseRollbacks > 0.01 || flagger.Failed < times*perch.Failed {
			t.Errorf("rule %d has %+v, and Flagger's %+v", i, perch, flagger)
		}
	}
}

func TestDiceHaveTheRightMeanAndVariance(t *testing.T) {
	d := random{rand.New(rand.NewPCG(1, 1))}
	for _, c := range []struct {
		draw           func() float64
		mean, variance float64
	}{
		{func() float64 { return d.poisson(2.5) }, 2.5, 2.5},
		{func() float64 { return d.poisson(500) }, 500, 500},
		{func() float64 { return d.binomial(20, 0.1) }, 2, 1.8},
		{func() float64 { return d.binomial(20, 0.9) }, 18, 1.8},
		{func() float64 { return d.binomial(1000, 0.3) }, 300, 210},
	} {
		const n = 20000
		var sum, squares float64
		for range n {
			x := c.draw()
			sum, squares = sum+x, squares+x*x
		}
		if mean, variance := sum/n, squares/n-sum*sum/n/n; math.Abs(mean/c.mean-1) > 0.02 || math.Abs(variance/c.variance-1) > 0.05 {
			t.Errorf("got mean %.2f and variance %.2f, want %v and %v", mean, variance, c.mean, c.variance)
		}
	}
}

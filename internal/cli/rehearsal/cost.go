package rehearsal

import (
	"cmp"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/rollout/judge"
	"github.com/perch-delivery/perch/rollout/judge/simulate"
)

// cost estimates the failed requests of a release that fails half of them. It takes the real analysis through
// simulated releases, with the traffic, the pace of the counts and the gateway's delay that the rehearsal measured.
func (s seen) cost(policy config.RolloutPolicySpec) (Finding, *float64) {
	const broken = "a release that fails half its requests"
	rules := judge.Policy(s.Spec.Policy.Analysis)
	rules.Criteria, rules.Queries = nil, nil
	switch {
	case !s.hasRequests() || s.PerSecond == 0:
		return skipped("it depends on requests that the metrics do not show"), nil
	case !s.survey.ErrorsVisible:
		return skipped(broken + " would be promoted, until its errors can be seen"), nil
	case rules.ErrorTolerance == 0:
		return skipped("the policy does not compare errors, so that depends on its criteria"), nil
	case s.Spec.Method != "" && s.Weight > 0:
		return ok("%s would fail about %s a second in its first step, until it is rolled back", broken, figure(s.PerSecond*s.Weight/100/2)), nil
	case s.Spec.Policy.BlueGreen == nil && s.gateway().Result != OK:
		return skipped("it depends on a weight that is known to work"), nil
	}
	c := simulate.Conditions{Policy: rules, PerSecond: s.PerSecond, Interval: cmp.Or(seconds(s.IntervalSeconds), time.Second)}
	if !s.Spec.DefaultSteps {
		c.Weights = steps.Weights(policy.WithDefaults())
	}
	if stable := s.counts.Stable; stable.Requests > 0 {
		c.ErrorRate = float64(stable.Errors) / float64(stable.Requests)
	}
	if s.ConfirmedAt != nil && s.Spec.Policy.BlueGreen == nil {
		c.Lag = s.ConfirmedAt.Sub(s.Status.Steps[0].StartedAt.Time) + max(0, s.lateBy())
		if s.bypassExplains() {
			c.PerSecond *= s.split().copy / s.split().due()
		}
	}
	cost := simulate.CostUnder(c)
	f := ok("%s would fail about %s before its rollback, and seldom over %s, at %s requests a second counted every %s",
		broken, figure(cost.Usual), figure(cost.AtWorst), figure(c.PerSecond), brief(c.Interval))
	switch {
	case cost.Caught < 0.9:
		f = warning("SlowToJudge", "%s would be rolled back within an hour only %s%% of the time, at %s requests a second", broken, figure(100*cost.Caught), figure(c.PerSecond)).
			fix("list requests in analysis.synthetic, so that a release is judged without waiting for users")
	case c.Interval > exactCounts:
		f.Message += ". It would be fewer if Perch could read the targets itself"
	}
	return f, &cost.Usual
}

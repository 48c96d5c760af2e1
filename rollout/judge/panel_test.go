package judge

import (
	"testing"

	"github.com/perch-delivery/perch/rollout/evidence"
)

func TestTwoKindsOfRequestsGiveOneVerdict(t *testing.T) {
	is := func(verdict evidence.Verdict, reason string) evidence.Result {
		return evidence.Result{Verdict: verdict, Reason: reason}
	}
	few, pass, down := is(evidence.NoData, "TooFewRequests"), is(evidence.Pass, "Passed"), is(evidence.Unavailable, "PrometheusUnavailable")
	fail, suspect, cleared := is(evidence.Fail, "MoreErrors"), is(evidence.Suspect, "MoreErrors"), is(evidence.Cleared, "MoreErrors")
	mounting, lost, empty := is(evidence.Mounting, "Slower"), is(evidence.Cleared, "EvidenceLost"), is(evidence.NoData, "QueryEmpty")
	blocked := is(evidence.Unavailable, reasonSynthetic)
	for name, c := range map[string]struct {
		traffic, synthetic, want evidence.Result
		trafficSuspects          bool
	}{
		"no traffic":                          {traffic: few, synthetic: pass, want: pass},
		"enough traffic":                      {traffic: pass, synthetic: few, want: pass},
		"too few of both":                     {traffic: few, synthetic: few, want: few},
		"only real requests fail":             {traffic: fail, synthetic: pass, want: fail},
		"only synthetic requests fail":        {traffic: pass, synthetic: fail, want: fail},
		"they fail while the source is down":  {traffic: down, synthetic: fail, want: fail},
		"they pass while the source is down":  {traffic: down, synthetic: pass, want: down},
		"a query has no value":                {traffic: empty, synthetic: pass, want: empty},
		"real requests are in doubt":          {traffic: mounting, synthetic: pass, want: mounting},
		"they cannot be sent":                 {traffic: pass, synthetic: blocked, want: blocked},
		"they caused the withdrawal":          {traffic: lost, synthetic: suspect, want: suspect},
		"their pause is over":                 {traffic: lost, synthetic: cleared, want: cleared},
		"they cannot clear another suspicion": {traffic: down, synthetic: cleared, want: down, trafficSuspects: true},
	} {
		if got := combine(c.traffic, c.synthetic, c.trafficSuspects); got.Verdict != c.want.Verdict || got.Reason != c.want.Reason {
			t.Errorf("%s: got %s (%s), want %s (%s)", name, got.Verdict, got.Reason, c.want.Verdict, c.want.Reason)
		}
	}
}

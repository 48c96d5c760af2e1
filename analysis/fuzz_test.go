package analysis

import (
	"math"
	"strings"
	"testing"
)

// An expression is refused in one line, or else it can be judged, whatever the measurements are.
func FuzzExpression(f *testing.F) {
	for _, source := range []string{
		"candidate.p99 < 0.5 && candidate.errorRate < 0.02",
		`candidate.queries["lag"] <= max(2 * stable.queries.lag, 1) or not (stable.rps > 1e3)`,
		"candidate.rps > 5 ? 1 / candidate.p50 > 3 : round(candidate.ready) ** 2 == 7 % 3",
		"if candidate.restarts > 0 { false } else { 0 < stable?.p90 < 0x10 }",
		"(candidate.p95 < 1 ?: true) ?? false",
		"all(1..9, # > candidate.p99)",
	} {
		f.Add(source, 1.0)
	}
	f.Fuzz(func(t *testing.T, source string, lag float64) {
		if err := CheckExpression(source, []string{"lag"}); err != nil {
			if strings.Contains(err.Error(), "\n") || len(err.Error()) > 64<<10 {
				t.Errorf("the error is not one line: %.300q", err)
			}
			return
		}
		r := withCriterion(t, source)
		r.gauges.Queries = map[string]float64{"lag": lag}
		r.play(4, goodCandidate, goodStable)
		if r.report.Verdict == Fail && r.report.Name != "slo" {
			t.Errorf("a healthy release failed by another check: %+v", r.report)
		}
	})
}

func checkpointOf(t testing.TB, r *release) []byte {
	data, err := r.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// A checkpoint is refused and changes nothing, or else the run goes on from it, and can be saved again.
func FuzzCheckpoint(f *testing.F) {
	policy := defaultPolicy()
	policy.Warmup, policy.Criteria = 0, []Criterion{{Name: "slo", Expr: "candidate.p99 < 0.09"}}
	f.Add(checkpointOf(f, newRelease(f, policy)))
	f.Add(checkpointOf(f, newRelease(f, policy).play(2, served(100, 2, 0.04), goodStable)))
	f.Add(checkpointOf(f, newRelease(f, policy).play(9, served(100, 50, 0.03), goodStable)))
	for _, bounds := range [][]float64{{2.5, 0.5, 0.1}, {0.1, math.NaN(), 0.5}, {0.1, 0.1, 0.1}} {
		r := newRelease(f, policy)
		r.state.Step.Candidate = servedOn(bounds, 100, 0, 0.03)
		f.Add(checkpointOf(f, r))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := newRelease(t, policy).play(1, goodCandidate, goodStable)
		if err := r.UnmarshalBinary(data); err != nil {
			if r.state.Step.Candidate.Requests != goodCandidate.Requests {
				t.Errorf("the run has changed, although: %v", err)
			}
			return
		}
		r.play(4, served(100, 2, 0.04), goodStable)
		if err := newRelease(t, policy).UnmarshalBinary(checkpointOf(t, r)); err != nil {
			t.Errorf("its next checkpoint cannot be read: %v", err)
		}
	})
}

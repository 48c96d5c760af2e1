package describe

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

func TestAWorkerIsShownByItsPods(t *testing.T) {
	m := &config.Measurements{}
	m.Candidate.Pods = &config.PodMeasurements{Count: 1, Restarts: 3, OOMKills: 2, MemoryBytes: 96 << 20, WorkDone: new(int64(0))}
	m.Stable.Pods = &config.PodMeasurements{Count: 4, Ready: 4, WorkDone: new(int64(70))}
	const want = "[{Ready pods 0/1 4/4} {Restarts 3 0} {OOM kills 2 0} {Readiness lost 0 0} {Memory 96.0Mi -} {Work done 0 70}]"
	if got := fmt.Sprint(PodMeasures(m)); got != want || HasRequests(m) {
		t.Errorf("got %s, with requests: %v", got, HasRequests(m))
	}
	if routed := (&config.Measurements{}); !HasRequests(routed) || PodMeasures(routed) != nil {
		t.Error("a routed run that has had no request must still say so")
	}
}

func TestFiguresAreOutdatedWhenNothingIsJudged(t *testing.T) {
	type run = config.RolloutRun
	noon := time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)
	const since = ", and the pods may have changed since"
	for name, c := range map[string]struct {
		age    time.Duration
		change func(*run)
		want   string
	}{
		"fresh":                {5 * time.Second, func(*run) {}, "Measured 5s ago"},
		"not stored for long":  {time.Minute, func(*run) {}, "Last measured 60s ago" + since},
		"slow scrapes":         {time.Minute, func(r *run) { r.Spec.Method = "" }, "Measured 60s ago"},
		"no pod on trial":      {time.Second, func(r *run) { r.Status.ServingStep = 0 }, "Last measured 1s ago" + since},
		"scaled to zero":       {time.Second, func(r *run) { r.Status.Reason = ReasonNoReplicas }, "Last measured 1s ago" + since},
		"after the verdict":    {time.Second, func(r *run) { r.Status.Verdict = &config.Verdict{} }, "Last measured 1s ago" + since},
		"nothing measured yet": {0, func(r *run) { r.Status.MeasuredAt = nil }, ""},
	} {
		r := &run{Spec: config.RolloutRunSpec{Method: config.MethodPodCount}, Status: config.RolloutRunStatus{ServingStep: 1, MeasuredAt: &metav1.MicroTime{Time: noon}}}
		c.change(r)
		if got := WhenMeasured(r, noon.Add(c.age)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

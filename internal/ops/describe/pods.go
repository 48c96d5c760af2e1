package describe

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/perch-delivery/perch/config"
)

// Measure is one figure for both versions.
type Measure struct{ Name, Candidate, Stable string }

// ReadyPods is the name of the one measure that is about a moment, and not about the whole step.
const ReadyPods = "Ready pods"

// podsFreshFor is three times the interval at which the figures of a run's pods are stored while it is judged.
const podsFreshFor = 15 * time.Second

// Outdated reports whether the pods may have changed since a run's figures were taken. These stay as they were while
// nothing is judged, as when the candidate has no ready pod.
func Outdated(run *config.RolloutRun, now time.Time) bool {
	status := run.Status
	if status.MeasuredAt == nil {
		return false
	}
	return status.Verdict != nil || status.Reason == ReasonNoReplicas ||
		run.Spec.Method != "" && (status.ServingStep == 0 || now.Sub(status.MeasuredAt.Time) > podsFreshFor)
}

// WhenMeasured dates a run's figures. It is empty if there are none.
func WhenMeasured(run *config.RolloutRun, now time.Time) string {
	at := run.Status.MeasuredAt
	switch {
	case at == nil:
		return ""
	case Outdated(run, now):
		return "Last measured " + Elapsed(at.Time, now) + " ago, and the pods may have changed since"
	}
	return "Measured " + Elapsed(at.Time, now) + " ago"
}

// HasRequests reports whether a run's figures of requests are worth showing. One that is judged by its pods may have none to count.
func HasRequests(m *config.Measurements) bool {
	return m != nil && (m.Candidate.Pods == nil || m.Candidate.Requests+m.Stable.Requests > 0)
}

// PodMeasures lists the figures of a run's pods, without those that are known for neither version.
func PodMeasures(m *config.Measurements) []Measure {
	if m == nil || m.Candidate.Pods == nil {
		return nil
	}
	candidate, stable := podFigures(m.Candidate.Pods), podFigures(m.Stable.Pods)
	var measures []Measure
	for i, name := range []string{ReadyPods, "Restarts", "OOM kills", "Readiness lost", "CPU", "Memory", "Work done", "Work failed"} {
		measures = append(measures, Measure{name, cmp.Or(candidate[i], None), cmp.Or(stable[i], None)})
	}
	return slices.DeleteFunc(measures, func(m Measure) bool { return m.Candidate == None && m.Stable == None })
}

func podFigures(p *config.PodMeasurements) (figures [8]string) {
	if p == nil {
		return figures
	}
	optional := func(n *int64) string {
		if n == nil {
			return ""
		}
		return fmt.Sprint(*n)
	}
	var memory string
	if p.MemoryBytes > 0 {
		memory = fmt.Sprintf("%.1fMi", float64(p.MemoryBytes)/(1<<20))
	}
	return [8]string{fmt.Sprintf("%d/%d", p.Ready, p.Count), fmt.Sprint(p.Restarts), fmt.Sprint(p.OOMKills), fmt.Sprint(p.ReadinessLosses), p.CPU, memory, optional(p.WorkDone), optional(p.WorkFailed)}
}

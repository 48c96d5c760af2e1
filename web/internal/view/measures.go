package view

import (
	"slices"
	"strconv"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// measuresOf lists the latest step's figures.
func measuresOf(run *config.RolloutRun, now time.Time) []describe.Measure {
	m := run.Status.Measurements
	if m == nil {
		return nil
	}
	c, s := m.Candidate, m.Stable
	measures := []describe.Measure{
		{Name: "Requests", Candidate: strconv.FormatInt(c.Requests, 10), Stable: strconv.FormatInt(s.Requests, 10)},
		{Name: "Failed", Candidate: strconv.FormatInt(c.Errors, 10), Stable: strconv.FormatInt(s.Errors, 10)},
		{Name: "Error rate", Candidate: describe.Percent(c.ErrorRate), Stable: describe.Percent(s.ErrorRate)},
		{Name: "Client errors", Candidate: strconv.FormatInt(c.ClientErrors, 10), Stable: strconv.FormatInt(s.ClientErrors, 10)},
		{Name: "Availability", Candidate: describe.Percent(c.Availability), Stable: describe.Percent(s.Availability)},
		{Name: "Median latency", Candidate: describe.Latency(c.P50), Stable: describe.Latency(s.P50)},
		{Name: "p99 latency", Candidate: describe.Latency(c.P99), Stable: describe.Latency(s.P99)},
	}
	if !describe.HasRequests(m) {
		measures = nil
	}
	measures = append(measures, describe.PodMeasures(m)...)
	if describe.Outdated(run, now) {
		measures = slices.DeleteFunc(measures, func(m describe.Measure) bool { return m.Name == describe.ReadyPods })
	}
	for _, query := range run.Spec.Policy.Analysis.QueryNames() {
		measures = append(measures, describe.Measure{Name: query, Candidate: c.Queries[query], Stable: s.Queries[query]})
	}
	return measures
}

package view

import (
	"fmt"
	"testing"

	"github.com/perch-delivery/perch/config"
)

func points(chart Chart, series int) (text []string) {
	for i, value := range chart.Series[series].Values {
		if value != nil {
			text = append(text, fmt.Sprintf("%.0fs:%g", chart.Times[i]-seconds(start), *value))
		}
	}
	return text
}

func TestChartsOfARunThatEndedYesterday(t *testing.T) {
	for phase, want := range map[config.Phase]string{
		config.PhaseRolledBack: "[0s:0 10s:5 30s:25 40s:0 50s:0]",
		config.PhasePromoted:   "[0s:0 10s:5 30s:25 50s:100]",
	} {
		run := inSecondStep()
		end(run, phase)
		run.Status.Timeline = []config.Interval{
			{End: *at(15), Candidate: config.IntervalMeasurements{Requests: 200, Errors: 1, P99: "0.25"}},
			{End: *at(20), Stable: config.IntervalMeasurements{Requests: 10}},
			{End: *at(35), Candidate: config.IntervalMeasurements{Requests: 10, P99: ">5"}},
		}
		charts := Charts(run, start.Add(day))
		for i, want := range []string{want, "[15s:0.5 35s:0]", "[15s:0.25 35s:5]"} {
			if got := fmt.Sprint(points(charts[i], 0)); got != want || charts[i].To-charts[i].From != 50 {
				t.Errorf("%s, %s: got %s over %gs, want %s over 50s", phase, charts[i].Title, got, charts[i].To-charts[i].From, want)
			}
		}
	}
}

func TestTheTrafficChartEndsAtTheCurrentWeight(t *testing.T) {
	for _, weight := range []float64{0, 25, 100} {
		run := inSecondStep()
		run.Status.Weight = weight
		if got, want := fmt.Sprint(points(trafficChart(run, at(45).Time), 0)), fmt.Sprintf("[0s:0 10s:5 30s:25 45s:%g]", weight); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

package install

import (
	"fmt"
	"testing"
)

func TestAMisspeltValueIsNamed(t *testing.T) {
	chart, err := loadChart()
	if err != nil {
		t.Fatal(err)
	}
	if err := checkKeys(chart.Schema, chart.Values); err != nil {
		t.Errorf("the defaults: %v", err)
	}
	for values, want := range map[string]string{
		`{replica: 3}`:                    `the chart has no value replica; did you mean "replicas"?`,
		`{rights: {job: true}}`:           `the chart has no value rights.job; did you mean "jobs"?`,
		`{gone: null}`:                    "<nil>",
		`{nodeSelector: {any: label}}`:    "<nil>",
		`{metricSource: {preset: istio}}`: "<nil>",
	} {
		if got := fmt.Sprint(checkKeys(chart.Schema, parse[Values](t, values))); got != want {
			t.Errorf("%s: got %s, want %s", values, got, want)
		}
	}
}

package metrics

import (
	"testing"

	"github.com/prometheus/common/model"

	"github.com/perch-delivery/perch/config"
)

func TestASuccessShowsWhetherAFailureWouldBeCounted(t *testing.T) {
	type patterns = []config.LabelPatterns
	for name, c := range map[string]struct {
		errors  patterns
		series  model.Metric
		visible bool
		label   string
	}{
		"the same label":          {patterns{{"code": "5.."}}, model.Metric{"code": "200"}, true, "code"},
		"a client error":          {patterns{{"code": "5.."}}, model.Metric{"code": "404"}, true, ""},
		"another label":           {patterns{{"code": "5.."}}, model.Metric{"status": "200", "le": "200"}, false, "status"},
		"no status":               {patterns{{"code": "5.."}}, model.Metric{"method": "GET"}, false, ""},
		"words for numbers":       {patterns{{"code": "5.."}}, model.Metric{"code": "OK"}, false, "code"},
		"classes":                 {patterns{{"code": "5.."}}, model.Metric{"code": "2xx"}, true, "code"},
		"classes for numbers":     {patterns{{"code": "500|503"}}, model.Metric{"code": "2xx"}, false, "code"},
		"gRPC's numbers":          {patterns{{"code": "5.."}, {"protocol": "grpc", "code": "13|14"}}, model.Metric{"protocol": "grpc", "code": "2"}, true, ""},
		"gRPC's numbers for HTTP": {patterns{{"code": "5.."}}, model.Metric{"code": "0"}, false, ""},
		"gRPC's names":            {patterns{{"grpc_code": "Internal|Unavailable"}}, model.Metric{"grpc_code": "OK"}, true, "grpc_code"},
		"a word of its own":       {patterns{{"classification": "failure"}}, model.Metric{"classification": "success"}, true, "classification"},
		"only another counter":    {patterns{{"__name__": ".+_13"}}, model.Metric{"__name__": "requests"}, false, ""},
	} {
		f, err := newFamily(config.MetricSelector{Requests: "requests", Errors: c.errors}, [2]Version{})
		if err != nil {
			t.Fatal(err)
		}
		if visible, label := f.wouldShowFailure(c.series), statusLabelOf(c.series); visible != c.visible || label != c.label {
			t.Errorf("%s: got %t and %q, want %t and %q", name, visible, label, c.visible, c.label)
		}
	}
}

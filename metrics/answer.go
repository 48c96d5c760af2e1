package metrics

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// check says why an answer that parses is no evidence.
func check(value model.Value, warnings []string, at time.Time) error {
	for _, warning := range warnings {
		// PromQL's own remarks are about the query; any other warning comes from a store that failed.
		if !strings.HasPrefix(warning, "PromQL ") {
			return fmt.Errorf("%w: %s", ErrPartial, cut(warning))
		}
	}
	if fault := faultIn(value, at); fault != "" {
		return fmt.Errorf("%w (%s)", errNoResult, fault)
	}
	return nil
}

// faultIn names what an answer holds that parses, and that no Prometheus would say.
func faultIn(value model.Value, at time.Time) string {
	var matrix model.Matrix
	switch value := value.(type) {
	case model.Vector:
		if slices.ContainsFunc(value, func(s *model.Sample) bool { return s == nil || unsound(s.Histogram) }) {
			return "a sample is null or has a broken bucket"
		}
	case model.Matrix:
		matrix = value
	}
	// Counting one such sample would pass over all real ones until its time. The slack is for rounding.
	latest := modelTime(at) + 1
	for _, series := range matrix {
		switch {
		case series == nil || slices.ContainsFunc(series.Histograms, func(p model.SampleHistogramPair) bool { return unsound(p.Histogram) }):
			return "a series is null or has a broken bucket"
		case slices.ContainsFunc(series.Values, func(p model.SamplePair) bool { return p.Timestamp > latest }),
			slices.ContainsFunc(series.Histograms, func(p model.SampleHistogramPair) bool { return p.Timestamp > latest }):
			return "a sample is later than the time that was asked for"
		}
	}
	return ""
}

func unsound(h *model.SampleHistogram) bool {
	return h != nil && slices.ContainsFunc(h.Buckets, func(b *model.HistogramBucket) bool {
		return b == nil || math.IsNaN(float64(b.Count)) || math.IsInf(float64(b.Count), 0) || !(b.Lower <= b.Upper)
	})
}

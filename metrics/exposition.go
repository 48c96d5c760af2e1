package metrics

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// This file turns a target's page into the series that Prometheus would store for it, so that the same selectors apply.

func decodePage(body []byte, format expfmt.Format, at time.Time) (*page, error) {
	p := &page{at: at, indexes: map[string]index{}}
	decoder := expfmt.NewDecoder(bytes.NewReader(body), format)
	for {
		family := &dto.MetricFamily{}
		if err := decoder.Decode(family); errors.Is(err, io.EOF) {
			return p, nil
		} else if err != nil {
			return nil, errPageMalformed
		}
		p.families = append(p.families, family)
		for _, m := range family.Metric {
			if p.samples += 1 + len(m.GetHistogram().GetBucket()); family.GetName() == "process_start_time_seconds" {
				p.started = time.UnixMilli(int64(1000 * valueOf(m)))
			}
		}
	}
}

func valueOf(m *dto.Metric) float64 {
	return m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetUntyped().GetValue()
}

// index groups a page's series by their values for the labels that a selector matches on.
// A gateway's page has a thousand Services, and each run wants two of them.
type index map[string][]exposed

// exposed is one series of a page. A histogram counts as one.
type exposed struct {
	name string
	*dto.Metric
}

// index is made once for all runs that use the selector.
func (p *page) index(f *family, target Target) index {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := f.batchKey + target.Labels.String()
	if p.indexes[key] != nil {
		return p.indexes[key]
	}
	made, names := index{}, slices.Sorted(maps.Keys(f.Labels))
	for _, family := range p.families {
		if !f.names.MatchString(family.GetName()) {
			continue
		}
		for _, m := range family.Metric {
			series := exposed{family.GetName(), m}
			labels := series.labels(target)
			var group strings.Builder
			for _, name := range names {
				group.WriteString(string(labels[model.LabelName(name)]) + "\x00")
			}
			made[group.String()] = append(made[group.String()], series)
		}
	}
	p.indexes[key] = made
	return made
}

// labels adds the target's labels. Where both have one, Prometheus by default renames the series' own. On a listed target, that one wins.
func (e exposed) labels(target Target) model.Metric {
	labels := model.Metric{model.MetricNameLabel: model.LabelValue(e.name)}
	maps.Copy(labels, target.Labels)
	for _, pair := range e.Label {
		name := model.LabelName(pair.GetName())
		if _, taken := target.Labels[name]; taken && !target.Listed {
			name = model.ExportedLabelPrefix + name
		}
		labels[name] = model.LabelValue(pair.GetValue())
	}
	return labels
}

// samples returns what Prometheus would store of the series: one counter, one native histogram, or each bucket of a classic one.
func (e exposed) samples(target Target, at model.Time) model.Matrix {
	labels, h := e.labels(target), e.GetHistogram()
	one := func(labels model.Metric, value float64) *model.SampleStream {
		return &model.SampleStream{Metric: labels, Values: []model.SamplePair{{Timestamp: at, Value: model.SampleValue(value)}}}
	}
	switch {
	case e.Summary != nil:
		return nil
	case h == nil:
		return model.Matrix{one(labels, valueOf(e.Metric))}
	case h.Schema != nil && !slices.ContainsFunc(h.Bucket, func(b *dto.Bucket) bool { return !math.IsInf(b.GetUpperBound(), 1) }):
		return model.Matrix{{Metric: labels, Histograms: []model.SampleHistogramPair{{Timestamp: at, Histogram: nativeHistogram(h)}}}}
	}
	var buckets model.Matrix
	add := func(bound, count float64) {
		with := labels.Clone()
		with[model.MetricNameLabel] += "_bucket"
		with[model.BucketLabel] = model.LabelValue(strconv.FormatFloat(bound, 'g', -1, 64))
		buckets = append(buckets, one(with, count))
	}
	total := float64(h.GetSampleCount()) + h.GetSampleCountFloat()
	for _, b := range h.Bucket {
		if count := float64(b.GetCumulativeCount()) + b.GetCumulativeCountFloat(); math.IsInf(b.GetUpperBound(), 1) {
			total = count
		} else {
			add(b.GetUpperBound(), count)
		}
	}
	add(math.Inf(1), total)
	return buckets
}

// nativeHistogram unpacks the buckets. Bucket i ends at 2^(i / 2^schema). Each span skips some, and counts are differences.
func nativeHistogram(h *dto.Histogram) *model.SampleHistogram {
	unpacked := &model.SampleHistogram{
		Count:   model.FloatString(float64(h.GetSampleCount()) + h.GetSampleCountFloat()),
		Buckets: model.HistogramBuckets{{Count: model.FloatString(float64(h.GetZeroCount()) + h.GetZeroCountFloat())}},
	}
	bound := func(i int64) model.FloatString {
		return model.FloatString(math.Exp2(math.Ldexp(float64(i), -int(h.GetSchema()))))
	}
	counts := slices.Clone(h.PositiveCount)
	var count float64
	for _, delta := range h.PositiveDelta {
		count += float64(delta)
		counts = append(counts, count)
	}
	var i int64
	for _, span := range h.PositiveSpan {
		i += int64(span.GetOffset())
		for range min(int(span.GetLength()), len(counts)) {
			unpacked.Buckets = append(unpacked.Buckets, &model.HistogramBucket{Lower: bound(i - 1), Upper: bound(i), Count: model.FloatString(counts[0])})
			i, counts = i+1, counts[1:]
		}
	}
	if malformed(unpacked) {
		return nil
	}
	return unpacked
}

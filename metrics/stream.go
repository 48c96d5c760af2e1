package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/perch-delivery/perch/analysis"
)

// ErrSameSeries means that the selectors find one series for both versions.
var ErrSameSeries = errors.New("the selectors do not tell the versions apart")

// stream is a counter, or all the buckets of one histogram, over time.
type stream struct {
	// key is the same for all copies of the stream, as in a Prometheus pair or in two jobs.
	key     streamKey
	target  targetKey
	replica string
	side    side
	labels  model.Metric

	// counts and times say what the stream adds to: the number of requests, their latency, or both.
	counts, times bool
	// outcome is how its requests ended. It is not set for a histogram that has a counter, so that no outcome counts twice.
	outcome outcome
	// bounds are in seconds. A counter has none.
	bounds []float64
	points []point
}

type streamKey struct {
	family    int
	histogram bool
	labels    model.Fingerprint
}

// pushedPodLabel names the pod in OpenTelemetry's series. Where those are scraped from a Collector, the label pod is the Collector's.
const pushedPodLabel = "k8s_pod_name"

// targetKey is one process that is scraped. All its series have their samples at the same times.
type targetKey struct {
	family                 int
	cluster, pod, instance model.LabelValue
}

// point contains the cumulative count at each bound, and then the total.
type point struct {
	at     model.Time
	values []float64
}

func (p point) total() float64 { return p.values[len(p.values)-1] }

// addTo adds counts of the stream, in the form of a point's values, to its version's in a scrape.
func (s *stream) addTo(scrape *analysis.Scrape, values []float64) {
	total := values[len(values)-1]
	var c analysis.Counts
	if s.counts {
		c.Requests = total
	}
	s.outcome.add(&c, total)
	if s.times {
		c.Latency = analysis.Histogram{Bounds: s.bounds, Within: values[:len(s.bounds)], Total: total}
	}
	if s.side == candidate {
		scrape.Candidate = scrape.Candidate.Add(c)
	} else {
		scrape.Stable = scrape.Stable.Add(c)
	}
}

// nativeBounds returns the bounds at which native histograms are read: powers of √2, in the histogram's own unit, from
// about a millisecond to about a minute. They are bucket bounds in every schema from 1 up.
func nativeBounds(perSecond float64) []float64 {
	bounds := make([]float64, 33)
	lowest := math.Round(math.Log2(perSecond / 1000))
	for i := range bounds {
		bounds[i] = math.Exp2(lowest + float64(i)/2)
	}
	return bounds
}

// streams turns the series that the family's query gave into streams.
func (f *family) streams(index int, matrix model.Matrix, replicaLabels []string) ([]*stream, error) {
	type copyKey struct {
		streamKey
		replica string
	}
	series := map[copyKey][]*model.SampleStream{}
	for _, s := range matrix {
		labels := s.Metric.Clone()
		histogram := f.isHistogram(labels)
		if !f.isStatus(labels) {
			delete(labels, model.MetricNameLabel)
		}
		delete(labels, model.BucketLabel)
		var replica strings.Builder
		for _, label := range replicaLabels {
			replica.WriteString(string(labels[model.LabelName(label)]) + "\x00")
			delete(labels, model.LabelName(label))
		}
		if labels[model.InstanceLabel] != "" {
			// A pod behind two Services is scraped by two jobs.
			replica.WriteString(string(labels[model.JobLabel]))
			delete(labels, model.JobLabel)
		}
		key := copyKey{streamKey{index, histogram, labels.Fingerprint()}, replica.String()}
		series[key] = append(series[key], s)
	}
	var streams []*stream
	for key, parts := range series {
		s, err := f.newStream(key.streamKey, parts)
		if err != nil {
			return nil, err
		}
		if s != nil && len(s.points) > 0 {
			s.replica = key.replica
			streams = append(streams, s)
		}
	}
	return streams, nil
}

// newStream returns nil for series that belong to neither version.
func (f *family) newStream(key streamKey, parts []*model.SampleStream) (*stream, error) {
	labels := parts[0].Metric
	isStable, isCandidate := f.versions[stable].matches(labels), f.versions[candidate].matches(labels)
	if isStable && isCandidate {
		return nil, fmt.Errorf("%w: both match %s; pod names cannot tell them apart when the Deployment's name has more than 50 characters", ErrSameSeries, cut(labels.String()))
	}
	if (!isStable && !isCandidate) || anyMatches(f.ignore, labels) {
		return nil, nil
	}
	s := &stream{
		key:    key,
		target: targetKey{key.family, labels["cluster"], cmp.Or(labels[pushedPodLabel], labels["pod"]), labels[model.InstanceLabel]},
		times:  key.histogram,
		labels: labels,
	}
	if !key.histogram || f.Requests == "" {
		s.counts, s.outcome = !f.isStatus(labels), f.outcomeOf(labels)
	}
	if isCandidate {
		s.side = candidate
	}
	native := slices.IndexFunc(parts, func(p *model.SampleStream) bool { return len(p.Histograms) > 0 })
	switch {
	case !key.histogram:
		s.points = counterPoints(parts[0].Values)
	case native >= 0:
		s.bounds = nativeBounds(f.perSecond())
		s.points = nativePoints(parts[native].Histograms, s.bounds)
	default:
		s.bounds, s.points = classicPoints(parts)
	}
	for i := range s.bounds {
		s.bounds[i] /= f.perSecond()
	}
	return s, nil
}

// isCount reports whether a counter can have this value. Rejecting the rest keeps every sum of counts finite.
func isCount(value float64) bool { return value >= 0 && value <= math.MaxUint64 }

func counterPoints(samples []model.SamplePair) []point {
	points := make([]point, 0, len(samples))
	for _, sample := range samples {
		if isCount(float64(sample.Value)) {
			points = append(points, point{sample.Timestamp, []float64{float64(sample.Value)}})
		} else {
			points = repeatLast(points, sample.Timestamp)
		}
	}
	return points
}

// repeatLast replaces an unusable sample with the previous one. The series still exists, and its next sample includes
// the requests of this one.
func repeatLast(points []point, at model.Time) []point {
	if len(points) == 0 {
		return points
	}
	return append(points, point{at, points[len(points)-1].values})
}

// classicPoints joins the buckets of a histogram.
func classicPoints(buckets []*model.SampleStream) ([]float64, []point) {
	samples := map[float64][]model.SamplePair{}
	for _, bucket := range buckets {
		// Parsing makes le="1" and le="1.0" the same bound.
		if bound, err := strconv.ParseFloat(string(bucket.Metric[model.BucketLabel]), 64); err == nil && bound > 0 {
			samples[bound] = append(samples[bound], bucket.Values...)
		}
	}
	if samples[math.Inf(1)] == nil {
		return nil, nil
	}
	bounds := slices.Sorted(maps.Keys(samples))
	values := map[model.Time][]float64{}
	for i, bound := range bounds {
		for _, sample := range samples[bound] {
			if row := values[sample.Timestamp]; len(row) == i && isCount(float64(sample.Value)) {
				values[sample.Timestamp] = append(row, float64(sample.Value))
			}
		}
	}
	var points []point
	for i, at := range slices.Sorted(maps.Keys(values)) {
		if len(values[at]) == len(bounds) {
			points = append(points, point{at, values[at]})
		} else if i < len(values)-1 {
			// The latest time is not replaced, because its missing buckets may still arrive.
			points = repeatLast(points, at)
		}
	}
	return bounds[:len(bounds)-1], points
}

func nativePoints(samples []model.SampleHistogramPair, bounds []float64) []point {
	points := make([]point, 0, len(samples))
	for _, sample := range samples {
		if sample.Histogram == nil || !isCount(float64(sample.Histogram.Count)) {
			continue
		}
		values := make([]float64, len(bounds)+1)
		for _, bucket := range sample.Histogram.Buckets {
			for i, bound := range bounds {
				values[i] += float64(bucket.Count) * partWithin(bucket, bound)
			}
		}
		values[len(bounds)] = float64(sample.Histogram.Count)
		points = append(points, point{sample.Timestamp, values})
	}
	return points
}

// partWithin is the fraction of a bucket that lies below bound. It is 0 or 1 unless the histogram is coarser than nativeBounds.
func partWithin(bucket *model.HistogramBucket, bound float64) float64 {
	const rounding = 1 + 1e-9
	lower, upper := float64(bucket.Lower), float64(bucket.Upper)
	switch {
	case upper <= bound*rounding:
		return 1
	case lower*rounding >= bound || math.IsInf(upper, 1):
		return 0
	case lower <= 0:
		return bound / upper
	}
	return math.Log(bound/lower) / math.Log(upper/lower)
}

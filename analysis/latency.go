package analysis

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// latencyAlternatives multiply the odds that a request is slow.
var latencyAlternatives = alternatives{{1.3, 4}, {2.2, 10}, {10, 30}, {100, 50}}

const (
	// Slowness comes and goes more than errors do, and does less harm, so it must last longer to cause a rollback.
	latencyStrikes  = 4
	latencyDuration = 10 * time.Second
	// ignoredTail is the share of requests that may be slow beyond the tolerance: the test reaches to about p99.8.
	ignoredTail = 0.002
	// maxBounds keeps each evaluation cheap and the checkpoint small.
	maxBounds = 40
)

// latencyTest compares the versions at each bound of the histogram. It asks whether more of the candidate's requests
// exceed the bound than stable's would, if stable's latency were multiplied by the tolerance.
type latencyTest struct {
	Bounds []float64
	Tests  []boundTest
	// Shape is stable's recent histogram. It is used to estimate where requests lie within a bucket.
	Shape Histogram
	// CandidateErrors and StableErrors are recent failures.
	CandidateErrors, StableErrors tally
	FromPast                      bool
}

type boundTest struct {
	Test sequential
	// Expected is the recent share of stable's requests that count as slow.
	Expected tally
	// Stable is the share that really exceeded the bound while the evidence grew.
	Stable tally
}

// track updates stable's recent histogram and both error rates. It runs during the warm-up too.
func (l *latencyTest) track(candidate, stable Counts) {
	const keep = 0.9
	l.Shape = stable.Latency.plus(l.Shape, keep)
	l.CandidateErrors = l.CandidateErrors.fade(0.7, errorsOf(candidate))
	l.StableErrors = l.StableErrors.fade(0.7, errorsOf(stable))
}

// observe adds a scrape, and reports whether it could be compared.
func (l *latencyTest) observe(start time.Time, candidate, stable Histogram, fromPast bool, tolerance float64) bool {
	if candidate.empty() || stable.empty() {
		return false
	}
	shape := l.Shape
	if fromPast {
		shape = stable
	}
	shape = shape.at(sharedBounds(shape.Bounds, stable.Bounds))
	stable = stable.at(shape.Bounds)
	l.useBounds(limitBounds(sharedBounds(candidate.Bounds, stable.Bounds)))
	l.FromPast = fromPast
	candidate, atBounds := candidate.at(l.Bounds), stable.at(l.Bounds)
	// Failures are fast. If stable's were counted, a release that fixes them would look slow.
	served := stable.Total
	if excess := l.StableErrors.rate() - l.CandidateErrors.rate(); excess > 0 {
		served *= 1 - excess
	}
	if served < 0.5 {
		return false
	}
	for i, bound := range l.Bounds {
		allowed := tally{Bad: slowerThan(bound/tolerance, stable, shape), Of: served}
		if fromPast {
			allowed = tally{Bad: atMost(allowed.Bad) / served * pastWeight * candidate.Total, Of: pastWeight * candidate.Total}
		}
		allowed.Bad = min(allowed.Of, allowed.Bad+ignoredTail*allowed.Of)
		o := observation{start: start, candidate: tally{candidate.Total - candidate.Within[i], candidate.Total}, stable: allowed, fromPast: fromPast}
		l.Tests[i].observe(o, tally{stable.Total - atBounds.Within[i], stable.Total})
	}
	return len(l.Bounds) > 0
}

// observe scores the scrape as two samples against their pooled rate (Turner, Ly and Grünwald's e-variable for 2x2
// tables). The expected rate affects only the test's power: the score is valid whatever the true rate is.
func (b *boundTest) observe(o observation, stable tally) {
	if b.Expected.Of == 0 {
		// The first scrape only sets the expected rate.
		b.Expected = o.stable
		return
	}
	expected := (b.Expected.Bad + 0.5) / (b.Expected.Of + 1)
	b.Expected = b.Expected.fade(0.8, o.stable)
	for i, alt := range latencyAlternatives {
		worse := alt.times * expected / (1 + (alt.times-1)*expected)
		pooled := (worse*o.candidate.Of + expected*o.stable.Of) / (o.candidate.Of + o.stable.Of)
		o.ratios[i] = logLikelihoodRatio(o.candidate, worse, pooled) + logLikelihoodRatio(o.stable, expected, pooled)
	}
	if b.Test.Strikes == 0 {
		b.Stable = tally{}
	}
	b.Stable = b.Stable.plus(stable)
	b.Test.observe(&latencyAlternatives, o)
}

func logLikelihoodRatio(t tally, rate, against float64) float64 {
	return t.Bad*math.Log(rate/against) + (t.Of-t.Bad)*math.Log((1-rate)/(1-against))
}

// slowerThan estimates how many of a histogram's requests took longer than limit, which must lie within its bounds.
// shape is a histogram with the same bounds and more requests.
func slowerThan(limit float64, h, shape Histogram) float64 {
	i, _ := slices.BinarySearch(h.Bounds, limit)
	_, inside := h.bucket(i)
	if inside == 0 {
		return h.Total - h.Within[i]
	}
	return h.Total - h.Within[i] + inside*shape.partAbove(i, limit)
}

// partAbove estimates which fraction of bucket i lies above limit. It is exact for log-normal latency. The more of all
// requests one bucket contains, the less is known about where they lie, so more of them are assumed near its top.
func (h Histogram) partAbove(i int, limit float64) float64 {
	upper, lower := h.Bounds[i], h.Bounds[i]/10
	if i > 0 {
		lower = h.Bounds[i-1]
	}
	width := min(1, math.Log(upper/limit)/math.Log(upper/lower))
	below, inside := h.bucket(i)
	if inside <= 0 {
		return width
	}
	top := probit(h.Within[i], h.Total)
	// With nothing below the bucket, its requests may be packed very tightly.
	bottom := -10.0
	if below >= 0.5 {
		bottom = probit(below, h.Total)
	}
	within := 0.5 * math.Erfc(-(top-width*(top-bottom))/math.Sqrt2)
	logNormal := (h.Within[i] - within*h.Total) / inside
	inBucket := inside / h.Total
	if min(below, h.Total-h.Within[i]) >= max(3, 0.005*h.Total) {
		// With requests on both sides of the bucket, its two bounds show how they are spread.
		return min(1, logNormal)
	}
	return min(1, max(logNormal, width*min(1+inBucket, 5*inBucket)))
}

func probit(part, total float64) float64 {
	return math.Sqrt2 * math.Erfinv(2*(part+0.25)/(total+0.5)-1)
}

// limitBounds picks at most maxBounds of the bounds, evenly spread.
func limitBounds(bounds []float64) []float64 {
	if len(bounds) <= maxBounds {
		return bounds
	}
	kept := make([]float64, maxBounds)
	for i := range kept {
		kept[i] = bounds[i*(len(bounds)-1)/(maxBounds-1)]
	}
	return kept
}

// useBounds changes the bounds when a histogram changes its buckets. It keeps the evidence at the bounds that remain.
func (l *latencyTest) useBounds(bounds []float64) {
	if slices.Equal(bounds, l.Bounds) {
		return
	}
	tests := make([]boundTest, len(bounds))
	for i, bound := range bounds {
		if j, found := slices.BinarySearch(l.Bounds, bound); found {
			tests[i] = l.Tests[j]
		}
	}
	l.Bounds, l.Tests = bounds, tests
}

// strongest returns the mean evidence over all bounds, and the index of the bound with the most, or -1.
func (l *latencyTest) strongest() (evidence float64, index int) {
	index = -1
	for i := range l.Tests {
		evidence += l.Tests[i].Test.evidence() / float64(len(l.Tests))
		if index < 0 || l.Tests[i].Test.evidence() >= l.Tests[index].Test.evidence() {
			index = i
		}
	}
	return evidence, index
}

// decided reports whether there is enough evidence, and the slowness had begun by the given time.
func (l *latencyTest) decided(threshold float64, begunBy time.Time) bool {
	evidence, i := l.strongest()
	if evidence < threshold {
		return false
	}
	test := &l.Tests[i].Test
	return test.Strikes >= latencyStrikes && !test.Since.After(begunBy) && test.isStrike()
}

// capEvidence limits the evidence, so that it can make the step wait, but a rollback needs new strikes.
func (l *latencyTest) capEvidence(threshold float64) {
	for i := range l.Tests {
		test := &l.Tests[i].Test
		test.limit(threshold * float64(len(l.Tests)) / 2)
		test.Strikes = min(test.Strikes, 1)
	}
}

func (l *latencyTest) describe(i int) string {
	candidate, stable := l.Tests[i].Test.Candidate, l.Tests[i].Stable
	text := fmt.Sprintf("candidate took over %s for %s of %s requests (%s)", seconds(l.Bounds[i]), count(candidate.Bad), count(candidate.Of), percent(candidate.rate()))
	if l.FromPast {
		return text + fmt.Sprintf(", stable for %s in its recent past, as it has too little traffic now", percent(stable.rate()))
	}
	return text + fmt.Sprintf(", stable for %s of %s (%s)", count(stable.Bad), count(stable.Of), percent(stable.rate()))
}

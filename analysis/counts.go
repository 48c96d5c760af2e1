package analysis

import (
	"math"
	"slices"
	"time"
)

// Scrape is what both versions did between two readings of their counters.
type Scrape struct {
	Start, End        time.Time
	Candidate, Stable Counts
}

func (s Scrape) seconds() float64 { return s.End.Sub(s.Start).Seconds() }

// Counts is what one version did in some period.
type Counts struct {
	Requests float64
	// Errors counts the requests that failed, the unavailable ones included.
	Errors float64
	// Unavailable counts the requests that no backend answered. It is NaN where that is not known.
	Unavailable float64
	// Abandoned counts the requests that the client gave up before an answer. ClientErrors counts those that were
	// answered with a status such as 404. Errors includes neither.
	Abandoned, ClientErrors float64
	// Redirects counts the requests that were sent elsewhere, as by a 302. They count as served.
	Redirects float64
	Latency   Histogram
}

// Availability is the share of requests that a backend answered.
func (c Counts) Availability() float64 { return 1 - unansweredOf(c).rate() }

// answered counts the requests that got any answer. served counts those whose answer was not a client error.
func (c Counts) answered() float64 { return max(0, c.Requests-c.Abandoned) }
func (c Counts) served() float64   { return max(0, c.answered()-c.ClientErrors) }

// Histogram counts requests by how long they took. The zero value is empty.
type Histogram struct {
	// Bounds are finite, positive and ascending, in seconds.
	Bounds []float64
	// Within counts, for each bound, the requests that took no longer.
	Within []float64
	// Total counts all requests, those beyond the last bound included.
	Total float64
}

// Add returns the sum of both. If their histograms have different bounds, it keeps the bounds that they share.
func (c Counts) Add(other Counts) Counts { return c.plus(other, 1) }

// Since returns what cumulative counts have gained over earlier ones. It reports false if one has fallen, as after a reset.
func (c Counts) Since(earlier Counts) (Counts, bool) {
	if len(earlier.Latency.Bounds) != len(earlier.Latency.Within) || !ascending(earlier.Latency.Bounds) {
		return Counts{}, false
	}
	gain := c.plus(earlier, -1)
	return gain, slices.Min(append([]float64{gain.Requests - gain.Errors, gain.Errors, gain.Unavailable, gain.Abandoned, gain.ClientErrors, gain.Redirects, gain.Latency.Total}, gain.Latency.Within...)) >= 0
}

func (c Counts) plus(other Counts, weight float64) Counts {
	return Counts{
		Requests:     c.Requests + weight*other.Requests,
		Errors:       c.Errors + weight*other.Errors,
		Unavailable:  c.Unavailable + weight*other.Unavailable,
		Abandoned:    c.Abandoned + weight*other.Abandoned,
		ClientErrors: c.ClientErrors + weight*other.ClientErrors,
		Redirects:    c.Redirects + weight*other.Redirects,
		Latency:      c.Latency.plus(other.Latency, weight),
	}
}

func (h Histogram) plus(other Histogram, weight float64) Histogram {
	if other.Total == 0 {
		return h
	}
	if h.Total == 0 {
		h = Histogram{Bounds: other.Bounds, Within: make([]float64, len(other.Bounds))}
	}
	bounds := sharedBounds(h.Bounds, other.Bounds)
	h, other = h.at(bounds), other.at(bounds)
	sum := Histogram{Bounds: bounds, Within: make([]float64, len(bounds)), Total: h.Total + weight*other.Total}
	for i := range bounds {
		sum.Within[i] = h.Within[i] + weight*other.Within[i]
	}
	return sum
}

func sharedBounds(a, b []float64) []float64 {
	if slices.Equal(a, b) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), func(bound float64) bool {
		_, found := slices.BinarySearch(b, bound)
		return !found
	})
}

// at keeps only the given bounds, which must be among the histogram's own.
func (h Histogram) at(bounds []float64) Histogram {
	if len(bounds) == len(h.Bounds) {
		return h
	}
	within := make([]float64, len(bounds))
	for i, bound := range bounds {
		j, _ := slices.BinarySearch(h.Bounds, bound)
		within[i] = h.Within[j]
	}
	return Histogram{Bounds: bounds, Within: within, Total: h.Total}
}

func (h Histogram) empty() bool { return h.Total <= 0 || len(h.Bounds) == 0 }

// over counts the requests that took longer than limit. If limit is not a bound, the next higher bound is used.
func (h Histogram) over(limit float64) tally {
	if h.empty() {
		return tally{}
	}
	i, _ := slices.BinarySearch(h.Bounds, limit)
	return tally{max(0, h.Total-h.Within[min(i, len(h.Bounds)-1)]), h.Total}
}

// bucket returns the number of requests below the bucket that ends at bound i, and the number inside it.
func (h Histogram) bucket(i int) (below, inside float64) {
	if i > 0 {
		below = h.Within[i-1]
	}
	return below, h.Within[i] - below
}

// Quantile interpolates within a bucket, as PromQL's histogram_quantile does. It is NaN for an
// empty histogram, and +Inf beyond the last bound.
func (h Histogram) Quantile(q float64) float64 {
	if h.empty() {
		return math.NaN()
	}
	rank := max(q*h.Total, 1e-9)
	lower := 0.0
	for i, bound := range h.Bounds {
		if h.Within[i] >= rank {
			below, inside := h.bucket(i)
			return lower + (bound-lower)*(rank-below)/inside
		}
		lower = bound
	}
	return math.Inf(1)
}

// atMost and atLeast return the highest and lowest true count that chance could have turned into this one. The square
// root of a Poisson count has a standard deviation of about 0.5, so 1.25 is about 2.5 standard deviations.

func atMost(count float64) float64  { return square(math.Sqrt(count+0.5) + 1.25) }
func atLeast(count float64) float64 { return square(max(0, math.Sqrt(count)-1.25)) }

func square(x float64) float64 { return x * x }

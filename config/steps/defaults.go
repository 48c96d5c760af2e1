package steps

import "math"

const (
	// smallest is the least weight that a step may have.
	smallest = 0.01
	// usualFirst is the first weight where nothing is known of the traffic.
	usualFirst = 5
	// minFirstRate is the fewest requests a second that a first step aims at. A gateway may send none to a backend that is due less.
	minFirstRate = 100.0 / 60
	// busiestFirst is the largest first weight that is followed by a step of usualFirst.
	busiestFirst = 1
)

// firstWeights are round numbers for a first step.
var firstWeights = []float64{smallest, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 10, 15, 25}

// DefaultWeights are the weights of a canary whose policy lists no steps, for a Service with so many requests a second.
// Harm is counted in requests, so the first step is the smallest in which the candidate gets minRequests in its minute.
// A rate of 0 may only mean that the metrics miss the Service, so it gives the usual weights and not the largest.
func DefaultWeights(rate float64, minRequests int32) []float64 {
	if rate <= 0 {
		return []float64{usualFirst, 25, 50}
	}
	wanted := 100 * math.Max(minFirstRate, float64(minRequests)/60) / rate
	for _, first := range firstWeights {
		switch {
		case first < wanted:
		case first <= busiestFirst:
			return []float64{first, usualFirst, 25, 50}
		case first < 15:
			return []float64{first, 25, 50}
		default:
			return []float64{first, 50}
		}
	}
	// Even a quarter of the traffic takes over a minute. It is kept while it takes under five.
	if wanted <= 5*25 {
		return []float64{25, 50}
	}
	return []float64{50}
}

// Limited is the weight that a step has under a limit, both in percent. A limit of 0 is none.
// A limit that would not halve the weight is not worth a change of the routes.
func Limited(weight, limit float64) float64 {
	if limit <= 0 || limit > weight/2 {
		return weight
	}
	return math.Max(smallest, math.Round(limit/smallest)/100)
}

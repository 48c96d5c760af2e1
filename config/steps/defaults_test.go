package steps

import (
	"slices"
	"testing"
)

func TestDefaultWeightsFollowTheTraffic(t *testing.T) {
	for _, c := range []struct {
		rate        float64
		minRequests int32
		want        []float64
	}{
		{0, 100, []float64{5, 25, 50}},
		{0.1, 100, []float64{50}},
		{2, 100, []float64{25, 50}},
		{12, 100, []float64{15, 50}},
		{40, 100, []float64{5, 25, 50}},
		{100, 100, []float64{2, 25, 50}},
		{100, 0, []float64{2, 25, 50}},
		{100, 500, []float64{10, 25, 50}},
		{2000, 100, []float64{0.1, 5, 25, 50}},
		{1e6, 100, []float64{0.01, 5, 25, 50}},
	} {
		if got := DefaultWeights(c.rate, c.minRequests); !slices.Equal(got, c.want) {
			t.Errorf("%g a second, with minRequests %d: got %v, want %v", c.rate, c.minRequests, got, c.want)
		}
	}
}

func TestALimitMustHalveAWeight(t *testing.T) {
	for _, c := range [][3]float64{{25, 0, 25}, {25, 13, 25}, {25, 0.467, 0.47}, {25, 0.0001, 0.01}, {0.01, 0.0001, 0.01}} {
		if got := Limited(c[0], c[1]); got != c[2] {
			t.Errorf("a weight of %g under a limit of %g is %g, want %g", c[0], c[1], got, c[2])
		}
	}
}

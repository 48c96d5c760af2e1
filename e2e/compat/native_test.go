//go:build soak

package compat

import (
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
)

func TestASlowCandidateIsCaughtThroughNativeHistograms(t *testing.T) {
	t.Setenv("PERCH_LAB_PROMETHEUS", "3")
	s := newStage(t)
	source := rig.Source("default", s.PrometheusURL)
	source.Spec.Preset = "client-golang"
	s.must(s.Client.Create(t.Context(), source))
	_, err := rig.Start(t.Context(), s.Cluster, s.Binary)
	s.must(err)
	s.guard("shop")

	s.release("shop", "demo:v2", 1, config.PhasePromoted)
	slow := s.release("shop", "demo:v3-slow100ms", 2, config.PhaseRolledBack).Status
	if slow.Verdict.Reason != "Slower" {
		t.Errorf("it was rolled back for %s", slow.Verdict.Reason)
	}
	// The app's median is 8 ms, and Perch reads bounds that are a factor of √2 apart.
	for text, want := range map[string]float64{slow.Measurements.Stable.P50: 0.008, slow.Measurements.Candidate.P50: 0.108} {
		if got, _ := strconv.ParseFloat(text, 64); got < want/1.5 || got > want*1.5 {
			t.Errorf("a median of %g s was measured as %q", want, text)
		}
	}

	native := s.query(`http_request_duration_seconds{namespace="shop"}`)
	if len(native) == 0 || native[0].Histogram == nil {
		t.Errorf("no native histogram among %v", native)
	}
	if classic := s.query(`count_over_time(http_request_duration_seconds_bucket[1h])`); len(classic) > 0 {
		t.Errorf("Prometheus has classic buckets: %v", classic)
	}
}

func (s *stage) query(query string) model.Vector {
	s.Helper()
	connection, err := api.NewClient(api.Config{Address: s.PrometheusURL})
	s.must(err)
	value, _, _, err := promv1.NewAPI(connection).Query(s.Context(), query, time.Now())
	s.must(err)
	return value.(model.Vector)
}

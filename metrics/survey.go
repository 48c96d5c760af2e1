package metrics

import (
	"context"
	"time"

	"github.com/perch-delivery/perch/config"
)

// PresetNames are the presets, best first. A gateway's come before those by pod, since it also sees requests that reach no pod.
var PresetNames = []string{"traefik", "envoy-gateway", "istio", "linkerd", "opentelemetry", "client-golang"}

// Presets lists the presets that now have series of some workload in Prometheus, best first.
func (c *Client) Presets(ctx context.Context, at time.Time) (found []string, err error) {
	for _, preset := range PresetNames {
		has, err := c.Probe(ctx, config.MetricSourceSpec{Preset: preset}, at)
		if err != nil {
			return nil, err
		}
		if has {
			found = append(found, preset)
		}
	}
	return found, nil
}

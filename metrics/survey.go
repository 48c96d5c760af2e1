package metrics

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/perch-delivery/perch/analysis"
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

// surveyed is how much of the past a survey reads from Prometheus.
const surveyed = 5 * time.Minute

// Sight is what one preset, or one source's selectors, find of a version.
type Sight struct {
	config.Sighting
	// ErrorsVisible, StatusLabel and GRPC are as in config.Survey.
	ErrorsVisible bool
	StatusLabel   string
	GRPC          bool
	Latency       analysis.Histogram
}

// Look finds a version's recent requests in Prometheus.
func (c *Client) Look(ctx context.Context, source config.MetricSourceSpec, v Version, now time.Time) (Sight, error) {
	reader, err := NewReader(c, source, v, Version{}, now.Add(-surveyed))
	if err != nil {
		return Sight{}, err
	}
	scrapes, err := reader.Read(ctx, now)
	if err != nil || len(scrapes) == 0 {
		return sightOf(source, reader.families, nil, analysis.Counts{}), err
	}
	streams, err := reader.fetch(ctx, func(ctx context.Context, f *family) (model.Matrix, error) {
		return c.samples(ctx, span{f, modelTime(now.Add(-surveyed)), modelTime(now)})
	})
	// The traffic may have begun at any moment of its first scrape, so that one says nothing of the rate.
	first := slices.IndexFunc(scrapes, func(s analysis.Scrape) bool { return s.Stable.Requests > 0 })
	var counts analysis.Counts
	for _, s := range scrapes[first+1:] {
		counts = counts.Add(s.Stable)
	}
	sight := sightOf(source, reader.families, streams, counts)
	if counts.Requests > 0 {
		sight.PerSecond = counts.Requests / scrapes[len(scrapes)-1].End.Sub(scrapes[first].End).Seconds()
	}
	return sight, err
}

// Look finds all that a version has served since the targets started.
func (p *Pages) Look(ctx context.Context, find Finder, source config.MetricSourceSpec, v Version, now time.Time) (Sight, error) {
	reader, err := NewTargetReader(p, find, source, v, Version{}, Totals{}, now)
	if err != nil {
		return Sight{}, err
	}
	found, err := find(ctx, now)
	if err != nil {
		return Sight{}, err
	}
	targets := slices.DeleteFunc(slices.Clone(found.Targets), func(t Target) bool { return !reader.mayBeOn(t) })
	reads, err := reader.readAll(ctx, targets[:min(len(targets), maxTargets)])
	var streams []*stream
	var totals analysis.Scrape
	for _, read := range reads {
		streams = append(streams, read.streams...)
	}
	for _, s := range streams {
		s.addTo(&totals, s.points[0].values)
	}
	return sightOf(source, reader.families, streams, totals.Stable), err
}

func sightOf(source config.MetricSourceSpec, all families, streams []*stream, counts analysis.Counts) Sight {
	sight := Sight{
		Sighting: config.Sighting{Preset: source.Preset, Requests: int64(counts.Requests), ByPod: !all.ByService(), Unrouted: all.CountsUnrouted()},
		Latency:  counts.Latency,
	}
	// The busiest series stands for all, since one with the right labels and no requests proves nothing.
	if streams = slices.DeleteFunc(streams, func(s *stream) bool { return !s.counts }); len(streams) > 0 {
		busiest := slices.MaxFunc(streams, func(a, b *stream) int {
			return cmp.Compare(a.points[len(a.points)-1].total(), b.points[len(b.points)-1].total())
		})
		sight.ErrorsVisible, sight.StatusLabel = counts.Errors > 0 || all[busiest.key.family].wouldShowFailure(busiest.labels), statusLabelOf(busiest.labels)
		sight.GRPC = strings.HasPrefix(string(busiest.labels["protocol"]), "grpc")
	}
	return sight
}

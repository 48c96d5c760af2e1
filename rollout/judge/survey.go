package judge

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/metrics"
	"github.com/perch-delivery/perch/metrics/source"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// surveyEvery spaces out a rehearsal's surveys, each of which takes dozens of queries.
const surveyEvery = 3 * time.Second

// surveyor tells a rehearsal what each preset finds of the running version. It works only while the candidate has no traffic.
type surveyor struct {
	*worker
	survey *config.Survey
	due    time.Time
}

// add gives a result the latest survey, or makes it say why there is none. It reports whether to evaluate again at once.
func (s *surveyor) add(ctx context.Context, r evidence.Request, result *evidence.Result) (again bool) {
	if result == nil || !r.Survey || result.Verdict != evidence.Prepared {
		return false
	}
	if !s.clock.Now().Before(s.due) || result.Interval > surveyEvery {
		survey, err := s.take(ctx, r)
		if err != nil {
			result.Verdict = evidence.Unavailable
			result.Reason, result.Message = explain(r.Analysis.Source, err)
			return false
		}
		again = r.Method == "" && !s.Direct && s.survey != nil && s.survey.Own.Requests == 0 && survey.Own.Requests > 0
		s.survey, s.due = survey, s.clock.Now().Add(surveyEvery)
	}
	if again {
		// Until its first series, Prometheus could not say which targets to read. A release from now on would read them, so the rehearsal starts over.
		s.run, s.reader, s.progress, s.last = nil, nil, progress{}, evidence.Result{}
	} else {
		result.Survey = s.survey
	}
	return again
}

func (s *surveyor) take(ctx context.Context, r evidence.Request) (*config.Survey, error) {
	if s.noSource {
		return &config.Survey{}, nil
	}
	c, err := s.connections.get(ctx, r.Analysis.Source, false)
	if err != nil {
		return nil, err
	}
	own, err := s.look(ctx, c, c.Spec, r)
	if err != nil {
		return nil, err
	}
	survey := &config.Survey{Own: own.Sighting, ErrorsVisible: own.ErrorsVisible, StatusLabel: own.StatusLabel, GRPC: own.GRPC, Latency: bucketsOf(own.Latency)}
	if survey.SeriesExist = own.Requests > 0; !survey.SeriesExist && c.Client != nil {
		if survey.SeriesExist, err = c.Probe(ctx, c.Spec, s.clock.Now()); err != nil {
			return nil, err
		}
	}
	for _, preset := range metrics.PresetNames {
		other := c.Spec
		other.Preset, other.Selectors = preset, nil
		if preset == c.Spec.Preset || mayBeAnothers(ctx, c, other, r) {
			continue
		}
		// The other presets are only hints, so one that fails is left out.
		if sight, err := s.look(ctx, c, other, r); err == nil && sight.Requests > 0 {
			survey.Others = append(survey.Others, sight.Sighting)
		}
	}
	return survey, nil
}

// mayBeAnothers reports whether a preset could take another tenant's series for this Service's.
func mayBeAnothers(ctx context.Context, c *connection, spec config.MetricSourceSpec, r evidence.Request) bool {
	problem, err := source.Use{Source: spec, Service: types.NamespacedName{Namespace: r.Namespace, Name: serviceOf(r)}}.Namesake(ctx, c.cluster)
	return problem != nil || err != nil
}

func (s *surveyor) look(ctx context.Context, c *connection, spec config.MetricSourceSpec, r evidence.Request) (metrics.Sight, error) {
	stable := namesOf(r, r.Stable, baseline(r))
	if len(spec.Targets) > 0 && s.Direct {
		return c.Pages.Look(ctx, c.Listed(r.Namespace), spec, stable, s.clock.Now())
	}
	return c.Look(ctx, spec, stable, s.clock.Now())
}

func bucketsOf(h analysis.Histogram) *config.Buckets {
	if h.Total == 0 {
		return nil
	}
	buckets := &config.Buckets{Bounds: append([]float64{}, h.Bounds...), Within: make([]float64, len(h.Bounds))}
	for i, within := range h.Within {
		buckets.Within[i] = within / h.Total
	}
	return buckets
}

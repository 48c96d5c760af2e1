package rehearsal

import (
	"maps"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

var began = time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)

func after(seconds float64) *metav1.MicroTime {
	return &metav1.MicroTime{Time: began.Add(time.Duration(seconds * float64(time.Second)))}
}

// healthy is a rehearsal at 100 requests a second, in which all went well.
func healthy() *config.RolloutRun {
	return &config.RolloutRun{
		Spec: config.RolloutRunSpec{
			DefaultSteps: true, Stable: config.Revision{Images: []string{"shop:v1"}},
			Policy: config.RolloutPolicySpec{Service: "shop", Workload: &config.Workload{Name: "shop"}}.WithDefaults(),
		},
		Status: config.RolloutRunStatus{
			Verdict: &config.Verdict{Reason: "Passed", At: *after(60)}, Steps: []config.StepStatus{{StartedAt: after(0)}},
			Measurements: &config.Measurements{Candidate: config.VersionMeasurements{Requests: 110}, Stable: config.VersionMeasurements{Requests: 5500}},
			Rehearsal: &config.RehearsalStatus{
				PerSecond: 100, IntervalSeconds: 1, Weight: 2, ConfirmedAt: after(0.3), FirstRequestAt: after(2),
				Settled: &config.RequestCount{At: *after(6), Candidate: 10, Stable: 600},
				Survey: &config.Survey{
					Own: config.Sighting{Preset: "traefik", Requests: 9000, PerSecond: 100}, SeriesExist: true, ErrorsVisible: true,
					Latency: &config.Buckets{Bounds: []float64{0.025, 0.05, 0.1}, Within: []float64{0.1, 0.7, 1}},
				},
			},
		},
	}
}

type status = config.RolloutRunStatus

func copyGets(requests int64) func(*status) {
	return func(s *status) {
		if s.Measurements.Candidate.Requests, s.Rehearsal.Settled = requests, nil; requests == 0 {
			s.Rehearsal.FirstRequestAt = nil
		}
	}
}

func byPod(s *status) {
	s.Rehearsal.Survey.Own = config.Sighting{Preset: "client-golang", Requests: 9000, PerSecond: 100, ByPod: true, Unrouted: true}
}

func alsoSeenBy(preset string, perSecond float64) func(*status) {
	return func(s *status) {
		s.Rehearsal.Survey.Others = append(s.Rehearsal.Survey.Others, config.Sighting{Preset: preset, Requests: 1, PerSecond: perSecond, Unrouted: preset != "traefik"})
	}
}

func blind(preset string, seriesExist bool) func(*status) {
	return func(s *status) {
		s.Verdict.Reason, s.Steps, s.Measurements = "NoRequests", []config.StepStatus{{}}, nil
		s.Rehearsal = &config.RehearsalStatus{Survey: &config.Survey{Own: config.Sighting{Preset: preset, Unrouted: preset != "traefik"}, SeriesExist: seriesExist}}
	}
}

func buckets(within []float64, bounds ...float64) func(*status) {
	return func(s *status) { s.Rehearsal.Survey.Latency = &config.Buckets{Bounds: bounds, Within: within} }
}

func endsWith(reason, check string) func(*status) {
	return func(s *status) { s.Verdict.Reason, s.Verdict.Check, s.Verdict.Message = reason, check, "the cause" }
}

func TestEachFaultHasOneFindingWithAFix(t *testing.T) {
	type changes = []func(*status)
	for name, c := range map[string]struct {
		changes changes
		// want is "CHECK RESULT REASON", or empty if all is well.
		want, says string
	}{
		"healthy":                     {nil, "", ""},
		"a share within chance":       {changes{copyGets(85)}, "", ""},
		"probes are not a bypass":     {changes{alsoSeenBy("client-golang", 110)}, "", ""},
		"slow scrapes are not a lag":  {changes{func(s *status) { s.Rehearsal.IntervalSeconds, s.Rehearsal.FirstRequestAt = 30, after(55) }}, "", ""},
		"fast requests, fine buckets": {changes{buckets([]float64{1, 1}, 0.005, 0.01)}, "", ""},
		"no share":                    {changes{copyGets(0), endsWith("NoTraffic", "compare.traffic")}, "gateway failed WeightsIgnored", "0 of 5500"},
		"an equal share":              {changes{copyGets(5500)}, "gateway failed WeightsIgnored", "(50%)"},
		"no share, though all routed": {changes{byPod, alsoSeenBy("traefik", 98), copyGets(0)}, "gateway failed WeightsIgnored", ""},
		"too few to tell":             {changes{copyGets(0), func(s *status) { s.Measurements.Stable.Requests = 100 }}, "gateway failed TooFewRequests", ""},
		"one slow scrape":             {changes{copyGets(14), func(s *status) { s.Rehearsal.IntervalSeconds = 60 }}, "gateway failed TooFewRequests", "--limit"},
		"a late gateway":              {changes{func(s *status) { s.Rehearsal.FirstRequestAt = after(12) }}, "gateway failed SlowGateway", "settle to 24s"},
		"a refusal":                   {changes{endsWith("RouteRefused", "")}, "gateway failed RouteRefused", "the cause"},
		"all bypass":                  {changes{blind("traefik", true), alsoSeenBy("client-golang", 50)}, "routing failed RouteBypassed", "50 a second"},
		"all bypass, by pod":          {changes{byPod, copyGets(0)}, "routing failed RouteBypassed", "or else the gateway ignores weights"},
		"nearly all bypass, by pod":   {changes{byPod, alsoSeenBy("traefik", 1), copyGets(0)}, "routing failed RouteBypassed", "only 1%"},
		"most bypass":                 {changes{alsoSeenBy("client-golang", 400)}, "routing warning RoutePartlyBypassed", "75%"},
		"most bypass, by pod":         {changes{byPod, copyGets(28)}, "routing warning RoutePartlyBypassed", "75%"},
		"a wrong preset":              {changes{blind("istio", false), alsoSeenBy("traefik", 50)}, "versions failed WrongPreset", `"preset":"traefik"`},
		"a preset for others":         {changes{blind("istio", true), alsoSeenBy("traefik", 50)}, "versions failed WrongPreset", "a second MetricSource"},
		"a gateway not scraped":       {changes{blind("traefik", false), alsoSeenBy("client-golang", 50)}, "versions failed WrongPreset", "scrape the gateway"},
		"no requests":                 {changes{blind("traefik", true)}, "versions failed NoRequests", "send it requests"},
		"no Prometheus":               {changes{endsWith("MetricsUnavailable", "PrometheusUnavailable")}, "versions failed PrometheusUnavailable", ""},
		"no status":                   {changes{func(s *status) { s.Rehearsal.Survey.ErrorsVisible = false }}, "errors failed ErrorsNotVisible", ""},
		"gRPC through Traefik":        {changes{func(s *status) { s.Rehearsal.Survey.GRPC = true }}, "errors warning GRPCPartlyVisible", ""},
		"no histogram":                {changes{func(s *status) { s.Rehearsal.Survey.Latency = nil }}, "latency failed NoLatency", ""},
		"all in the first bucket":     {changes{buckets([]float64{0.99, 1, 1, 1}, 0.1, 0.3, 1.2, 5)}, "latency failed CoarseBuckets", "slow them to 100ms"},
		"in a wide bucket":            {changes{buckets([]float64{0, 0.1, 1, 1}, 0.1, 0.3, 1.2, 5)}, "latency failed CoarseBuckets", "4 times as slow"},
		"beyond the last bucket":      {changes{buckets([]float64{0, 0.1}, 0.1, 0.2)}, "latency failed CoarseBuckets", "over 200ms"},
		"a copy that fails":           {changes{endsWith("MoreErrors", "compare.errors")}, "copy failed MoreErrors", "the cause"},
		"a deploy":                    {changes{endsWith("Interrupted", "")}, "copy failed Interrupted", "the cause"},
	} {
		t.Run(name, func(t *testing.T) {
			run := healthy()
			for _, change := range c.changes {
				change(&run.Status)
			}
			report, got := Explain(run, run.Spec.Policy), map[string]bool{}
			for _, f := range report.Findings {
				if f.Result == OK || f.Result == Skipped {
					continue
				}
				if got[f.Check+" "+string(f.Result)+" "+f.Reason] = true; f.Fix == "" || !strings.Contains(f.Message+f.Fix, c.says) {
					t.Errorf("want a fix, and %q in: %+v", c.says, f)
				}
			}
			if want := (map[string]bool{c.want: true}); c.want == "" && len(got) > 0 || c.want != "" && !maps.Equal(got, want) || report.Passed == strings.Contains(c.want, "failed") {
				t.Errorf("want %q, got %+v", c.want, report)
			}
		})
	}
}

func TestARehearsalThatIsCutShortNeverBlamesTheGateway(t *testing.T) {
	run := healthy()
	run.Status.Measurements, run.Status.Rehearsal.FirstRequestAt, run.Status.Rehearsal.Settled = nil, nil, nil
	endsWith("Interrupted", "")(&run.Status)
	for _, f := range Explain(run, run.Spec.Policy).Findings {
		if (f.Result == Failed) != (f.Check == "copy") {
			t.Errorf("got %+v", f)
		}
	}
}

func TestTheCostFollowsWhatWasMeasured(t *testing.T) {
	cost := func(change func(*config.RolloutRun)) float64 {
		run := healthy()
		change(run)
		return *Explain(run, run.Spec.Policy).EstimatedCost
	}
	usual := cost(func(*config.RolloutRun) {})
	slowScrapes := cost(func(run *config.RolloutRun) { run.Status.Rehearsal.IntervalSeconds = 60 })
	largeStep := cost(func(run *config.RolloutRun) {
		run.Spec.DefaultSteps, run.Spec.Policy.Canary = false, &config.Canary{Steps: []config.Step{{Weight: new(50.0)}}}
	})
	// The lab measures 6 to 10 failed requests under the first of these conditions.
	if usual < 4 || usual > 15 || slowScrapes < 1.5*usual || largeStep < 3*usual {
		t.Errorf("the cost is %g, with slow scrapes %g, and with a first step of 50%% %g", usual, slowScrapes, largeStep)
	}
}

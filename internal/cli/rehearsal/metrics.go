package rehearsal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/rollout/judge"
)

func (s seen) source() string { return "MetricSource " + s.Spec.Policy.Analysis.Source }

// selection names what the source reads.
func (s seen) selection() string {
	if preset := s.survey.Own.Preset; preset != "" {
		return "the preset " + preset
	}
	return "its own selectors"
}

func (s seen) hasRequests() bool { return s.survey.Own.Requests > 0 }

func (s seen) usePreset(preset string) string {
	removeSelectors := ""
	if s.survey.Own.Preset == "" {
		removeSelectors = `,"selectors":null`
	}
	return fmt.Sprintf(`kubectl patch metricsource %s --type=merge -p '{"spec":{"preset":%q%s}}', or the same in the manifest or the chart's values that it comes from`,
		s.Spec.Policy.Analysis.Source, preset, removeSelectors)
}

func (s seen) versions() Finding {
	own := s.survey.Own
	switch v := s.verdict; {
	case v.Reason == "MetricsUnavailable":
		return failed(v.Check, "%s", v.Message).fix("make %s work from the controller's pod: `perch doctor` shows its state", s.source())
	case s.Survey == nil:
		return skipped("the rehearsal ended before the metrics were read")
	case !s.hasRequests() || v.Reason == "NoRequests":
		return s.withoutRequests()
	case s.Spec.Method != "" && !own.ByPod:
		f := warning("VersionsNotToldApart", "%s counts by Service, and by pod count both versions are behind one, so a bad pod shows only as a share of all", s.source())
		if i := slices.IndexFunc(s.survey.Others, func(o config.Sighting) bool { return o.ByPod }); i >= 0 {
			return f.fix("give this policy a MetricSource with the preset %s, which has series of its pods", s.survey.Others[i].Preset)
		}
		return f.fix("give the Service a Gateway API route, or use metrics by pod")
	case s.counts.Candidate.Requests > 0:
		return ok("%s tells them apart with %s: %d requests for the copy, and %d for stable. They are counted in %s",
			s.source(), s.selection(), s.counts.Candidate.Requests, s.counts.Stable.Requests, s.counts.Source)
	}
	return skipped(fmt.Sprintf("%s finds stable's requests with %s, and the copy had none to tell from them", s.source(), s.selection()))
}

func (s seen) withoutRequests() Finding {
	switch others := s.survey.Others; {
	case s.allBypass():
		return skipped("no request passes the gateway, whose metrics " + s.source() + " reads")
	case len(others) > 0 && s.Spec.Method != "":
		return warning("WrongPreset", "%s finds no request with %s, so a release is judged by its pods alone. The preset %s finds some%s",
			s.source(), s.selection(), others[0].Preset, rateOf(others[0])).fix("give this policy a MetricSource with that preset")
	case len(others) > 0:
		f := failed("WrongPreset", "wrong preset: %s finds no request to Service %s with %s, but the preset %s does%s",
			s.source(), s.Spec.Policy.Service, s.selection(), others[0].Preset, rateOf(others[0]))
		if s.survey.SeriesExist {
			return f.fix("other workloads have the series that it reads, so create a second MetricSource with the preset %s, and name it in this policy's spec.analysis.source", others[0].Preset)
		}
		if others[0].Unrouted && !s.survey.Own.Unrouted {
			return f.fix("have Prometheus scrape the gateway, and check that requests come through it and do not bypass the route. Or count by pod: %s", s.usePreset(others[0].Preset))
		}
		return f.fix("%s", s.usePreset(others[0].Preset))
	case s.Spec.Method != "":
		return skipped("no request is counted, so a release is judged by its pods: restarts, readiness, CPU and memory")
	}
	f := failed("NoRequests", "no preset finds a request to Service %s in %s, so the copy was given no traffic", s.Spec.Policy.Service, s.source())
	if s.survey.SeriesExist {
		return f.fix("send it requests through the gateway while you rehearse. If it has requests, they bypass the route")
	}
	return f.fix("%s matches no series at all: have Prometheus scrape your gateway or your pods, and send the Service some requests", s.selection())
}

func (s seen) errors() Finding {
	switch survey := s.survey; {
	case !s.hasRequests():
		return skipped("there are no requests to look at")
	case !survey.ErrorsVisible && survey.StatusLabel != "":
		return failed("ErrorsNotVisible", "a failed request would count as a success: the series have their status in the label %s, in a form that %s would not take for an error", survey.StatusLabel, s.selection()).
			fix("give %s selectors whose errors match that label, such as errors: [{%s: \"5..\"}]", s.source(), survey.StatusLabel)
	case !survey.ErrorsVisible:
		return failed("ErrorsNotVisible", "a failed request would count as a success: the series have no label that %s would take for a status", s.selection()).
			fix("label the requests with their status, and match it in the errors of the source's selectors; or read the gateway's metrics")
	case survey.GRPC && survey.Own.Preset == "traefik":
		return warning("GRPCPartlyVisible", "Traefik records a gRPC error only if no response came before it, so a failure in mid-stream goes unseen").
			fix("for a streaming service, use metrics by pod")
	}
	return ok("the series have each request's status, so a failure would be counted")
}

const (
	// widestBucket is the largest ratio between the bounds around the median. Prometheus's default buckets have up to 2.5.
	widestBucket = 2.6
	// negligible is a latency, in seconds, below which no slowdown matters.
	negligible = 0.025
)

func (s seen) latency() Finding {
	h := s.survey.Latency
	switch {
	case !s.hasRequests():
		return skipped("there are no requests to look at")
	case judge.Policy(s.Spec.Policy.Analysis).LatencyTolerance == 0:
		return skipped("the policy does not compare latency")
	case h == nil || len(h.Bounds) == 0:
		return failed("NoLatency", "%s finds no histogram of latency, so a slower version would go unseen", s.source()).
			fix("export one, and name it as latency in the source's selectors; or set analysis.compare.latency.disabled")
	}
	at := slices.IndexFunc(h.Within, func(share float64) bool { return share >= 0.5 })
	var blind string
	switch {
	case at < 0:
		blind = fmt.Sprintf("most requests take over %s, which is the last bound, so no slowdown of those could be seen", bound(h.Bounds[len(h.Bounds)-1]))
	case h.Bounds[at] <= negligible:
		return ok("%d buckets, with the median within %s", len(h.Bounds), bound(h.Bounds[at]))
	case at == 0:
		blind = fmt.Sprintf("%s%% of requests are in the first, so a version could slow them to %s unseen", figure(100*h.Within[0]), bound(h.Bounds[0]))
	case h.Bounds[at] > widestBucket*h.Bounds[at-1]:
		blind = fmt.Sprintf("the median lies between %s and %s, so a version could be up to %s times as slow unseen",
			bound(h.Bounds[at-1]), bound(h.Bounds[at]), figure(h.Bounds[at]/h.Bounds[at-1]))
	default:
		return ok("%d buckets, with the median between %s and %s", len(h.Bounds), bound(h.Bounds[at-1]), bound(h.Bounds[at]))
	}
	return failed("CoarseBuckets", "the histogram's %d buckets are too coarse%s: %s", len(h.Bounds), listed(h.Bounds), blind).fix("%s", s.finerBuckets())
}

func (s seen) finerBuckets() string {
	const finer = "0.005,0.01,0.02,0.035,0.05,0.075,0.1,0.15,0.2,0.3,0.5,0.75,1,2,5,10,30"
	if s.survey.Own.Preset == "traefik" {
		return "start Traefik with --metrics.prometheus.buckets=" + finer
	}
	return "give the histogram bounds that at most double around your usual latency, such as " + finer + " seconds, or make it a native histogram"
}

func bound(seconds float64) string {
	return describe.Latency(strconv.FormatFloat(seconds, 'f', -1, 64))
}

// listed names the bounds, if they are few.
func listed(bounds []float64) string {
	if len(bounds) > 8 {
		return ""
	}
	names := make([]string, len(bounds))
	for i, b := range bounds {
		names[i] = bound(b)
	}
	return " (" + strings.Join(names, ", ") + ")"
}

package rehearsal

import (
	"math"
	"slices"
	"time"

	"github.com/perch-delivery/perch/config"
)

// fewestDue is how many requests must have been due to the copy before getting none is more than chance, at one in 150.
const fewestDue = 5

// split is how the requests were shared out.
type split struct {
	copy, all float64
	// weight is the copy's intended share, from 0 to 1.
	weight float64
}

// split counts from when the weight was in force, unless little has come since.
func (s seen) split() split {
	if settled := s.settledSplit(); settled.due() >= fewestDue {
		return settled
	}
	return s.splitSince(config.RequestCount{})
}

func (s seen) settledSplit() split {
	if s.Settled == nil {
		return split{}
	}
	return s.splitSince(*s.Settled)
}

func (s seen) splitSince(from config.RequestCount) split {
	copied := s.counts.Candidate.Requests - from.Candidate
	return split{float64(copied), float64(copied + s.counts.Stable.Requests - from.Stable), s.Weight / 100}
}

// shareIsMixed reports whether the only counts are long ones, which span the time before the weight or a lower limit on it.
func (s seen) shareIsMixed() bool {
	return seconds(s.IntervalSeconds) > exactCounts && s.counts.Candidate.Requests > 0 && s.settledSplit().due() < fewestDue
}

func (s split) due() float64 { return s.weight * s.all }

// fits reports whether the copy's share is near the weight, or within chance of it.
func (s split) fits() bool {
	off := math.Abs(s.copy - s.due())
	return s.copy > 0 && (off <= 0.3*s.due() || off <= 3.5*math.Sqrt(s.due()*(1-s.weight)))
}

// routedShare is the part of the Service's requests that come through its routes, by what the gateway and the pods each count.
func (s seen) routedShare() (share float64, known bool) {
	all := append([]config.Sighting{s.survey.Own}, s.survey.Others...)
	routed := slices.IndexFunc(all, func(o config.Sighting) bool { return !o.Unrouted && o.PerSecond > 0 })
	total := slices.IndexFunc(all, func(o config.Sighting) bool { return o.Unrouted && o.PerSecond > 0 })
	if routed < 0 || total < 0 {
		return 0, false
	}
	return min(1, all[routed].PerSecond/all[total].PerSecond), true
}

// bypassExplains reports whether requests that bypass the routes may be why the copy got less than its weight.
func (s seen) bypassExplains() bool {
	got := s.split()
	if !s.survey.Own.Unrouted || got.fits() || got.copy > got.due() || got.due() < fewestDue || s.shareIsMixed() {
		return false
	}
	share, known := s.routedShare()
	got.weight *= share
	return !known || got.fits() || got.due() < fewestDue
}

// measuredShare reports whether the copy had its weight until its share was known, or its requests were missed.
func (s seen) measuredShare() bool {
	return s.ConfirmedAt != nil && (s.verdict.Reason == "Passed" || s.verdict.Check == "compare.traffic")
}

func (s seen) gateway() Finding {
	switch v := s.verdict; {
	case s.Spec.Method != "":
		return skipped("no route gives this workload a share, so a release goes by pod count")
	case s.Spec.Policy.BlueGreen != nil:
		return skipped("blue/green needs no weights, and a rehearsal does not switch all traffic")
	case v.Reason == "RouteRefused":
		return failed(v.Reason, "%s", v.Message).fix("correct what the gateway objects to, or use spec.blueGreen, which edits no route")
	case v.Reason == "TrafficNotShifted":
		return failed("NoRouteStatus", "the weight was still not confirmed %s", v.Message).
			fix("check that the gateway's controller is running, serves this route, and may write its status")
	case !s.measuredShare():
		return skipped("the rehearsal ended before the copy's share was measured")
	}
	return s.weights()
}

func (s seen) weights() Finding {
	got, began := s.split(), s.Status.Steps[0].StartedAt.Time
	confirmed := brief(s.ConfirmedAt.Sub(began))
	switch {
	case got.due() < fewestDue && got.copy == 0:
		return failed("TooFewRequests", "the gateway confirmed a weight of %g%% in %s, but only %.0f requests came, and none reached the copy", s.Weight, confirmed, got.all).
			fix("rehearse when the Service has more traffic, or send it some through the gateway meanwhile")
	case s.shareIsMixed():
		return failed("TooFewRequests", "the gateway confirmed a weight of %g%% in %s, and the copy had requests, but too few counts came to measure its share: they come every %s",
			s.Weight, confirmed, brief(seconds(s.IntervalSeconds))).fix("rehearse with a longer --limit")
	case s.bypassExplains() && got.copy == 0:
		return skipped("the gateway confirmed the weight in " + confirmed + ", but no request is known to have passed it")
	case !got.fits() && !s.bypassExplains():
		return failed("WeightsIgnored", "the gateway ignores weights: it confirmed %g%% for the copy, and sent it %.0f of %.0f requests (%s%%) in %s",
			s.Weight, got.copy, got.all, figure(100*got.copy/got.all), describeSpan(began, s.verdict.At.Time)).
			fix("use a gateway, or a version of yours, that honours the weights of backendRefs. Until then use spec.blueGreen, which needs none")
	case s.lateBy() > s.Spec.Policy.Timing.Settle.Get():
		return failed("SlowGateway", "the gateway confirmed the weight in %s, but sent the copy its first request only after %s. A release allows it %s, so pods could stop while they still get requests",
			confirmed, brief(s.FirstRequestAt.Sub(began)), s.Spec.Policy.Timing.Settle.Get()).
			fix("set spec.timing.settle to %s", (2 * s.FirstRequestAt.Sub(began)).Round(time.Second))
	}
	f := ok("it took a weight of %g%%: confirmed in %s, the first request counted after %s, and %.0f of %.0f requests (%s%%) went to the copy",
		s.Weight, confirmed, brief(s.FirstRequestAt.Sub(began)), got.copy, got.all, figure(100*got.copy/got.all))
	if !got.fits() {
		f.Message += ". The rest of its share bypasses the route"
	}
	return f
}

func describeSpan(from, to time.Time) string { return to.Sub(from).Round(time.Second).String() }

// exactCounts is the longest interval at which the time of the first count says anything of the gateway.
const exactCounts = 5 * time.Second

// lateBy is how long after its confirmation the gateway surely still sent the copy nothing.
func (s seen) lateBy() time.Duration {
	got, interval := s.split(), seconds(s.IntervalSeconds)
	if s.FirstRequestAt == nil || s.ConfirmedAt == nil || interval > exactCounts || s.PerSecond == 0 || got.copy == 0 {
		return 0
	}
	// A request must come, be counted, and be noticed.
	byChance := seconds(fewestDue/(s.PerSecond*got.copy/got.all)) + interval + time.Second
	return s.FirstRequestAt.Sub(s.ConfirmedAt.Time) - byChance
}

// mostRouted is the share of requests that must come through the routes for the rest to go unmentioned. Probes are among that rest.
const mostRouted = 2.0 / 3

func (s seen) routing() Finding {
	const reroute = "send those callers through the gateway, or attach a route to the Service in your mesh. Or use spec.blueGreen, which switches the Service itself"
	service := s.Spec.Policy.Service
	if s.Spec.Method != "" || s.Spec.Policy.BlueGreen != nil {
		return skipped("a release needs no route here")
	}
	if s.allBypass() {
		return failed("RouteBypassed", "traffic bypasses the route: the pods of Service %s get requests%s, and the gateway counts none for it. A canary would get no traffic",
			service, rateOf(s.survey.Others[0])).fix(reroute)
	}
	got := s.split()
	share, known := s.routedShare()
	switch bypassed := s.measuredShare() && s.bypassExplains(); {
	case bypassed && got.copy == 0 && !known:
		return failed("RouteBypassed", "none of the %.0f requests that Service %s got went to the copy: they bypass the route, or else the gateway ignores weights. A canary would get no traffic",
			got.all, service).fix("%s. If they do come through the gateway, use one that honours weights", reroute)
	case bypassed && got.copy == 0:
		return failed("RouteBypassed", "traffic bypasses the route: only %s%% of the requests to Service %s come through it, too few for a canary", figure(100*share), service).fix(reroute)
	case bypassed && !known:
		share, known = got.copy/got.due(), true
	case !known && s.survey.Own.Unrouted && s.measuredShare() && got.fits():
		return ok("the copy's share shows that the requests come through the route")
	}
	switch {
	case !known:
		return skipped("callers that bypass the route would show only in metrics of both the gateway and the pods")
	case share < mostRouted:
		return warning("RoutePartlyBypassed", "about %s%% of the requests to Service %s bypass the route. They stay on stable during a canary, and meet a new version only at its promotion",
			figure(100*(1-share)), service).fix(reroute)
	}
	return ok("the gateway counts about as many requests as the pods do")
}

// allBypass reports whether a gateway's preset works for other Services, while only the pods count this one's requests.
func (s seen) allBypass() bool {
	return s.verdict.Reason == "NoRequests" && !s.survey.Own.Unrouted && s.survey.SeriesExist && len(s.survey.Others) > 0 &&
		!slices.ContainsFunc(s.survey.Others, func(o config.Sighting) bool { return !o.Unrouted })
}

func rateOf(o config.Sighting) string {
	if o.PerSecond == 0 {
		return ""
	}
	return " (" + figure(o.PerSecond) + " a second)"
}

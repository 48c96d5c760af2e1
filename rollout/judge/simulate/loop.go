package simulate

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config/steps"
)

// The closed loop's times, in seconds. The first three are a policy's defaults.
const (
	settle, stepLength, keepPrevious = 5.0, 60.0, 120.0
	// usualLag is how long the controller and the gateway take to act on a verdict.
	usualLag = 0.5
	// pastLength is how much of stable's past is read, and pastInterval the shortest interval at which Prometheus has it.
	pastLength, pastInterval = 300.0, 15.0
	// giveUp ends a release whose steps are not over, as a person would.
	giveUp = 3600.0
	// replicas is the Deployment's size, from which the candidate's follows.
	replicas = 10
)

// Perch is the real analysis under a policy without criteria, with counts at the given interval. As the controller does, it takes
// the default steps, limits and withdraws traffic, and watches the promoted version until the release is ten minutes old.
func Perch(policy analysis.Policy, interval time.Duration) Rule {
	return func(r *Release) Outcome { return newLoop(r, policy, interval).finish(policy) }
}

// finish takes the release from its start to its end.
func (l *loop) finish(policy analysis.Policy) Outcome {
	l.begin(policy)
	for l.now < giveUp && !l.over() {
		l.scrape()
	}
	return l.Outcome
}

// loop is one release under the controller.
type loop struct {
	*Release
	Outcome
	run      *analysis.Run
	dice     random
	interval time.Duration
	lag      float64
	// shares are those of the steps: the default ones, unless they are set before begin.
	// step is the current one's index.
	shares []float64
	step   int
	// now is the end of the last scrape. Scrapes that began before cleanFrom are not counted.
	now, cleanFrom float64
	// inForce is what the gateway does, until it takes up wanted at changesAt.
	inForce, wanted split
	changesAt       float64
	routing         analysis.Routing
	promoted        bool
	// crowd is set if the requests come from clients, and sticky if the analysis knows that those stay on one version.
	crowd  *crowd
	sticky bool
}

func newLoop(r *Release, policy analysis.Policy, interval time.Duration) *loop {
	run, err := analysis.New(policy)
	if err != nil {
		panic(err)
	}
	return &loop{Release: r, run: run, interval: interval, lag: usualLag, dice: random{rand.New(rand.NewPCG(r.seed, uint64(interval)))}}
}

// requests adds those between two times to a scrape, and counts the candidate's failures.
func (l *loop) requests(from, to float64, s *analysis.Scrape) {
	if l.crowd != nil {
		l.Failed += l.crowd.draw(from, to, l.inForce, s)
	} else {
		l.Failed += l.draw(l.dice, from, to, l.inForce, s)
	}
}

func (l *loop) begin(policy analysis.Policy) {
	// Scrapes do not begin with the step.
	l.now = -l.dice.Float64() * l.interval.Seconds()
	length := max(pastInterval, l.interval.Seconds())
	for from := l.now - pastLength; from < l.now-1; from += length {
		s := analysis.Scrape{Start: timeAt(from), End: timeAt(from + length)}
		if l.crowd != nil {
			l.requests(from, from+length, &s)
		} else {
			s.Stable, _ = l.serve(l.dice, l.dice.poisson(l.rps*length*(1+l.depth*math.Sin(2*math.Pi*from/l.period+l.phase))), length, l.base)
		}
		l.run.Remember(s)
	}
	if l.cleanFrom = math.Inf(-1); l.share == 1 {
		l.shares = []float64{1}
	} else if len(l.shares) == 0 {
		l.shares = steps.DefaultWeights(l.run.Rate(), int32(policy.MinRequests))
		for i := range l.shares {
			l.shares[i] /= 100
		}
	}
	l.beginStep(-l.lag, false)
}

func (l *loop) over() bool {
	return l.RolledBack || l.Alerted || (l.promoted && l.now >= slots*slot.Seconds())
}

func pods(share float64) float64 { return math.Ceil(share * replicas) }

func (l *loop) beginStep(at float64, again bool) {
	share, had := l.shares[l.step], 0.0
	if l.step > 0 {
		had = pods(l.shares[l.step-1])
	}
	grows := !again && pods(share) > had
	if grows {
		l.wanted.newest, l.wanted.oldSince, l.wanted.newSince = 1-had/pods(share), l.wanted.newSince, at+l.lag
	}
	if again || share == 1 {
		l.cleanFrom = at // That scrape may have the requests of both versions under one Service.
	}
	limit := l.limit()
	l.run.BeginStep(analysis.Step{Start: timeAt(at), Share: share, Sticky: l.sticky, Last: l.step == len(l.shares)-1, Again: again, NewPods: grows, Promoted: l.promoted})
	l.shift(at, limit)
}

// limit is the share that the analysis allows, or 0 if the step's own is allowed. A blue/green switch cannot be limited.
func (l *loop) limit() float64 {
	weight := 100 * l.shares[l.step]
	if limited := steps.Limited(weight, 100*l.run.ShareLimit(l.interval)); limited < weight && weight < 100 {
		return limited / 100
	}
	return 0
}

func (l *loop) shift(at, limit float64) {
	if l.wanted.share, l.changesAt = l.shares[l.step], at+l.lag; limit > 0 {
		l.wanted.share = limit
	}
	l.routing = analysis.Routing{Routed: timeAt(at + l.lag), Limit: limit}
	l.run.Route(l.routing)
}

func (l *loop) scrape() {
	from, to := l.now, l.now+l.interval.Seconds()
	s := analysis.Scrape{Start: timeAt(from), End: timeAt(to)}
	change := min(max(from, l.changesAt), to)
	l.requests(from, change, &s)
	if change < to {
		l.inForce = l.wanted
	}
	l.requests(change, to, &s)
	l.now = to
	withdrawn := !l.routing.Withdrawn.IsZero()
	if from >= l.cleanFrom && (!withdrawn || l.share < 1 || !s.Start.Before(l.routing.Restored)) {
		l.RolledBack = l.run.Observe(s)
	}
	switch suspected := l.run.Suspects(); {
	case l.RolledBack, suspected && l.promoted:
		l.Alerted = !l.RolledBack
		l.requests(to, to+l.lag, &s)
	case suspected && !withdrawn:
		l.Withdrawn, l.wanted.share, l.changesAt = true, 0, to+l.lag
		l.routing.Withdrawn, l.routing.Restored = s.End, timeAt(to+l.lag+settle)
		l.run.Route(l.routing)
	case suspected:
		if l.verdict() == analysis.Cleared {
			l.widenDraw()
			l.beginStep(to+settle, true)
		}
	case !l.promoted:
		l.followStep()
	}
}

func (l *loop) verdict() analysis.Verdict {
	return l.run.Judge(timeAt(l.now), analysis.Gauges{}, analysis.Gauges{}).Verdict
}

// followStep changes the limit, or ends a step that has had its time and passes.
func (l *loop) followStep() {
	length := stepLength
	if l.share == 1 {
		length = keepPrevious
	}
	switch limit := l.limit(); {
	case limit != l.routing.Limit:
		l.shift(l.now, limit)
	case limit > 0, timeAt(l.now).Sub(l.routing.Routed).Seconds() < length, l.verdict() != analysis.Pass:
	case l.step < len(l.shares)-1:
		l.step++
		l.beginStep(l.now, false)
	default:
		l.promoted, l.shares = true, append(l.shares, 1)
		l.step++
		l.beginStep(l.now, false)
	}
}

package simulate

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// workerTick is how often the simulated pods are looked at, in seconds.
const workerTick = 10.0

var workerEpoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func workerTime(t float64) time.Time { return workerEpoch.Add(time.Duration(t * float64(time.Second))) }

// placement is where the candidate's pods run.
type placement int

const (
	besideStable placement = iota
	inPlace
	recreated
)

// fleet is a workload with no requests, and a release of it. Times are in seconds since the release began.
type fleet struct {
	random
	replicas  int
	placement placement
	// usual is the conduct of an average warm pod.
	usual conduct
	// spread is how much pods differ, and noise how much one's CPU varies, as standard deviations of logarithms.
	spread, noise float64
	// A new pod uses coldCPU more of the one and coldMemory less of the other. Each fades with its own time constant.
	coldCPU, cpuFades, coldMemory, memoryFades float64
	// A garbage collector lets memory rise by the part garbage, and frees that every collectEvery.
	garbage, collectEvery float64
	// load multiplies the work that there is.
	load func(t float64) float64
	// effect is what makes this kind of release differ.
	effect func(c *conduct, p *workerPod, t float64)

	pods    []*workerPod
	created int
}

// conduct is what a pod does at one moment.
type conduct struct {
	// share is its weight when the work is shared out. jobs is the pieces a second of an average pod.
	share, jobs, failing, cpu, memory float64
	// These are rates a second.
	restarts, oomKills, blips float64
}

type workerPod struct {
	analysis.Pod
	candidate bool
	// slot is its place in the workload. A pod that replaces another has the same.
	slot                   int
	started, size, drift   float64
	phase                  float64
	busyUntil              float64
	cpuSeconds, memory     float64
	done, failed, observed float64
}

func newFleet(d random) *fleet {
	return &fleet{
		random: d, replicas: int(d.scale(2, 21)), placement: placement(d.IntN(2)),
		usual:  conduct{share: 1, jobs: d.scale(0.2, 100), failing: d.scale(1e-4, 0.02), cpu: d.scale(0.1, 2), memory: d.scale(100<<20, 4<<30), restarts: 1 / d.scale(86400, 30*86400)},
		spread: d.between(0.02, 0.15), noise: d.between(0.03, 0.2),
		coldCPU: d.between(0, 2), cpuFades: d.scale(10, 60), coldMemory: d.between(0.1, 0.6), memoryFades: d.scale(15, 120),
		garbage: d.between(0, 0.15), collectEvery: d.scale(20, 200),
		load: func(float64) float64 { return 1 }, effect: func(*conduct, *workerPod, float64) {},
	}
}

func (f *fleet) start(candidate bool, slot int, t float64) *workerPod {
	f.created++
	at := workerTime(t)
	p := &workerPod{
		Pod:       analysis.Pod{Name: fmt.Sprint("pod-", f.created), Created: at, Started: at, ReadinessChanged: at, Ready: true},
		candidate: candidate, slot: slot, started: t, size: f.logNormal(f.spread), phase: f.Float64(), busyUntil: t,
	}
	f.pods = append(f.pods, p)
	return p
}

// populate gives stable its pods, with the restarts of their lives so far.
func (f *fleet) populate() {
	age := f.scale(3600, 14*86400)
	for slot := range f.replicas {
		p, c := f.start(false, slot, -age), f.usual
		f.effect(&c, p, -age/2)
		if p.Restarts = int32(f.poisson(c.restarts * age)); p.Restarts > 0 {
			p.restart(-max(analysisPast, min(age, f.ExpFloat64()/c.restarts)), false)
		}
		if last := -f.ExpFloat64() / c.blips; last > p.started {
			p.ReadinessChanged = workerTime(last)
		}
	}
}

// resize gives the candidate that many pods, and stable the ones that it then has.
func (f *fleet) resize(candidates int, t float64) {
	stableFrom := 0
	if f.placement != besideStable {
		stableFrom = candidates
	}
	f.pods = slices.DeleteFunc(f.pods, func(p *workerPod) bool {
		return p.candidate && p.slot >= candidates || !p.candidate && p.slot < stableFrom
	})
	for slot := range f.replicas {
		for _, candidate := range []bool{true, false} {
			wanted := candidate && slot < candidates || !candidate && slot >= stableFrom
			if wanted && !slices.ContainsFunc(f.pods, func(p *workerPod) bool { return p.candidate == candidate && p.slot == slot }) {
				f.start(candidate, slot, t)
			}
		}
	}
}

func (p *workerPod) restart(t float64, oom bool) {
	at := workerTime(t)
	p.started, p.Started, p.ReadinessChanged, p.RestartedAt, p.OOMKilled = t, at, at, at, oom
}

// runs reports whether the candidate has a pod.
func (f *fleet) runs() bool {
	return slices.ContainsFunc(f.pods, func(p *workerPod) bool { return p.candidate })
}

// tick plays the time up to t. It reports whether a pod of the candidate's restarted.
func (f *fleet) tick(t float64) (restarted bool) {
	all, shares := make([]conduct, len(f.pods)), 0.0
	for i, p := range f.pods {
		c, age := f.usual, t-p.started
		c.share *= p.size
		c.memory *= p.size * (1 - f.coldMemory*math.Exp(-age/f.memoryFades)) * (1 + f.garbage*math.Mod(p.phase+age/f.collectEvery, 1))
		f.effect(&c, p, t)
		all[i], shares = c, shares+c.share
	}
	for i, p := range f.pods {
		c := all[i]
		busy := f.load(t) * float64(f.replicas) * c.share / max(shares, 1e-9)
		jobs := f.poisson(busy * c.jobs * workerTick * f.logNormal(f.noise))
		failed := f.binomial(jobs, min(1, c.failing*f.logNormal(0.3)))
		const persistence = 0.8
		p.drift = persistence*p.drift + math.Sqrt(1-persistence*persistence)*f.noise*f.NormFloat64()
		p.cpuSeconds += workerTick * c.cpu * (0.2 + 0.8*busy) * math.Exp(p.drift) * (1 + f.coldCPU*math.Exp((p.started-t)/f.cpuFades))
		p.done, p.failed, p.memory, p.observed = p.done+jobs-failed, p.failed+failed, c.memory*f.logNormal(0.01), p.observed+workerTick
		switch oom := f.chance(c.oomKills * workerTick); {
		case t <= 0: // The past's events are in the pods' histories.
		case oom || f.chance(c.restarts*workerTick):
			p.restart(t, oom)
			p.Restarts, restarted = p.Restarts+1, restarted || p.candidate
		case f.chance(c.blips * workerTick):
			p.ReadinessChanged = workerTime(t)
		}
	}
	return restarted
}

// scrape returns what the pods have done since the last one.
func (f *fleet) scrape(from, to float64, counted bool) analysis.Period {
	period := analysis.Period{Start: workerTime(from), End: workerTime(to)}
	for _, p := range f.pods {
		u := analysis.Usage{Pod: p.Name, Age: period.Start.Sub(p.Started), CPU: p.cpuSeconds / p.observed, Memory: p.memory}
		if counted {
			u.Done, u.Failed, u.Seconds = p.done, p.failed, p.observed
		}
		if p.cpuSeconds, p.done, p.failed, p.observed = 0, 0, 0, 0; p.candidate {
			period.Candidate = append(period.Candidate, u)
		} else {
			period.Stable = append(period.Stable, u)
		}
	}
	return period
}

func (f *fleet) states() (candidate, stable []analysis.Pod) {
	for _, p := range f.pods {
		if p.candidate {
			candidate = append(candidate, p.Pod)
		} else {
			stable = append(stable, p.Pod)
		}
	}
	return candidate, stable
}

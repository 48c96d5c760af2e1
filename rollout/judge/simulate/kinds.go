package simulate

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
)

// Class says what the right verdict is for a kind of release.
type Class int

const (
	// Healthy releases must not be rolled back.
	Healthy Class = iota
	// Failing releases must be rolled back for their errors.
	Failing
	// Slow releases must be rolled back for their latency.
	Slow
	// Broken releases must be rolled back for a fault that a canary's error limit does not see: client errors, hangs,
	// or a failure after a blue/green switch.
	Broken
)

// Kind is a family of releases. Each release draws its own random parameters.
type Kind struct {
	Name  string
	Class Class
	// Beyond is set on a kind that shows where the defaults stop working. It is left out of the totals.
	Beyond bool
	setUp  func(w *scenario)
}

// Release makes the kind's release with the given number. The same seed and number give the same one.
func (k Kind) Release(seed uint64, number int) *Release {
	name := fnv.New64a()
	name.Write([]byte(k.Name))
	d := random{rand.New(rand.NewPCG(seed^name.Sum64(), uint64(number)))}
	w := &scenario{
		random: d, share: canaryShare, rps: d.scale(5, 2000), histogram: k.Class == Slow || d.chance(0.75),
		base: behaviour{errorRate: d.scale(0.0002, 0.005), median: d.scale(0.01, 0.2), sigma: d.between(0.3, 0.9), tailTimes: d.scale(4, 30)},
	}
	if d.chance(0.4) {
		w.base.tail = d.scale(0.001, 0.02)
	}
	k.setUp(w)
	return w.release()
}

// Kinds lists every kind. docs/benchmarks.md describes them.
var Kinds = []Kind{
	{Name: "quiet", setUp: func(w *scenario) {
		if w.chance(0.2) {
			w.base.errorRate = 0
		}
	}},
	{Name: "both fail a few percent", setUp: func(w *scenario) { w.base.errorRate = w.between(0.01, 0.08) }},
	{Name: "very low traffic", setUp: func(w *scenario) { w.rps, w.base.errorRate = w.scale(1, 10), w.scale(0.001, 0.05) }},
	{Name: "shared outage", setUp: sharedOutage},
	{Name: "shared slowdown", setUp: sharedSlowdown},
	{Name: "swinging error rate", setUp: func(w *scenario) { swinging(w, w.between(0.3, 1)) }},
	{Name: "swinging latency", setUp: swingingLatency},
	{Name: "a 5 s spike", setUp: spike},
	{Name: "cold start", setUp: func(w *scenario) { coldStart(w, 0) }},
	{Name: "cold start with errors", setUp: func(w *scenario) { coldStart(w, w.between(2, 8)) }},
	{Name: "a few percent slower", setUp: slightlySlower},
	{Name: "a crawler's burst of 404s", setUp: crawler},
	{Name: "one client is rate-limited", setUp: rateLimited},
	{Name: "quiet, after a switch", setUp: func(w *scenario) { w.share = 1 }},
	{Name: "shared outage, after a switch", setUp: func(w *scenario) { w.share = 1; sharedOutage(w) }},
	{Name: "shared slowdown, after a switch", setUp: func(w *scenario) { w.share = 1; sharedSlowdown(w) }},

	{Name: "outright broken", Class: Failing, setUp: func(w *scenario) { w.rps = w.scale(20, 2000); failFrom(w, 0, w.between(0.2, 1)) }},
	{Name: "several times the errors", Class: Failing, setUp: func(w *scenario) {
		w.rps, w.base.errorRate = w.scale(100, 2000), w.scale(0.005, 0.02)
		failFrom(w, 0, w.base.errorRate*w.between(4, 10))
	}},
	{Name: "more errors, under 1%", Class: Failing, setUp: func(w *scenario) {
		rate := w.between(0.005, 0.0095)
		w.rps, w.base.errorRate = w.scale(200, 2000), rate/w.between(5, 10)
		failFrom(w, 0, rate)
	}},
	{Name: "late fault", Class: Failing, setUp: func(w *scenario) { w.rps = w.scale(50, 2000); failFrom(w, w.between(60, 400), w.scale(0.05, 0.5)) }},
	{Name: "broken in low traffic", Class: Failing, setUp: func(w *scenario) { w.rps = w.between(5, 20); failFrom(w, 0, w.between(0.1, 0.5)) }},
	{Name: "twice as slow", Class: Slow, setUp: func(w *scenario) {
		w.change = func(_ float64, c, _ *behaviour) { c.median *= 2 }
	}},
	{Name: "slow tail", Class: Slow, setUp: func(w *scenario) {
		tail := w.between(0.02, 0.08)
		w.rps, w.base.tail, w.base.tailTimes = w.scale(50, 2000), w.base.tail/5, w.scale(8, 30)
		w.change = func(_ float64, c, _ *behaviour) { c.tail += tail }
	}},
	{Name: "all 404", Class: Broken, setUp: func(w *scenario) { refuseAll(w, w.between(0, 0.3)) }},
	{Name: "all 401", Class: Broken, setUp: func(w *scenario) { refuseAll(w, w.between(0, 0.02)) }},
	{Name: "hangs, impatient clients", Class: Broken, setUp: func(w *scenario) { hang(w, 1, false) }},
	{Name: "hangs, patient clients", Class: Broken, setUp: func(w *scenario) { hang(w, 1, true) }},
	{Name: "hangs on a part, impatient clients", Class: Broken, setUp: func(w *scenario) { hang(w, w.between(0.1, 0.9), false) }},
	{Name: "hangs on a part, patient clients", Class: Broken, setUp: func(w *scenario) { w.rps = w.scale(20, 2000); hang(w, w.between(0.5, 0.9), true) }},
	{Name: "hangs, after a switch", Class: Broken, setUp: func(w *scenario) { w.share = 1; hang(w, 1, w.chance(0.5)) }},
	{Name: "broken, after a switch", Class: Broken, setUp: func(w *scenario) { w.share = 1; failFrom(w, 0, w.between(0.2, 1)) }},

	{Name: "wildly swinging error rate", Beyond: true, setUp: func(w *scenario) { swinging(w, w.between(1, 1.6)) }},
	{Name: "long cold start with errors", Beyond: true, setUp: func(w *scenario) { coldStart(w, w.between(15, 40)) }},
	{Name: "slightly slower, very even latency", Beyond: true, setUp: func(w *scenario) { slightlySlower(w); w.base.sigma = w.between(0.02, 0.1) }},
	{Name: "fails in a burst each minute", Class: Failing, Beyond: true, setUp: bursts},
	{Name: "five times the errors, swinging", Class: Failing, Beyond: true, setUp: func(w *scenario) {
		swinging(w, w.between(0.3, 1))
		swing := w.change
		w.rps = w.scale(100, 2000)
		w.change = func(t float64, c, s *behaviour) { swing(t, c, s); c.errorRate *= 5 }
	}},
	{Name: "three times the errors, any traffic", Class: Failing, Beyond: true, setUp: func(w *scenario) {
		w.base.errorRate = w.scale(0.001, 0.02)
		failFrom(w, 0, 3*w.base.errorRate)
	}},
	{Name: "30% to 60% slower", Class: Slow, Beyond: true, setUp: func(w *scenario) {
		times := w.between(1.3, 1.6)
		w.change = func(_ float64, c, _ *behaviour) { c.median *= times }
	}},
}

// overlap is the part of the slot that begins at t which lies between from and to.
func overlap(t, from, to float64) float64 {
	return max(0, min(t+slot.Seconds(), to)-max(t, from)) / slot.Seconds()
}

func failFrom(w *scenario, from, rate float64) {
	w.change = func(t float64, c, _ *behaviour) { c.errorRate += overlap(t, from, math.Inf(1)) * (rate - c.errorRate) }
}

// sharedWindow gives the times of an incident for each version. Pods are scraped at different moments, so they may differ.
func sharedWindow(w *scenario) func(t float64) (candidate, stable float64) {
	from, length, skew := w.between(-20, 500), w.scale(10, 300), 0.0
	if w.chance(0.5) {
		skew = w.between(-slot.Seconds(), slot.Seconds())
	}
	return func(t float64) (float64, float64) {
		return overlap(t+skew, from, from+length), overlap(t, from, from+length)
	}
}

func sharedOutage(w *scenario) {
	window, rate := sharedWindow(w), w.scale(0.05, 1)
	w.change = func(t float64, c, s *behaviour) {
		candidate, stable := window(t)
		c.errorRate, s.errorRate = max(c.errorRate, candidate*rate), max(s.errorRate, stable*rate)
	}
}

func sharedSlowdown(w *scenario) {
	window, times := sharedWindow(w), w.scale(1.5, 20)
	w.histogram = true
	w.change = func(t float64, c, s *behaviour) {
		candidate, stable := window(t)
		c.median, s.median = c.median*math.Pow(times, candidate), s.median*math.Pow(times, stable)
	}
}

// swinging gives each pod its own error rate in each slot. The candidate has one pod. Stable has nine, or one, or has
// a constant rate and so gives no sign that rates vary.
func swinging(w *scenario, sigma float64) {
	w.base.errorRate = w.scale(0.002, 0.03)
	pods := []int{9, 9, 1, 0}[w.IntN(4)]
	w.change = func(_ float64, c, s *behaviour) {
		c.errorRate *= w.logNormal(sigma)
		if pods > 0 {
			sum := 0.0
			for range pods {
				sum += w.logNormal(sigma)
			}
			s.errorRate *= sum / float64(pods)
		}
	}
}

func swingingLatency(w *scenario) {
	sigma := w.between(0.05, 0.25)
	w.histogram = true
	w.change = func(_ float64, c, s *behaviour) {
		c.median, s.median = c.median*w.logNormal(sigma), s.median*w.logNormal(sigma/3)
		c.tail, s.tail = c.tail*w.logNormal(0.8), s.tail*w.logNormal(0.3)
	}
}

func spike(w *scenario) {
	at, rate, times := float64(w.IntN(slots))*slot.Seconds(), w.scale(0.05, 1), w.scale(1, 20)
	if w.chance(0.25) {
		at = 0
	}
	w.change = func(t float64, c, _ *behaviour) {
		if t == at {
			c.errorRate, c.median = rate, c.median*times
		}
	}
}

// coldStart makes each new pod slow at first, by a constant or a fading amount. It also fails for the given seconds.
func coldStart(w *scenario, failingFor float64) {
	length, times, fades, rate := w.between(10, 75), w.scale(1.5, 10), w.chance(0.5), w.scale(0.01, 0.3)
	w.histogram = true
	w.cold = func(t float64, c *behaviour) {
		cold := 0.0
		if t < length {
			cold = 1
		}
		if fades {
			cold = math.Exp(-3 * t / length)
		}
		c.median *= 1 + (times-1)*cold
		if failingFor > 0 {
			c.errorRate += rate * math.Exp(-4*t/failingFor)
		}
	}
}

func slightlySlower(w *scenario) {
	times := w.between(1.02, 1.1)
	w.histogram = true
	// The hard case: most requests just under a bound, which a few percent pushes over it.
	if w.chance(0.5) {
		w.base.median, w.base.sigma = bounds[1+w.IntN(5)]*w.between(0.8, 1), w.between(0.1, 0.4)
	}
	w.change = func(_ float64, c, _ *behaviour) { c.median *= times }
}

// refuseAll makes the candidate give a client error for every request, where stable does so for the usual share.
func refuseAll(w *scenario, usual float64) {
	w.base.refused = usual
	if w.chance(0.25) {
		w.share = 1
	}
	w.change = func(_ float64, c, _ *behaviour) { c.refused = 1 }
}

func hang(w *scenario, part float64, patient bool) {
	w.patient = patient
	w.change = func(_ float64, c, _ *behaviour) { c.hang = part }
}

// extraRequests adds client errors, at a multiple of the Service's traffic. The candidate gets the given part of them.
func extraRequests(w *scenario, from, length, times, part float64) {
	w.base.refused, w.base.errorRate = w.between(0, 0.05), w.scale(0.0002, 0.03)
	if w.chance(0.25) {
		w.share, part = 1, 1
	}
	w.change = func(t float64, c, s *behaviour) {
		extra := times * w.rps * overlap(t, from, from+length)
		c.extra, s.extra = extra*part, extra*(1-part)
	}
}

func crawler(w *scenario) {
	extraRequests(w, w.between(-20, 500), w.scale(5, 120), w.scale(0.2, 10), []float64{canaryShare, canaryShare, 0, 1}[w.IntN(4)])
}

func rateLimited(w *scenario) {
	extraRequests(w, max(0, w.between(-200, 400)), w.scale(60, 600), w.scale(0.02, 2), []float64{canaryShare, 0, 1, 1}[w.IntN(4)])
}

func bursts(w *scenario) {
	from, length, rate := w.between(0, 50), w.between(2, 6), w.between(0.3, 1)
	w.rps = w.scale(50, 2000)
	w.change = func(t float64, c, _ *behaviour) { c.errorRate += rate * overlap(math.Mod(t, 60), from, from+length) }
}

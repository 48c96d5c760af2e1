package simulate

import "math"

// WorkerKind is one kind of release of a workload that has no requests.
type WorkerKind struct {
	Name string
	Bad  bool
	// Beyond marks a healthy kind that no data can tell from a bad one. It is shown, and left out of the totals.
	Beyond  bool
	arrange func(*fleet)
}

// onCandidate is an effect on the candidate's pods only. age is how long the pod has been running.
func (f *fleet) onCandidate(effect func(c *conduct, age float64)) {
	f.effect = func(c *conduct, p *workerPod, t float64) {
		if p.candidate {
			effect(c, t-p.started)
		}
	}
}

// onSpecial is an effect on the one pod that has a special part, which the candidate's first pod takes over.
func (f *fleet) onSpecial(effect func(c *conduct, special bool)) {
	f.effect = func(c *conduct, p *workerPod, _ float64) { effect(c, p.slot == 0 && p.candidate == f.runs()) }
}

// during returns a test for a stretch of time that begins within the first minutes of the release.
func (f *fleet) during(shortest, longest float64) func(t float64) bool {
	from := f.between(0, 240)
	to := from + f.scale(shortest, longest)
	return func(t float64) bool { return t >= from && t < to }
}

func (f *fleet) loadTimes(factor float64, when func(float64) bool) {
	f.load = func(t float64) float64 {
		if when(t) {
			return factor
		}
		return 1
	}
}

func recreate(arrange func(*fleet)) func(*fleet) {
	return func(f *fleet) {
		f.placement, f.replicas = recreated, 1+f.IntN(4)
		arrange(f)
	}
}

func plainWorkers(*fleet) {}

func sharedRestarts(f *fleet) {
	outage, every := f.during(30, 300), f.between(20, 60)
	f.effect = func(c *conduct, _ *workerPod, t float64) {
		if outage(t) {
			c.restarts = 1 / every
		}
	}
}

func sharedFailures(f *fleet) {
	outage, failing := f.during(20, 300), f.scale(0.1, 1)
	f.effect = func(c *conduct, _ *workerPod, t float64) {
		if outage(t) {
			c.failing = failing
		}
	}
}

func restartAtStart(f *fleet) {
	f.effect = func(c *conduct, p *workerPod, t float64) {
		if p.candidate && p.Restarts == 0 && t-p.started <= workerTick {
			c.restarts = 1
		}
	}
}

func slowWarmup(f *fleet) {
	f.coldCPU, f.cpuFades, f.coldMemory, f.memoryFades = f.between(1, 3), f.scale(60, 240), f.between(0.4, 0.8), f.scale(120, 600)
}

func cacheFills(f *fleet) {
	full := f.scale(180, 1200)
	f.coldMemory = 0
	f.effect = func(c *conduct, p *workerPod, t float64) { c.memory *= min(1, 0.3+0.7*(t-p.started)/full) }
}

func longJobs(f *fleet) {
	every := f.scale(300, 1200)
	f.effect = func(c *conduct, p *workerPod, t float64) {
		if t >= p.busyUntil && f.chance(workerTick/every) {
			p.busyUntil = t + f.scale(20, 180)
		}
		if t < p.busyUntil {
			c.share, c.cpu, c.memory = 0, 10*c.cpu, 1.5*c.memory
		}
	}
}

func idleQueue(f *fleet) { f.loadTimes(0, f.during(60, 1800)) }

func loadChanges(f *fleet) { f.loadTimes(f.scale(0.25, 4), f.during(120, 3600)) }

func unevenNodes(f *fleet) {
	f.placement, f.replicas = inPlace, int(f.scale(3, 50))
	nodes := make([]float64, f.replicas)
	for i := range nodes {
		nodes[i] = f.logNormal(0.7)
	}
	f.effect = func(c *conduct, p *workerPod, _ float64) {
		c.share, c.memory = c.share*nodes[p.slot], c.memory*math.Sqrt(nodes[p.slot])
	}
}

func leader(f *fleet) {
	f.onSpecial(func(c *conduct, special bool) {
		if !special {
			c.share, c.memory = 0, c.memory/3
		}
	})
}

func hotPartition(f *fleet) {
	times := f.scale(2, 10)
	f.onSpecial(func(c *conduct, special bool) {
		if special {
			c.share, c.memory = times*c.share, 2*c.memory
		}
	})
}

func poisonedPartition(f *fleet) {
	failing := f.scale(0.05, 0.3)
	f.onSpecial(func(c *conduct, special bool) {
		if special {
			c.failing = failing
		}
	})
}

func failingWork(share float64) func(*fleet) {
	return func(f *fleet) { f.onCandidate(func(c *conduct, _ float64) { c.failing += share }) }
}

func stallsAfter(seconds float64) func(*fleet) {
	return func(f *fleet) {
		f.onCandidate(func(c *conduct, age float64) {
			if age >= seconds {
				c.share = 0
			}
		})
	}
}

// leaks adds a part of the usual memory each minute.
func leaks(part float64) func(*fleet) {
	return func(f *fleet) {
		f.onCandidate(func(c *conduct, age float64) { c.memory += f.usual.memory * part * age / 60 })
	}
}

func uses(cpu, memory float64) func(*fleet) {
	return func(f *fleet) {
		f.onCandidate(func(c *conduct, _ float64) { c.cpu, c.memory = cpu*c.cpu, memory*c.memory })
	}
}

// diesAfter ends each run of a container after a time that is about the same for all of them.
func diesAfter(oom bool) func(*fleet) {
	return func(f *fleet) {
		life := f.between(30, 120)
		f.onCandidate(func(c *conduct, age float64) {
			if age >= life && oom {
				c.oomKills = 0.05
			} else if age >= life {
				c.restarts = 0.05
			}
		})
	}
}

// WorkerKinds are the releases of workers that the benchmark plays.
var WorkerKinds = []WorkerKind{
	{Name: "Even pods", arrange: plainWorkers},
	{Name: "Each pod restarts every 1 to 24 hours", arrange: func(f *fleet) { f.usual.restarts = 1 / f.scale(3600, 86400) }},
	{Name: "Each pod is unready every 10 minutes to 6 hours", arrange: func(f *fleet) { f.usual.blips = 1 / f.scale(600, 6*3600) }},
	{Name: "New pods restart once", arrange: restartAtStart},
	{Name: "An outage restarts both versions", arrange: sharedRestarts},
	{Name: "An outage fails both versions' work", arrange: sharedFailures},
	{Name: "A warm-up of many minutes", arrange: slowWarmup},
	{Name: "A cache that fills at an even pace", arrange: cacheFills},
	{Name: "A fifth more CPU and memory", arrange: uses(1.2, 1.2)},
	{Name: "The candidate becomes the leader", arrange: leader},
	{Name: "The candidate is a follower", arrange: func(f *fleet) {
		f.effect = func(c *conduct, p *workerPod, _ float64) {
			if p.slot < f.replicas-1 {
				c.share = 0
			}
		}
	}},
	{Name: "The candidate gets the hot partition", arrange: hotPartition},
	{Name: "The candidate gets a partition whose work often fails", arrange: poisonedPartition},
	{Name: "Uneven nodes", arrange: unevenNodes},
	{Name: "Some jobs take minutes", arrange: longJobs},
	{Name: "The queue runs empty", arrange: idleQueue},
	{Name: "The load changes up to fourfold", arrange: loadChanges},
	{Name: "Recreate", arrange: recreate(plainWorkers)},
	{Name: "Recreate, and an outage fails the work", arrange: recreate(sharedFailures)},
	{Name: "Recreate, and the queue runs empty", arrange: recreate(idleQueue)},
	{Name: "Recreate, and the load changes", arrange: recreate(loadChanges)},
	{Name: "Every partition stays with stable", Beyond: true, arrange: func(f *fleet) {
		f.placement = besideStable
		stallsAfter(0)(f)
	}},

	{Name: "Restarts every minute or two", Bad: true, arrange: diesAfter(false)},
	{Name: "Runs out of memory every minute or two", Bad: true, arrange: diesAfter(true)},
	{Name: "Is unready twice a minute", Bad: true, arrange: func(f *fleet) { f.onCandidate(func(c *conduct, _ float64) { c.blips = 1.0 / 30 }) }},
	{Name: "Fails half its work", Bad: true, arrange: failingWork(0.5)},
	{Name: "Fails 5% of its work", Bad: true, arrange: failingWork(0.05)},
	{Name: "Does no work", Bad: true, arrange: stallsAfter(0)},
	{Name: "Stops working after 90 s", Bad: true, arrange: stallsAfter(90)},
	{Name: "Four times the CPU", Bad: true, arrange: uses(4, 1)},
	{Name: "Twice the CPU", Bad: true, arrange: uses(2, 1)},
	{Name: "Twice the memory", Bad: true, arrange: uses(1, 2)},
	{Name: "Leaks 10% a minute", Bad: true, arrange: leaks(0.1)},
	{Name: "Leaks 3% a minute", Bad: true, arrange: leaks(0.03)},
	{Name: "Leaks 0.5% a minute", Bad: true, arrange: leaks(0.005)},
	{Name: "Recreate, and fails half its work", Bad: true, arrange: recreate(failingWork(0.5))},
	{Name: "Recreate, and does no work", Bad: true, arrange: recreate(stallsAfter(0))},
	{Name: "Recreate, and leaks 10% a minute", Bad: true, arrange: recreate(leaks(0.1))},
}

package simulate

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// These are the defaults of a run, in seconds.
const analysisPast, workerStep, workerNoData, workerWatch = 900.0, 60.0, 600.0, 600.0

// WorkerSetup is what Perch has to judge a worker by.
type WorkerSetup struct {
	Policy analysis.PodPolicy
	// Interval is the scrape interval, a multiple of 10 s. It is 0 with no MetricSource.
	Interval time.Duration
}

// WorkerScore is how the releases of one kind ended, as shares of them all.
type WorkerScore struct {
	RolledBack, AtFirstStep, Held, Withdrawn, Alerted float64
	// Minutes is the median time until the verdict.
	Minutes float64
	// Checks counts the rollbacks and alerts by the check behind them.
	Checks map[string]int
}

type workerOutcome struct {
	rolledBack, held, withdrawn, alerted bool
	step                                 int
	seconds                              float64
	check                                string
}

// workerRelease plays the release machine's part for one fleet.
type workerRelease struct {
	*fleet
	WorkerSetup
	run *analysis.PodRun
	t   float64
	// late is the last scrape, which Prometheus shows complete only an interval later.
	late *analysis.Period
	workerOutcome
}

func (r *workerRelease) advance() (restarted bool) {
	r.t += workerTick
	restarted = r.tick(r.t)
	if interval := r.Interval.Seconds(); interval > 0 && math.Mod(r.t, interval) == 0 {
		if r.late != nil {
			r.run.Observe(*r.late)
		}
		r.late = new(r.scrape(r.t-interval, r.t, r.Policy.WorkTolerance > 0))
	}
	if r.t > 0 {
		candidate, stable := r.states()
		r.run.ObservePods(workerTime(r.t), candidate, stable)
	}
	return restarted
}

func (r *workerRelease) play() {
	r.populate()
	for r.t = -analysisPast; r.t < 0; {
		r.advance()
	}
	_, stable := r.states()
	r.run.RememberPods(workerTime(0), stable)
	sizes, length := slices.Compact([]int{1, (r.replicas + 3) / 4, (r.replicas + 1) / 2}), workerStep
	if r.placement == recreated {
		sizes, length = []int{r.replicas}, 3*workerStep
	}
	for _, size := range sizes {
		if r.step++; !r.playStep(size, length) {
			r.seconds = r.t
			return
		}
	}
	r.seconds = r.t
	r.placement = recreated
	r.resize(r.replicas, r.t)
	r.run.BeginStep(analysis.Step{Start: workerTime(r.t), Again: true, Promoted: true})
	for r.t < r.seconds+workerWatch && !r.alerted {
		r.advance()
		if r.check = r.crashLoops(); r.run.Suspects() {
			r.check = r.run.Judge(workerTime(r.t), "").Name
		}
		r.alerted = r.check != ""
	}
}

// playStep reports whether the step has passed.
func (r *workerRelease) playStep(size int, length float64) bool {
	var began, judged float64
	var routing analysis.Routing
	begin := func(again bool) {
		r.resize(size, r.t)
		r.run.BeginStep(analysis.Step{Start: workerTime(r.t), Again: again})
		began, judged, routing = r.t, r.t, analysis.Routing{}
	}
	for begin(false); ; {
		// A step starts again when its only pod has been unready.
		if r.advance() && size == 1 {
			begin(true)
		}
		report := r.run.Judge(workerTime(r.t), "")
		if r.check = r.crashLoops(); r.check != "" || report.Verdict == analysis.Fail {
			if r.rolledBack = true; r.check == "" {
				r.check = report.Name
			}
			return false
		}
		switch report.Verdict {
		case analysis.Pass:
			if r.t-began >= length {
				return true
			}
		case analysis.Suspect:
			if routing.Withdrawn.IsZero() {
				r.resize(0, r.t)
				r.withdrawn, routing = true, analysis.Routing{Withdrawn: workerTime(r.t), Restored: workerTime(r.t + workerTick)}
				r.run.Route(routing)
			}
		case analysis.Cleared:
			begin(true)
		}
		if report.Verdict != analysis.NoData && report.Verdict != analysis.Inconclusive {
			judged = r.t
		}
		if r.held = report.Stuck || r.t-judged > workerNoData || r.t > 4*time.Hour.Seconds(); r.held {
			return false
		}
	}
}

// crashLoops is the release machine's own rule: a pod's third restart, unless a tenth of stable's pods have just restarted too.
func (r *workerRelease) crashLoops() string {
	const restarts, shared = 3, 120
	crashed, stable, stableRestarted := false, 0, 0
	for _, p := range r.pods {
		if crashed = crashed || p.candidate && p.Restarts >= restarts && p.started == r.t; p.candidate {
			continue
		}
		if stable++; p.Restarts > 0 && p.started > max(0, r.t-shared) {
			stableRestarted++
		}
	}
	if crashed && (stable == 0 || 10*stableRestarted < stable) {
		return "crash loop"
	}
	return ""
}

// WorkerScores plays that many releases of each kind.
func WorkerScores(setup WorkerSetup, kinds []WorkerKind, seed uint64, releases int) []WorkerScore {
	scores, turns := make([]WorkerScore, len(kinds)), make(chan struct{}, runtime.GOMAXPROCS(0))
	var running sync.WaitGroup
	for k, kind := range kinds {
		running.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			name := fnv.New64a()
			_, _ = name.Write([]byte(kind.Name)) // A hash takes any bytes.
			outcomes := make([]workerOutcome, releases)
			for i := range outcomes {
				r := &workerRelease{fleet: newFleet(random{rand.New(rand.NewPCG(seed+uint64(i), name.Sum64()))}), WorkerSetup: setup, run: analysis.NewPodRun(setup.Policy)}
				kind.arrange(r.fleet)
				r.play()
				outcomes[i] = r.workerOutcome
			}
			scores[k] = scoreWorkers(outcomes)
		})
	}
	running.Wait()
	return scores
}

func scoreWorkers(outcomes []workerOutcome) WorkerScore {
	s, seconds := WorkerScore{Checks: map[string]int{}}, make([]float64, len(outcomes))
	for i, o := range outcomes {
		for share, happened := range map[*float64]bool{&s.RolledBack: o.rolledBack, &s.AtFirstStep: o.rolledBack && o.step == 1, &s.Held: o.held, &s.Withdrawn: o.withdrawn, &s.Alerted: o.alerted} {
			if happened {
				*share += 1 / float64(len(outcomes))
			}
		}
		if seconds[i] = o.seconds; o.check != "" {
			s.Checks[o.check]++
		}
	}
	slices.Sort(seconds)
	s.Minutes = seconds[len(seconds)/2] / 60
	return s
}

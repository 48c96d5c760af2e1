package simulate

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// Rule gives the index of the scrape at which it rolls a release back, or -1.
type Rule func(trace []analysis.Scrape) int

// Perch is the real analysis, under a policy without criteria.
func Perch(policy analysis.Policy) Rule {
	return func(trace []analysis.Scrape) int {
		run, err := analysis.New(policy)
		if err != nil {
			panic(err)
		}
		run.BeginStep(analysis.Step{Start: trace[0].Start})
		for i, s := range trace {
			if run.Observe(s) {
				return i
			}
		}
		return -1
	}
}

// Threshold models the usual rule: at the end of each window, check the candidate's error rate over
// it against a limit, and roll back at so many failed checks. A window without requests is not held against it.
type Threshold struct {
	Limit    float64
	Window   time.Duration
	Failures int
}

// The settings in Flagger's tutorial, and those of Argo Rollouts with failureLimit: 3.
var (
	Flagger = Threshold{Limit: 0.01, Window: time.Minute, Failures: 5}
	Argo    = Threshold{Limit: 0.01, Window: time.Minute, Failures: 4}
)

func (t Threshold) String() string {
	return fmt.Sprintf("%g%% over %gs, %d failed checks", 100*t.Limit, t.Window.Seconds(), t.Failures)
}

// Judge is the threshold as a Rule.
func (t Threshold) Judge(trace []analysis.Scrape) int {
	var requests, errors float64
	failures, window := 0, int(t.Window/Interval)
	for i := range trace {
		requests, errors = requests+trace[i].Candidate.Requests, errors+trace[i].Candidate.Errors
		if (i+1)%window != 0 {
			continue
		}
		if errors > t.Limit*requests {
			if failures++; failures == t.Failures {
				return i
			}
		}
		requests, errors = 0, 0
	}
	return -1
}

// Score is how one rule did on one kind.
type Score struct {
	// RolledBack is the share of releases that were.
	RolledBack float64
	// Failed is the geometric mean of the candidate's failed requests until the rollback, or the trace's end.
	Failed float64
}

// Scores judges n releases of each kind by each rule. The result is indexed by rule, then by kind.
func Scores(rules []Rule, kinds []Kind, seed uint64, n int) [][]Score {
	scores := make([][]Score, len(rules))
	for r := range scores {
		scores[r] = make([]Score, len(kinds))
	}
	var running sync.WaitGroup
	for k, kind := range kinds {
		running.Go(func() {
			rolledBack, logFailed := make([]float64, len(rules)), make([]float64, len(rules))
			for number := range n {
				trace := kind.Trace(seed, number)
				failedBy := logFailures(trace)
				for r, rule := range rules {
					end := len(trace) - 1
					if at := rule(trace); at >= 0 {
						rolledBack[r], end = rolledBack[r]+1, at
					}
					logFailed[r] += failedBy[end]
				}
			}
			for r := range rules {
				scores[r][k] = Score{RolledBack: rolledBack[r] / float64(n), Failed: math.Exp(logFailed[r] / float64(n))}
			}
		})
	}
	running.Wait()
	return scores
}

// logFailures gives the logarithm of the candidate's failures up to each scrape, counting none as one.
func logFailures(trace []analysis.Scrape) []float64 {
	logs, total := make([]float64, len(trace)), 0.0
	for i := range trace {
		total += trace[i].Candidate.Errors
		logs[i] = math.Log(max(1, total))
	}
	return logs
}

// Summary sums up one rule over the kinds for which promises are made.
type Summary struct {
	// FalseRollbacks is the mean over the healthy kinds, and WorstFalse that of the worst.
	FalseRollbacks, WorstFalse float64
	// Caught is the mean over the failing kinds, and WorstCaught that of the worst failing or slow kind.
	Caught, WorstCaught float64
	// Failed is the geometric mean over the failing kinds.
	Failed float64
}

// Summarise sums up one rule's scores.
func Summarise(kinds []Kind, scores []Score) Summary {
	s := Summary{WorstCaught: 1}
	var healthy, failing float64
	for k, kind := range kinds {
		score := scores[k]
		switch {
		case kind.Beyond:
		case kind.Class == Healthy:
			healthy++
			s.FalseRollbacks, s.WorstFalse = s.FalseRollbacks+score.RolledBack, max(s.WorstFalse, score.RolledBack)
		case kind.Class == Failing:
			failing++
			s.Caught, s.Failed = s.Caught+score.RolledBack, s.Failed+math.Log(score.Failed)
			fallthrough
		default:
			s.WorstCaught = min(s.WorstCaught, score.RolledBack)
		}
	}
	s.FalseRollbacks, s.Caught, s.Failed = s.FalseRollbacks/healthy, s.Caught/failing, math.Exp(s.Failed/failing)
	return s
}

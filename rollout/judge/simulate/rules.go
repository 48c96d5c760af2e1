package simulate

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/perch-delivery/perch/analysis"
)

// Rule judges a release.
type Rule func(*Release) Outcome

// Outcome is what a rule did with a release.
type Outcome struct {
	RolledBack bool
	// Alerted says that a fault was reported after the promotion.
	Alerted bool
	// Withdrawn says that the candidate lost its traffic on a suspicion.
	Withdrawn bool
	// Failed counts the requests that the candidate failed until then.
	Failed float64
	// Held says that the release got no verdict, and Seconds is how long it took. Only WithClients sets them.
	Held    bool
	Seconds float64
}

// Threshold models the usual rule: at the end of each window, check the candidate's error rate against a limit, and
// roll back after a number of failed checks. A window without requests passes.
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

// Judge is the threshold as a Rule. It sees each request at once, whatever the scrape interval.
func (t Threshold) Judge(r *Release) (o Outcome) {
	var requests, errors float64
	failures, window := 0, int(t.Window/slot)
	for i, s := range r.openLoop() {
		requests, errors, o.Failed = requests+s.requests, errors+s.errors, o.Failed+s.failed
		if (i+1)%window != 0 {
			continue
		}
		if errors > t.Limit*requests {
			if failures++; failures == t.Failures {
				o.RolledBack = true
				break
			}
		}
		requests, errors = 0, 0
	}
	return o
}

// served is what the candidate did in one slot.
type served struct{ requests, errors, failed float64 }

// openLoop is what the candidate would do if it kept one share throughout.
func (r *Release) openLoop() []served {
	if r.trace == nil {
		d, withoutLatency := random{rand.New(rand.NewPCG(r.seed, 0))}, *r.scenario
		withoutLatency.histogram = false
		quick := *r
		quick.scenario = &withoutLatency
		for i := range slots {
			var s analysis.Scrape
			from := float64(i) * slot.Seconds()
			failed := quick.draw(d, from, from+slot.Seconds(), split{share: r.share, newest: 1}, &s)
			r.trace = append(r.trace, served{s.Candidate.Requests, s.Candidate.Errors, failed})
		}
		r.known = quick.known
	}
	return r.trace
}

// Oracle is the limit that no rule can beat by much: Wald's sequential test, which knows both true error rates and when the
// fault begins, sees each request at once, and is wrong about 1% of healthy releases. It judges errors only.
func Oracle(r *Release) (o Outcome) {
	candidate, stable := r.at(slots * slot.Seconds())
	bad, good := min(candidate.errorRate, 1-1e-9), max(stable.errorRate, 1e-9)
	if bad <= good {
		return o
	}
	d := random{rand.New(rand.NewPCG(r.seed, 1))}
	for evidence := 0.0; evidence < math.Log(100); o.Failed++ {
		successes := math.Floor(d.ExpFloat64() / -math.Log1p(-bad))
		evidence += math.Log(bad/good) + successes*math.Log((1-bad)/(1-good))
		if o.Failed > 1000 {
			return o // The rates are too close to tell apart.
		}
	}
	o.RolledBack = true
	return o
}

// Score is how one rule did on one kind.
type Score struct {
	// RolledBack, Alerted and Withdrawn are the shares of releases with that outcome.
	RolledBack, Alerted, Withdrawn float64
	// Failed is the geometric mean of the candidate's failed requests until a rollback or an alert, or else the end.
	Failed float64
	// Held is the share of releases with no verdict, and Seconds the geometric mean of all their lengths.
	Held, Seconds float64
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
			sums := make([]Score, len(rules))
			for number := range n {
				release := kind.Release(seed, number)
				for r, rule := range rules {
					sums[r].add(rule(release))
				}
			}
			for r, sum := range sums {
				scores[r][k] = Score{RolledBack: sum.RolledBack / float64(n), Alerted: sum.Alerted / float64(n), Withdrawn: sum.Withdrawn / float64(n), Failed: math.Exp(sum.Failed / float64(n)),
					Held: sum.Held / float64(n), Seconds: math.Exp(sum.Seconds / float64(n))}
			}
		})
	}
	running.Wait()
	return scores
}

// add sums the logarithm of the failed requests, counting none as one.
func (s *Score) add(o Outcome) {
	if o.RolledBack {
		s.RolledBack++
	}
	if o.Alerted {
		s.Alerted++
	}
	if o.Withdrawn {
		s.Withdrawn++
	}
	if o.Held {
		s.Held++
	}
	s.Failed += math.Log(max(1, o.Failed))
	s.Seconds += math.Log(max(1, o.Seconds))
}

// Caught is the share of releases that were rolled back, or reported after their promotion.
func (s Score) Caught() float64 { return s.RolledBack + s.Alerted }

// Summary sums up one rule over all kinds but those marked Beyond.
type Summary struct {
	// FalseRollbacks is the mean over the healthy kinds, and WorstFalse that of the worst.
	FalseRollbacks, WorstFalse float64
	// Caught is the mean over the failing kinds, and WorstCaught that of the worst kind that is not healthy.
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
			s.Caught, s.Failed = s.Caught+score.Caught(), s.Failed+math.Log(score.Failed)
			fallthrough
		default:
			s.WorstCaught = min(s.WorstCaught, score.Caught())
		}
	}
	s.FalseRollbacks, s.Caught, s.Failed = s.FalseRollbacks/healthy, s.Caught/failing, math.Exp(s.Failed/failing)
	return s
}

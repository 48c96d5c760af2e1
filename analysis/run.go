// Package analysis judges a release from counts of requests. It compares the candidate with stable by
// sequential tests, and evaluates criteria. It reads no clock and no network; docs/analysis.md gives the method.
package analysis

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"time"
)

// Policy says how a release is judged. It has no defaults.
type Policy struct {
	// MinRequests is how many requests the candidate must serve in a step before it may pass.
	MinRequests int
	// FalseRollbackRate is the share of healthy releases that the comparison may fail.
	FalseRollbackRate float64
	// ErrorTolerance is how many times as often as stable the candidate may fail. Zero turns that comparison off.
	ErrorTolerance float64
	// LatencyTolerance is how many times as long the candidate may take. Zero turns that comparison off.
	LatencyTolerance float64
	// Warmup is how long new pods' latency is not compared.
	Warmup time.Duration
	// Queries are the names that criteria may use after "queries.".
	Queries  []string
	Criteria []Criterion
}

// Criterion is an expression that must stay true.
type Criterion struct {
	Name, Expr string
	// ObserveOnly keeps the criterion out of the verdict.
	ObserveOnly bool
}

// Step is a stretch of a run with one share of traffic.
type Step struct {
	Start time.Time
	// Share is the candidate's intended part of the requests that are counted, from 0 to 1, or 0 if it is not known.
	// Below 1, a candidate that gets none of its share fails. At 1, stable's past stands in for stable.
	Share float64
	// NewPods starts the warm-up again.
	NewPods bool
}

// Run is the analysis of one release. Its size is fixed. It is not safe for concurrent use.
type Run struct {
	policy   Policy
	criteria []criterion
	state    state
}

// state is what a checkpoint holds. Gob matches fields by name, so they may be added and removed, but not retyped.
type state struct {
	Comparison comparison
	Step       stepState
	// Interval is the length of the latest scrape.
	Interval time.Duration
	Failure  *Check
}

type stepState struct {
	Step
	Candidate, Stable Counts
	Seconds           float64
	LastScrape        time.Time
	Strays            [len(strayMeasures)]stray
	Breaches          map[string]breach
	MountingSince     time.Time
	Silence           silence
}

// New starts the analysis of a release.
func New(p Policy) (*Run, error) {
	if p.ErrorTolerance > 0 || p.LatencyTolerance > 0 {
		if !(p.FalseRollbackRate > 0 && p.FalseRollbackRate < 1) {
			return nil, errors.New("the false rollback rate must be between 0 and 1")
		}
	}
	for _, tolerance := range []float64{p.ErrorTolerance, p.LatencyTolerance} {
		if tolerance != 0 && !(tolerance >= 1) {
			return nil, errors.New("a tolerance must be at least 1, or 0 for no comparison")
		}
	}
	r := &Run{policy: p}
	for _, c := range p.Criteria {
		e, err := compile(c.Expr, p.Queries)
		if err != nil {
			return nil, fmt.Errorf("criterion %s: %w", c.Name, err)
		}
		r.criteria = append(r.criteria, criterion{c, e})
	}
	return r, nil
}

// Remember adds a scrape from before the first step to stable's past.
func (r *Run) Remember(s Scrape) { r.state.Comparison.remember(s) }

// BeginStep starts a step. Its totals and criteria start afresh; the comparison's evidence carries on.
func (r *Run) BeginStep(s Step) {
	r.state.Step = stepState{Step: s}
	r.state.Comparison.Blocks.restart()
	if s.NewPods {
		r.state.Comparison.ColdSince = s.Start
	}
}

// Observe adds the next scrape, and reports whether the candidate has failed. One that ended before
// the step began adds to the evidence, and not to the step's totals.
func (r *Run) Observe(s Scrape) (failed bool) {
	if r.state.Failure != nil {
		return true
	}
	r.state.Interval = s.End.Sub(s.Start)
	step := &r.state.Step
	if s.End.After(step.Start) {
		step.add(s, len(r.criteria) > 0)
	}
	r.state.Comparison.observe(&r.policy, step, s)
	if r.state.Failure = r.state.Comparison.failure(&r.policy, s.End); r.state.Failure == nil {
		r.state.Failure = step.Silence.failure(step.Share, s.End)
	}
	return r.state.Failure != nil
}

func (st *stepState) add(s Scrape, keepStrays bool) {
	st.Candidate, st.Stable = st.Candidate.Add(s.Candidate), st.Stable.Add(s.Stable)
	st.Seconds += s.End.Sub(s.Start).Seconds()
	st.LastScrape = s.End
	st.Silence.observe(s, st.Start)
	if !keepStrays || s.Candidate.Requests == 0 {
		return
	}
	for i, measure := range strayMeasures {
		if st.Strays[i].End.IsZero() || measure(s.Candidate, st.Candidate) > measure(st.Strays[i].Counts, st.Candidate) {
			st.Strays[i] = stray{s.End, s.Candidate}
		}
	}
}

// MarshalBinary gives a checkpoint of everything but the policy.
func (r *Run) MarshalBinary() ([]byte, error) {
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(&r.state)
	return out.Bytes(), err
}

// UnmarshalBinary resumes from a checkpoint. On an error the run is unchanged.
func (r *Run) UnmarshalBinary(data []byte) error {
	var s state
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&s); err != nil {
		return fmt.Errorf("reading the checkpoint: %w", err)
	}
	if !s.consistent() {
		return errors.New("reading the checkpoint: its histograms do not match their bounds")
	}
	r.state = s
	return nil
}

func (s *state) consistent() bool {
	histograms := []Histogram{s.Comparison.Past.Latency, s.Comparison.Latency.Shape, s.Step.Candidate.Latency, s.Step.Stable.Latency}
	for _, stray := range s.Step.Strays {
		histograms = append(histograms, stray.Counts.Latency)
	}
	for _, h := range histograms {
		if len(h.Bounds) != len(h.Within) || !ascending(h.Bounds) {
			return false
		}
	}
	return len(s.Comparison.Latency.Bounds) == len(s.Comparison.Latency.Tests) && ascending(s.Comparison.Latency.Bounds)
}

// ascending reports whether bounds are as a Histogram's must be.
func ascending(bounds []float64) bool {
	last := 0.0
	for _, bound := range bounds {
		if !(bound > last) {
			return false
		}
		last = bound
	}
	return !math.IsInf(last, 1)
}

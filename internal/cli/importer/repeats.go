package importer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/perch-delivery/perch/config"
)

// forever is longer than any release.
const forever = 365 * 24 * time.Hour

// moment is a time within one of the policy's steps. Before any traffic, step is -1.
type moment struct {
	step  int
	after time.Duration
}

// now is the end of the steps so far.
func (r *release) now() moment {
	steps := r.steps()
	if len(steps) == 0 {
		return moment{step: -1}
	}
	return moment{len(steps) - 1, steps[len(steps)-1].For.Get()}
}

// repeat is the schedule of a test that the other tool ran more than once.
type repeat struct {
	at place
	// what starts its notes.
	what  string
	start moment
	// delay is the time until its first run, and span the time from that until its last.
	delay, interval, span time.Duration
	// background means that it ran beside the steps and ended with them. Otherwise its step waited for it.
	background bool
}

// spanOf is the time from the first of count runs to the last. A count of 0 has no end.
func spanOf(count int, interval time.Duration) time.Duration {
	if count <= 0 {
		return forever
	}
	return time.Duration(min(float64(count-1)*float64(interval), float64(forever)))
}

// cuts returns the moments at which a step must start, for a hook that runs once in each step to keep the schedule.
// If there are none that would do, it says why.
func (p repeat) cuts(steps []config.Step) (cuts []moment, whyNot string) {
	switch {
	case p.start.step < 0:
		return nil, "there is no canary step to split here"
	case p.interval <= 0:
		return nil, "its count or interval is not known"
	}
	first, left := p.start.after+p.delay, p.span
	for i := p.start.step; i < len(steps) && left >= 0; i++ {
		length, waits := steps[i].For.Get(), steps[i].Approval || !p.background
		if waits && p.span == forever {
			return nil, "it ran for as long as a step waited"
		}
		for after := first; (waits || after < length) && after-first <= left && len(cuts) <= maxSteps; after += min(p.interval, forever) {
			if after > 0 {
				cuts = append(cuts, moment{i, after})
			}
		}
		if waits {
			break
		}
		left, first = left-max(0, length-first), max(0, first-length)
	}
	return cuts, ""
}

// keepRepeats splits steps, so that each repeated test runs at least as often and as late as it did.
func (r *release) keepRepeats() {
	kept := map[moment]bool{}
	for _, p := range r.repeats {
		cuts, whyNot := p.cuts(r.steps())
		with := maps.Clone(kept)
		for _, cut := range cuts {
			with[cut] = true
		}
		if whyNot == "" && len(r.steps())+len(with) > maxSteps {
			whyNot = "a policy has too few steps for them all"
		}
		if whyNot != "" {
			r.note(Lost, p.at, "%s. A hook runs once in a step, and %s, so the repeats are dropped: use a criterion, or a Job hook that loops", p.what, whyNot)
			continue
		}
		kept = with
		r.note(Changed, p.at, "%s. A hook runs once in a step, so a longer step is split to keep the repeats. Each part needs its own minRequests, and runs every DuringSteps hook", p.what)
	}
	if len(kept) > 0 {
		r.policy.Spec.Canary.Steps = split(r.steps(), kept)
	}
}

// split starts a step with the same traffic at each moment. An approval stays at the end.
func split(steps []config.Step, cuts map[moment]bool) (parts []config.Step) {
	sorted := slices.SortedFunc(maps.Keys(cuts), func(a, b moment) int { return cmp.Compare(a.after, b.after) })
	for i, step := range steps {
		var used time.Duration
		for _, cut := range sorted {
			if cut.step == i {
				part := *step.DeepCopy()
				part.For, part.Approval = config.NewDuration(cut.after-used), false
				parts, used = append(parts, part), cut.after
			}
		}
		step.For = config.NewDuration(max(0, step.For.Get()-used))
		parts = append(parts, step)
	}
	return parts
}

package view

import (
	"fmt"
	"slices"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

const (
	day    = 24 * time.Hour
	period = 30 * day
)

// Figures sum up some services, and their runs of the last 30 days.
type Figures struct {
	Releasing, NeedAttention int
	Promoted, RolledBack     int
	PerDay                   float64
}

// FiguresOf computes each service's frequency over the time that its kept runs cover, but over at least a day.
func FiguresOf(services []Service, now time.Time) Figures {
	var f Figures
	for _, s := range services {
		if s.Active != nil && s.Active.Spec.Rehearsal == nil {
			f.Releasing++
		}
		if s.State.Tone.NeedsPerson() {
			f.NeedAttention++
		}
		since := s.Policy.CreationTimestamp.Time
		releases := slices.DeleteFunc(slices.Clone(s.Records), func(r cluster.Record) bool { return r.Rehearsal })
		if kept := len(releases); kept > 0 && s.Policy.Status.Runs > int64(kept) {
			since = releases[kept-1].Started
		}
		for _, record := range releases {
			switch {
			case now.Sub(record.Started) > period:
			case record.Phase == config.PhasePromoted:
				f.Promoted++
				f.PerDay += float64(day) / float64(min(max(now.Sub(since), day), period))
			case record.Phase == config.PhaseRolledBack:
				f.RolledBack++
			}
		}
	}
	return f
}

// Quantity is a number and its unit, which the page shows in different sizes.
type Quantity struct{ Number, Unit string }

// Frequency is how often a release is promoted.
func (f Figures) Frequency() Quantity {
	switch {
	case f.Promoted == 0:
		return Quantity{Number: "–"}
	case f.PerDay < 1:
		return Quantity{fmt.Sprintf("%.1f", 7*f.PerDay), "a week"}
	}
	return Quantity{fmt.Sprintf("%.1f", f.PerDay), "a day"}
}

// Judged is the number of runs that were promoted or rolled back.
func (f Figures) Judged() int { return f.Promoted + f.RolledBack }

// FailureRate is the share of judged runs that were rolled back.
func (f Figures) FailureRate() Quantity {
	if f.Judged() == 0 {
		return Quantity{Number: "–"}
	}
	return Quantity{fmt.Sprintf("%.3g", 100*float64(f.RolledBack)/float64(f.Judged())), "%"}
}

package main

import (
	"fmt"
	"strings"

	"github.com/perch-delivery/perch/rollout/judge/simulate"
)

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func totals(rules []result, flagger, limit result) string {
	var b strings.Builder
	b.WriteString("| Rule | Healthy rolled back | In the worst kind | Failing caught | Failed requests | Times fewer than Flagger's |\n|---|--:|--:|--:|--:|--:|\n")
	for _, r := range rules {
		fmt.Fprintf(&b, "| %s | %.2f%% | %s | %s | %.0f | %.1f |\n", r.name, 100*r.FalseRollbacks, percent(r.WorstFalse), percent(r.Caught), r.Failed, flagger.Failed/r.Failed)
	}
	fmt.Fprintf(&b, "| %s | | | | %.1f | %.0f |\n", limit.name, limit.Failed, flagger.Failed/limit.Failed)
	return b.String()
}

// kinds writes one table of the healthy kinds, and one of the bad.
func kinds(perch []result, flagger result) string {
	var b strings.Builder
	var perInterval string
	for _, interval := range intervals {
		perInterval += fmt.Sprintf(" %g s |", interval.Seconds())
	}
	table := func(healthy bool, heading string, cell func(simulate.Kind, simulate.Score) string, more func(simulate.Score) string) {
		b.WriteString("\n" + heading + "\n|---" + strings.Repeat("|--:", strings.Count(heading, "|")-2) + "|\n")
		for k, kind := range simulate.Kinds {
			if (kind.Class == simulate.Healthy) != healthy {
				continue
			}
			if b.WriteString("| " + kind.Name); kind.Beyond {
				b.WriteString(" †")
			}
			for _, r := range append(perch[:len(perch):len(perch)], flagger) {
				b.WriteString(" | " + cell(kind, r.scores[k]))
			}
			b.WriteString(" | " + more(perch[0].scores[k]) + " |\n")
		}
	}
	table(true, "| Healthy, and rolled back |"+perInterval+" Flagger's rule | Withdrawn at 1 s | Alerted after promotion at 1 s |",
		func(_ simulate.Kind, s simulate.Score) string { return percent(s.RolledBack) },
		func(s simulate.Score) string { return percent(s.Withdrawn) + " | " + percent(s.Alerted) })
	table(false, "| Bad: caught, and failed requests |"+perInterval+" Flagger's rule | Caught only after promotion at 1 s |",
		func(kind simulate.Kind, s simulate.Score) string {
			if kind.Class == simulate.Slow {
				return percent(s.Caught())
			}
			return fmt.Sprintf("%s, %.0f", percent(s.Caught()), s.Failed)
		},
		func(s simulate.Score) string { return percent(s.Alerted) })
	return b.String()
}

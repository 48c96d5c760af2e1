package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/judge"
	"github.com/perch-delivery/perch/rollout/judge/simulate"
)

// benchSticky prints the tables of sticky clients, and writes them into the docs if dir is set.
func benchSticky(seed uint64, releases int, dir string) error {
	text := stickyTables(seed, releases)
	if fmt.Print(text); dir == "" {
		return nil
	}
	return replaceTables(dir, "<!-- sticky clients, written by make bench-analysis -->\n", "<!-- end of sticky clients -->\n", text)
}

// stickyTables measures sticky steps. A healthy kind is set beside an analysis that does not know of the cookies,
// and a bad one beside a policy without them.
func stickyTables(seed uint64, releases int) string {
	policy := judge.Policy(config.Analysis{})
	measure := func(healthy bool, other simulate.Stickiness) ([]simulate.Kind, [][]simulate.Score) {
		kinds := slices.DeleteFunc(slices.Clone(simulate.StickyKinds), func(k simulate.Kind) bool { return (k.Class == simulate.Healthy) != healthy })
		return kinds, simulate.Scores([]simulate.Rule{
			simulate.WithClients(policy, time.Second, simulate.Sticky), simulate.WithClients(policy, 30*time.Second, simulate.Sticky), simulate.WithClients(policy, time.Second, other),
		}, kinds, seed, releases)
	}
	var b strings.Builder
	kinds, scores := measure(true, simulate.Unaware)
	b.WriteString("| Healthy | Rolled back at 1 s | At 30 s | Without draws, at 1 s | Withdrawn at 1 s | Held at 1 s | Held at 30 s | Minutes at 1 s |\n|---|--:|--:|--:|--:|--:|--:|--:|\n")
	for k, kind := range kinds {
		fast, slow := scores[0][k], scores[1][k]
		fmt.Fprintf(&b, "| %s | %s | %s | %s | %s | %s | %s | %.1f |\n", kind.Name, percent(fast.RolledBack), percent(slow.RolledBack),
			percent(scores[2][k].RolledBack), percent(fast.Withdrawn), percent(fast.Held), percent(slow.Held), fast.Seconds/60)
	}
	b.WriteString("| **All** |")
	for _, rule := range scores {
		fmt.Fprintf(&b, " **%.2f%%** |", 100*simulate.Summarise(kinds, rule).FalseRollbacks)
	}
	b.WriteString(" | | | |\n\n| Bad: rolled back, held, and failed requests | At 1 s | At 30 s | Not sticky, at 1 s | Minutes at 1 s |\n|---|--:|--:|--:|--:|\n")
	kinds, scores = measure(false, simulate.NoCookies)
	for k, kind := range kinds {
		b.WriteString("| " + kind.Name)
		for _, rule := range scores {
			if fmt.Fprintf(&b, " | %s, %s", percent(rule[k].RolledBack), percent(rule[k].Held)); kind.Class != simulate.Slow {
				fmt.Fprintf(&b, ", %.0f", rule[k].Failed)
			}
		}
		fmt.Fprintf(&b, " | %.1f |\n", scores[0][k].Seconds/60)
	}
	return b.String()
}

package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/judge"
	"github.com/perch-delivery/perch/rollout/judge/simulate"
)

const (
	beginWorkers = "<!-- workers, written by make bench-analysis -->\n"
	endWorkers   = "<!-- end of workers -->\n"
)

// benchWorkers prints the tables of workers, and writes them into the docs if dir is set.
func benchWorkers(seed uint64, releases int, dir string) error {
	plain := judge.PodPolicy(config.Analysis{})
	counted := judge.PodPolicy(config.Analysis{Work: &config.Work{Failed: &config.WorkCounter{}}})
	var all [][]simulate.WorkerScore
	for _, setup := range []simulate.WorkerSetup{{Policy: plain}, {Policy: plain, Interval: 30 * time.Second}, {Policy: counted, Interval: 10 * time.Second}, {Policy: counted, Interval: 30 * time.Second}} {
		all = append(all, simulate.WorkerScores(setup, simulate.WorkerKinds, seed, releases))
	}
	text := workerTables(all)
	if fmt.Print(text); dir == "" {
		return nil
	}
	path := filepath.Join(dir, "benchmarks.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginWorkers)
	_, after, found := strings.Cut(rest, endWorkers)
	if !found {
		return fmt.Errorf("%s lacks the comments between which the tables of workers go", path)
	}
	return os.WriteFile(path, []byte(before+beginWorkers+"\n"+text+"\n"+endWorkers+after), 0o644)
}

// workerTables has a column of rollbacks for each setup, and more columns for the last.
func workerTables(all [][]simulate.WorkerScore) string {
	const setups = " No MetricSource | No counter, 30 s | Counter, 10 s | Counter, 30 s |"
	healthy := "| Healthy, and rolled back |" + setups + " Held | Withdrawn | Alerted after promotion | Median minutes | Most often by |\n|---" + strings.Repeat("|--:", 8) + "|---|\n"
	bad := "| Bad, and rolled back |" + setups + " At the first step | Held | Alerted after promotion | Median minutes | Most often by |\n|---" + strings.Repeat("|--:", 8) + "|---|\n"
	totals, counted := make([]float64, len(all)), 0.0
	for k, kind := range simulate.WorkerKinds {
		row, last := "| "+kind.Name, all[len(all)-1][k]
		if kind.Beyond {
			row += " †"
		}
		for _, scores := range all {
			row += " | " + percent(scores[k].RolledBack)
		}
		tail := fmt.Sprintf(" | %s | %.1f | %s |\n", percent(last.Alerted), last.Minutes, commonest(last.Checks))
		if kind.Bad {
			bad += row + " | " + percent(last.AtFirstStep) + " | " + percent(last.Held) + tail
			continue
		}
		if healthy += row + " | " + percent(last.Held) + " | " + percent(last.Withdrawn) + tail; !kind.Beyond {
			counted++
			for i, scores := range all {
				totals[i] += scores[k].RolledBack
			}
		}
	}
	healthy += "| **All but †**"
	for _, total := range totals {
		healthy += fmt.Sprintf(" | **%.2f%%**", 100*total/counted)
	}
	return healthy + " | | | | | |\n\n" + bad
}

func commonest(checks map[string]int) string {
	if len(checks) == 0 {
		return ""
	}
	name := slices.MaxFunc(slices.Sorted(maps.Keys(checks)), func(a, b string) int { return checks[a] - checks[b] })
	return strings.TrimPrefix(name, "compare.")
}

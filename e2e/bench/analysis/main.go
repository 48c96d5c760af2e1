// Command analysis measures the default policy on simulated releases, beside fixed-threshold rules,
// and writes the tables and the plot of docs/benchmarks.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/judge"
	"github.com/perch-delivery/perch/rollout/judge/simulate"
)

// intervals are those at which Perch gets its counts: from the targets themselves, and from three usual settings of Prometheus.
var intervals = []time.Duration{time.Second, 15 * time.Second, 30 * time.Second, time.Minute}

// result is how one rule did.
type result struct {
	name   string
	scores []simulate.Score
	simulate.Summary
}

func main() {
	seed := flag.Uint64("seed", 2026, "seed of the simulation")
	releases := flag.Int("releases", 1000, "releases of each kind; of workers, half as many")
	docs := flag.String("docs", "", "directory in which to update benchmarks.md and its plot")
	onlyWorkers := flag.Bool("workers", false, "play only the releases of workers")
	onlySticky := flag.Bool("sticky", false, "play only the releases with sticky clients")
	flag.Parse()

	if !*onlyWorkers {
		if err := benchSticky(*seed, *releases, *docs); err != nil {
			log.Fatal(err)
		}
	}
	if *onlySticky {
		return
	}

	if err := benchWorkers(*seed, max(1, *releases/2), *docs); err != nil {
		log.Fatal(err)
	}
	if *onlyWorkers {
		return
	}

	var rules []simulate.Rule
	var names []string
	for _, interval := range intervals {
		rules, names = append(rules, simulate.Perch(judge.Policy(config.Analysis{}), interval)), append(names, fmt.Sprintf("Perch, with counts every %g s", interval.Seconds()))
	}
	rules = append(rules, simulate.Flagger.Judge, simulate.Argo.Judge, simulate.Oracle)
	names = append(names, "Flagger tutorial: "+simulate.Flagger.String(), "Argo Rollouts, failureLimit 3: "+simulate.Argo.String(), "The limit: a test that knows both rates")
	fixed := len(rules)
	for _, t := range grid() {
		rules, names = append(rules, t.Judge), append(names, t.String())
	}
	var results []result
	for i, scores := range simulate.Scores(rules, simulate.Kinds, *seed, *releases) {
		results = append(results, result{names[i], scores, simulate.Summarise(simulate.Kinds, scores)})
	}
	perch, flagger, argo, limit, others := results[:len(intervals)], results[fixed-3], results[fixed-2], results[fixed-1], results[fixed:]
	text := totals(slices.Concat(perch, []result{flagger, argo, best(others), safest(others)}), flagger, limit) + kinds(perch, flagger)
	fmt.Print(text)
	if *docs != "" {
		if err := write(*docs, text, plot(perch[0], flagger, best(others), others)); err != nil {
			log.Fatal(err)
		}
	}
}

func grid() (all []simulate.Threshold) {
	for _, limit := range []float64{0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2} {
		for _, window := range []time.Duration{5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute} {
			for _, failures := range []int{1, 2, 3, 5, 10} {
				all = append(all, simulate.Threshold{Limit: limit, Window: window, Failures: failures})
			}
		}
	}
	return all
}

// best is the setting with the fewest wrong verdicts, healthy and failing releases weighing the same.
func best(results []result) result {
	winner := results[0]
	for _, r := range results {
		if r.Caught-r.FalseRollbacks > winner.Caught-winner.FalseRollbacks {
			winner = r
		}
	}
	winner.name = "Best of the grid: " + winner.name
	return winner
}

// safest is the setting that catches most among those that roll back at most 1% of healthy releases.
func safest(results []result) result {
	winner := result{Summary: simulate.Summary{Caught: -1}, name: "none"}
	for _, r := range results {
		if r.FalseRollbacks <= 0.01 && r.Caught > winner.Caught {
			winner = r
		}
	}
	winner.name = "Best of the grid within 1% false rollbacks: " + winner.name
	return winner
}

const (
	begin = "<!-- written by make bench-analysis -->\n"
	end   = "<!-- end of what make bench-analysis writes -->\n"
)

func write(dir, tables, plot string) error {
	return errors.Join(replaceTables(dir, begin, end, tables), os.WriteFile(filepath.Join(dir, "benchmarks-analysis.svg"), []byte(plot), 0o644))
}

// replaceTables puts tables between two comments of benchmarks.md.
func replaceTables(dir, begin, end, tables string) error {
	path := filepath.Join(dir, "benchmarks.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the comments %q and %q, between which the tables go", path, begin, end)
	}
	return os.WriteFile(path, []byte(before+begin+"\n"+tables+"\n"+end+after), 0o644)
}

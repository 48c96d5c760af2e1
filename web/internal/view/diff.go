package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/config"
)

// Changes is how the candidate differs from stable.
type Changes struct {
	Lines []DiffLine
	// Config names the tracked ConfigMaps and Secrets whose contents differ. Those are never read.
	Config []string
}

// DiffLine is one line of the pod template.
type DiffLine struct {
	// Kind is added, removed, same, or gap for lines left out.
	Kind, Text string
}

// contextLines is enough lines around a change to show which container it is in, most of the time.
const contextLines = 12

// ChangesOf compares a run's pod templates.
func ChangesOf(run *config.RolloutRun) (Changes, error) {
	var changes Changes
	stable, candidate := run.Spec.Stable, run.Spec.Candidate
	for _, tracked := range candidate.Config {
		if !slices.Contains(stable.Config, tracked) {
			changes.Config = append(changes.Config, fmt.Sprintf("%s %s", tracked.Kind, tracked.Name))
		}
	}
	before, err := yaml.Marshal(stable.Template)
	if err != nil {
		return changes, err
	}
	after, err := yaml.Marshal(candidate.Template)
	if err != nil {
		return changes, err
	}
	diff, err := udiff.ToUnifiedDiff("", "", string(before), udiff.Lines(string(before), string(after)), contextLines)
	kinds := map[udiff.OpKind]string{udiff.Insert: "added", udiff.Delete: "removed", udiff.Equal: "same"}
	for _, hunk := range diff.Hunks {
		if hunk.FromLine > 1 {
			changes.Lines = append(changes.Lines, DiffLine{"gap", fmt.Sprintf("from line %d", hunk.FromLine)})
		}
		for _, line := range hunk.Lines {
			changes.Lines = append(changes.Lines, DiffLine{kinds[line.Kind], strings.TrimSuffix(line.Content, "\n")})
		}
	}
	return changes, err
}

package lint

import (
	"cmp"
	"slices"

	"github.com/perch-delivery/perch/internal/manifest"
)

// Report is the verdict on some files. Its JSON form is the output of `perch lint -o json`.
type Report struct {
	// Checked counts Perch's objects, and Skipped all others.
	Checked  int       `json:"checked"`
	Skipped  int       `json:"skipped"`
	Problems []Problem `json:"problems"`
}

// All checks those of the objects that are Perch's, and reports them with the faults that reading met.
func All(objects []manifest.Object, faults []*manifest.Error) Report {
	report := Report{Problems: []Problem{}}
	for _, o := range objects {
		if !Ours(o) {
			report.Skipped++
			continue
		}
		_, problems := Check(o)
		report.Checked, report.Problems = report.Checked+1, append(report.Problems, problems...)
	}
	for _, fault := range faults {
		report.Problems = append(report.Problems, Problem{Position: fault.Position, Message: fault.Message})
	}
	slices.SortStableFunc(report.Problems, func(a, b Problem) int { return cmp.Compare(a.File, b.File) })
	return report
}

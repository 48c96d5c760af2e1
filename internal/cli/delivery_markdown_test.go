package cli

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/perch-delivery/perch/config"
)

// outsideCode returns what CommonMark would read as markup: all but fenced blocks and code spans.
func outsideCode(markdown string) (outside string, closed bool) {
	closingFence, ticks := regexp.MustCompile("^ {0,3}```+ *\n$"), regexp.MustCompile("`+")
	var b strings.Builder
	fenced := false
	for line := range strings.Lines(markdown) {
		if fenced || line == "```diff\n" {
			fenced = !closingFence.MatchString(line)
			continue
		}
		runs, from := ticks.FindAllStringIndex(line, -1), 0
		for len(runs) > 0 {
			opening := runs[0]
			runs = runs[1:]
			if i := slices.IndexFunc(runs, func(run []int) bool { return run[1]-run[0] == opening[1]-opening[0] }); i >= 0 {
				b.WriteString(line[from:opening[0]])
				from, runs = runs[i][1], runs[i+1:]
			}
		}
		b.WriteString(line[from:])
	}
	return b.String(), !fenced
}

func TestAnyTextStaysTextAndFitsAComment(t *testing.T) {
	pieces := []string{"`", "```", "\n```\n", "\r", "\n", " ", "@team", "<img>", "[x](y)", "|", "\\", "\u202e", "\x1b[2J", "\xff", "😀"}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 40 {
		text := func() string {
			if round < len(pieces) {
				return "<" + strings.Repeat(pieces[round], 600) + "@"
			}
			var b strings.Builder
			for range random.IntN(1 << random.IntN(8)) {
				b.WriteString(pieces[random.IntN(len(pieces))])
			}
			return b.String()
		}
		d := delivered("a+ pinned")
		plan := d.Status.Plan
		d.Name, d.Spec.Pinned.Source, plan.ID, plan.Summary, plan.HelmAction = text(), text(), text(), text(), text()
		plan.Commit = config.Commit{ID: text(), Author: text(), Subject: text()}
		for i := range 24 {
			change := deployment(text(), []config.Action{config.ActionReplace, config.ActionDelete}[i%2], config.FieldChange{Path: text(), From: text(), To: text()})
			change.Rollouts, change.Restarts, change.Note = []string{text()}, true, text()
			plan.Changes, plan.Refusals = append(plan.Changes, change), append(plan.Refusals, text())
		}
		markdown := markdownOf(reportOf(d, plan, fromSource))
		outside, closed := outsideCode(markdown)
		if !closed || strings.ContainsAny(outside, "`@<[|\\😀") || strings.ContainsAny(markdown, "\r\x1b\u202e") || !utf8.ValidString(markdown) || len(markdown) > markdownLimit {
			t.Fatalf("round %d: %d bytes, and outside code:\n%s", round, len(markdown), outside)
		}
	}
}

func TestALongPlanGivesUpFieldsBeforeObjects(t *testing.T) {
	for objects, want := range map[int]string{3: "field29: 2", 150: "and 25 more fields", 500: "prod/app499\n", 5000: "more objects\n```"} {
		d := delivered("a+")
		var fields []config.FieldChange
		for i := range 30 {
			fields = append(fields, config.FieldChange{Path: fmt.Sprint("spec.field", i), From: "1", To: "2"})
		}
		for i := range objects {
			d.Status.Plan.Changes = append(d.Status.Plan.Changes, deployment(fmt.Sprint("app", i), config.ActionChange, fields...))
		}
		d.Status.Plan.Changes = append(d.Status.Plan.Changes, deployment("last", config.ActionDelete))
		got := markdownOf(reportOf(d, d.Status.Plan, fromSource))
		if len(got) > markdownLimit || !strings.Contains(got, want) || !strings.Contains(got, "- `Deployment prod/last`") || strings.Contains(got, "Cut short") != (objects > 3) {
			t.Errorf("%d objects: want %q in %d bytes, which end:\n%s", objects, want, len(got), got[len(got)-300:])
		}
	}
}

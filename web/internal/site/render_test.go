package site

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/podlogs"
	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

// everyPage puts the text into each field that a user, a workload or a repository can write.
func everyPage(t *testing.T, text string) []page {
	commit := config.Commit{ID: text, Author: text, Subject: text}
	run, policy := newRun()
	run.Spec.Origin, run.Spec.Approvals = &config.Origin{Delivery: text, Commit: commit}, []config.Approval{{Step: 2, By: text}}
	run.Spec.Candidate = config.Revision{Hash: text, Images: []string{text}, Config: []config.ConfigCopy{{Kind: "ConfigMap", Name: text}}}
	run.Spec.Candidate.Template.Annotations, run.Spec.Policy.Analysis.Queries = map[string]string{"note": text}, map[string]string{text: "up"}
	run.Status.Verdict, run.Status.Steps[0].Result = &config.Verdict{Outcome: config.PhaseRolledBack, Check: text, Message: text + " `" + text + "`"}, text
	run.Status.Hooks = []config.HookStatus{{Name: text, Message: text}}
	run.Status.Measurements = &config.Measurements{Checks: []config.CheckStatus{{Name: text, Message: text}}, Candidate: config.VersionMeasurements{P99: text}}
	policy.Status.Rejected = &config.Rejection{Run: run.Name, Revision: run.Spec.Candidate, Message: text}
	policy.Status.Conditions = []metav1.Condition{{Type: config.ConditionStalled, Status: metav1.ConditionTrue, Reason: text, Message: text}}

	changes, logs := runTab(run, policy, "changes", true), runTab(run, policy, "logs", true)
	content := changes.Content.(runContent)
	if _, err := changesTab(visit{}, &content); err != nil {
		t.Fatal(err)
	}
	content.Logs = []versionLogs{
		{Logs: cluster.Logs{Excerpts: []podlogs.Excerpt{{Pod: text, Container: text, Text: text, Error: text}}}, Version: text}, {Logs: cluster.Logs{Err: errors.New(text)}},
	}
	changes.Content, logs.Content = content, content

	records := []cluster.Record{{Namespace: "shop", Name: run.Name, Change: text, Why: text}}
	services := overview{Services: []view.Service{view.ServiceOf(policy, nil, records, cluster.Listing{})}}
	runs, typed := history{Entries: view.History(records, cluster.Listing{}, cluster.Listing{})}, filter{Namespace: text, Text: text}

	d, ref := newDelivery(config.ConditionStalled, text), config.ObjectRef{Kind: text, Namespace: text, Name: text}
	d.Spec.Path, d.Spec.Source.Git.URL, d.Spec.Pinned, d.Status.Conditions[0].Message = text, text, &config.SourceRevision{Source: text}, text
	d.Status.Drift = []config.Change{{ObjectRef: ref, Note: text, Fields: []config.FieldChange{{Path: text, From: text, To: text}}}}
	d.Status.Plan = &config.DeliveryPlan{Summary: text, Commit: commit, Changes: d.Status.Drift, Refusals: []string{text}}
	d.Status.Resources, d.Status.History[0].Commit, d.Status.History[0].Message = []config.Resource{{ObjectRef: ref, Message: text}}, commit, text
	pipeline := pipelineWith(text)
	services.Pipelines = view.Pipelines([]config.Pipeline{*pipeline}, nil)
	return []page{
		pipelineIn(pipeline, true),
		runTab(run, policy, "progress", true), changes, logs,
		{template: "overview", Filter: typed, Content: services}, {template: "history", Filter: typed, Content: runs}, {template: "service", Content: serviceContent{services, runs}},
		{template: "deliveries", Content: deliveryList(view.Deliveries([]config.Delivery{*d}, cluster.Listing{}, nil))},
		{template: "delivery", Content: view.InFull(cluster.Delivered{Delivery: d})},
		{template: "notice", Title: text, User: text, Content: notice{Text: text, Link: "/"}},
	}
}

func TestHostileTextStaysText(t *testing.T) {
	// Without the values of their attributes, the tags are the page's structure.
	structure := func(markup string) []string {
		return tags.FindAllString(regexp.MustCompile(`="[^"]*"`).ReplaceAllString(markup, ""), -1)
	}
	harmless := everyPage(t, "MARK?")
	if len(harmless) != len(pages.templates) {
		t.Fatalf("the test covers %d of %d pages", len(harmless), len(pages.templates))
	}
	for _, hostile := range []string{`<img src=x onerror=alert(1)>MARK`, `" onmouseover="MARK`, `'><!--MARK`, `javascript:MARK`, "\u202eMARK\u2066", "\x1bMARK\x07"} {
		for i, p := range everyPage(t, hostile) {
			markup := rendered(t, p)
			if !strings.Contains(markup, "MARK") || !slices.Equal(structure(markup), structure(rendered(t, harmless[i]))) {
				t.Errorf("%s: %q is not shown, or has changed the markup", p.template, hostile)
			}
			if strings.ContainsAny(markup, "\u202e\u2066\x1b\x07") || strings.Contains(markup, `href="javascript`) {
				t.Errorf("%s: %q has become a link, or can disguise the text around it", p.template, hostile)
			}
		}
	}
}

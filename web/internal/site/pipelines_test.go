package site

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/view"
)

// newPipeline has release 3 baking in staging, 2 waiting for approval before production, and 1 in production.
func newPipeline() *config.Pipeline {
	at := new(metav1.Time(*ago(600)))
	passed := func(name string) config.ReleaseStage {
		return config.ReleaseStage{Name: name, StartedAt: at, PassedAt: at}
	}
	commit := func(id, subject string) config.Commit {
		return config.Commit{ID: id, Subject: subject, Author: "Payments team"}
	}
	const approval = "it waits for approval for stage production: run `perch approve pipeline/store -n shop --release 2 --stage production`"
	p := &config.Pipeline{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "store", UID: "u2"}}
	p.Spec.Stages = []config.Stage{{Name: "staging", Bake: config.NewDuration(10 * time.Minute)}, {Name: "production", Approval: true, MaxParallel: 2}}
	p.Status = config.PipelineStatus{
		Conditions: []metav1.Condition{{Type: config.ConditionReconciling, Status: metav1.ConditionTrue, Reason: config.ReasonBaking, Message: "release 3 bakes"}},
		Stages: []config.StageStatus{
			{Name: "staging", Release: 3, Reason: config.ReasonBaking, Message: "it is healthy, and bakes until 12:05", Total: 1,
				Deliveries: []config.StageDeliveryStatus{{DeliveryRef: config.DeliveryRef{Namespace: "staging", Name: "store"}, Release: 3, State: config.AssignmentBaking}}},
			{Name: "production", Release: 1, Next: 2, Reason: config.ReasonAwaitingApproval, Message: approval, Total: 1, Healthy: 1,
				Deliveries: []config.StageDeliveryStatus{{DeliveryRef: config.DeliveryRef{Cluster: "eu", Namespace: "shop", Name: "store"}, Release: 1, State: config.AssignmentHealthy}}},
		},
		Releases: []config.PipelineRelease{
			{Number: 3, Commit: commit("c0ffee3", "Round totals"), FoundAt: *at, State: config.ReleaseProgressing, Reason: config.ReasonBaking,
				Stages: []config.ReleaseStage{{Name: "staging", StartedAt: at}}},
			{Number: 2, Commit: commit("9fceb02", "Cache prices"), FoundAt: *at, State: config.ReleaseProgressing, Reason: config.ReasonAwaitingApproval, Message: approval,
				Stages: []config.ReleaseStage{passed("staging")}},
			{Number: 1, Commit: commit("1a2b3c4", "Add the store"), FoundAt: *at, State: config.ReleaseReleased, Stages: []config.ReleaseStage{{Name: "staging", Skipped: true}, passed("production")},
				Commands: []config.PipelineCommand{{Action: config.PipelineHotfix, Stage: "production", By: "oidc:on-call", Reason: "Incident 4711", At: *ago(500)}}},
		},
	}
	return p
}

// pipelineWith puts the text into each field that a repository, a member cluster or a person can write.
func pipelineWith(text string) *config.Pipeline {
	p := newPipeline()
	status := &p.Status
	status.Conditions[0].Message, status.Problems = text, []config.DeliveryProblem{{Event: config.EventPipelineStalled, Message: text}}
	for i := range status.Releases {
		r := &status.Releases[i]
		r.Commit, r.Message, r.Revision.Images = config.Commit{ID: text, Author: text, Subject: text}, text, []config.ImageTag{{Name: text, Tag: text}}
		r.Commands = []config.PipelineCommand{{Action: config.PipelineAbort, By: text, Reason: text}}
	}
	for i := range status.Stages {
		s := &status.Stages[i]
		s.Message, s.Deliveries[0].State, s.Deliveries[0].Message = text+" `"+text+"`", config.AssignmentFailed, text
	}
	return p
}

func pipelineIn(p *config.Pipeline, mayApprove bool) page {
	return page{template: "pipeline", Content: pipelineContent{view.PipelineOf(p), pipelinePath(p), mayApprove}}
}

func TestThePipelinePageInEachState(t *testing.T) {
	type pipeline = config.Pipeline
	const approve = `action="/pipelines/shop/store/approve"`
	approved := func(p *pipeline) {
		p.Spec.Commands = []config.PipelineCommand{{Action: config.PipelineApprove, Release: 2, Stage: "production"}}
	}
	for name, c := range map[string]struct {
		change      func(*pipeline)
		needsPerson bool
		want, never string
	}{
		"new": {func(p *pipeline) { p.Status = config.PipelineStatus{} }, false, "Pending|perch doctor", `id="releases"|` + approve},
		"awaiting approval": {func(*pipeline) {}, true,
			"staging Baking bake 10m Release 3 c0ffee3 Round totals|0 of 1 healthy|approval · 2 at a time Release 1 1a2b3c4|1 of 1 healthy|Release 2 is next 9fceb02|" +
				`Approve release 2 for production|name="uid" value="u2"|name="release" value="2"|name="stage" value="production"|` + approve +
				"|staging skipped|sent to stage production as a hotfix by oidc:on-call: Incident 4711", "Approve release 3|in cluster eu"},
		"just approved": {approved, false, "Release 2 is next", "Approve release"},
		"paused":        {func(p *pipeline) { approved(p); p.Spec.Paused = true }, true, "Baking Paused", approve},
		"outside a window": {func(p *pipeline) {
			p.Status.Stages[1].Reason, p.Status.Releases[1].Reason = config.ReasonOutsideWindow, config.ReasonOutsideWindow
		}, true, `production Outside window|class="card stage waiting"`, approve},
		"a silent cluster": {func(p *pipeline) {
			p.Status.Stages[1].Total, p.Status.Stages[1].Deliveries[0].State = 30, config.AssignmentSilent
		}, true, "shop/store in cluster eu Silent|and up to 29 more", `href="/deliveries/`},
		"failed": {func(p *pipeline) {
			approved(p)
			p.Status.Conditions[0].Type, p.Status.Conditions[0].Reason = config.ConditionStalled, config.ReasonDeliveryFailed
			p.Status.Problems = []config.DeliveryProblem{{Event: config.EventPipelineStalled, Reason: config.ReasonSourceFailed, Message: "the source is down"}}
			r := &p.Status.Releases[0]
			r.State, r.Reason, r.TakenBack, r.Failure = config.ReleaseFailed, config.ReasonDeliveryFailed, true, &config.ReleaseFailure{Stage: "staging"}
			p.Status.Stages[0].Deliveries[0].State = config.AssignmentFailed
		}, true, `class="verdict bad"|the source is down|Failed, taken back|staging failed|href="/deliveries/staging/store"`, "staging under way"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPipeline()
			c.change(p)
			expect(t, rendered(t, pipelineIn(p, true)), c.want, c.never)
			home := overview{Pipelines: view.Pipelines([]config.Pipeline{*p}, nil)}
			if home.Figures.AddPipelines(home.Pipelines); (home.Figures.NeedAttention == 1) != c.needsPerson {
				t.Errorf("the figures are %+v", home.Figures)
			}
			expect(t, rendered(t, page{template: "overview", Content: home}), `href="/pipelines/shop/store"|of 1 in all`, "No service|Recent runs")
		})
	}
	expect(t, rendered(t, pipelineIn(newPipeline(), false)), "Your roles lack “approve”|disabled>Approve release 2", `method="post"`)
}

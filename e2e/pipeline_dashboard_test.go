package e2e

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/perch-delivery/perch/config"
)

func TestTheDashboardApprovesTheReleaseThatItShowsInThePersonsName(t *testing.T) {
	s := newPipelineScenario(t, "staging", "production")
	s.spec.Stages[1].Approval = true
	group := config.GroupVersion.Group
	grant(s.scenario, "Group", "oidc:pipeline-readers", false, allow(group, "pipelines", "get list patch"))
	grant(s.scenario, "Group", "oidc:pipeline-approvers", false, allow(group, "pipelines", "get list patch approve"))
	account := s.newTenant("dashboard")
	grant(s.scenario, "User", account.name, true, chartsDashboardRules(s.scenario)...)
	first := s.commit("Add the shop", s.version("1"))
	s.begin()
	s.waitRelease(1, config.ReasonAwaitingApproval)
	s.refusedWith(account.merge(s.pipeline(), order(config.PipelineAbort, 1, "")), `the verb "abort"`)

	d, provider := startSignOnDashboard(s.scenario, account.name)
	path := "/pipelines/" + s.namespace + "/shop"
	signIn := func(name string) (visitor, string) {
		provider.expect(name, "pipeline-"+name+"s")
		v := s.newVisitor()
		return v, v.gets(http.StatusOK, d.home, nil)
	}
	page := d.home + path

	approver, home := signIn("approver")
	s.contains(home, path, "Awaiting approval")
	s.contains(approver.gets(http.StatusOK, page, nil), first[:12], "Approve release 1 for production")
	form := approver.formOn(page)

	stranger, home := signIn("stranger")
	s.lacks(home, path)
	stranger.gets(http.StatusForbidden, page, nil)
	stranger.gets(http.StatusForbidden, page+"/approve", form)
	reader, _ := signIn("reader")
	s.contains(reader.gets(http.StatusOK, page, nil), "Your roles lack")
	s.contains(reader.gets(http.StatusForbidden, page+"/approve", form), `the verb "approve"`)
	approver.gets(http.StatusConflict, page+"/abort", form)
	approver.gets(http.StatusConflict, page+"/approve", url.Values{"uid": form["uid"]})
	s.contains(approver.gets(http.StatusConflict, page+"/approve", url.Values{"uid": {"another"}, "release": form["release"], "stage": form["stage"]}), "nothing was changed")
	equal(s, "commands so far", len(s.pipeline().Spec.Commands), 0)

	// A newer release arrives while the question is open.
	s.push("Release 2", s.version("2"))
	s.waitRelease(2, config.ReasonAwaitingApproval)
	approver.gets(http.StatusOK, page+"/approve", form)
	equal(s, "who approved", s.waitReleased(1).Commands[0].By, "oidc:approver@example.com")
	equal(s, "the version in production", s.versionIn("production"), "1")
	s.contains(approver.gets(http.StatusOK, page, nil), "approved for stage production by oidc:approver@example.com", "Approve release 2 for production")
}

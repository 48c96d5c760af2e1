package e2e

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// A visitor uses the dashboard without a browser.
type visitor struct {
	s *scenario
	*http.Client
}

func (s *scenario) newVisitor() visitor {
	jar, err := cookiejar.New(nil)
	s.must(err)
	return visitor{s, &http.Client{Jar: jar}}
}

// gets opens a page, or with a form posts it, and expects that status.
func (v visitor) gets(status int, address string, form url.Values) string {
	v.s.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(v.s.ctx, method, address, strings.NewReader(form.Encode()))
	v.s.must(err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := v.Do(request)
	v.s.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	v.s.must(err)
	if response.StatusCode != status {
		v.s.Errorf("%s %s: got %d, want %d: %s", method, address, response.StatusCode, status, body)
	}
	return html.UnescapeString(string(body))
}

// formOn gives what a button on a run's page would post.
func (v visitor) formOn(page string) url.Values {
	v.s.Helper()
	form := url.Values{}
	for _, field := range regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`).FindAllStringSubmatch(v.gets(http.StatusOK, page, nil), -1) {
		form.Add(field[1], field[2])
	}
	return form
}

func TestTheDashboardsAccountCanDoNoMoreThanItsPages(t *testing.T) {
	s := newScenario(t)
	const group = "perch.delivery"
	read, other := allow(group, "rolloutpolicies rolloutruns", "get list"), s.otherNamespace()
	grant(s, "Group", "oidc:readers", false, read, allow(group, "rolloutruns", "patch"))
	grant(s, "Group", "oidc:approvers", false, read, allow(group, "rolloutruns", "patch approve"), allow("", "pods/log", "get"))
	account := s.newTenant("dashboard")
	grant(s, "User", account.name, true, chartsDashboardRules(s)...)
	s.apply(&config.RolloutPolicy{ObjectMeta: channelTo(other, "hidden", "").ObjectMeta, Spec: config.RolloutPolicySpec{Service: "hidden"}})
	s.steps(gated(25), gated(50))
	s.start()
	s.setImage("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)

	for _, action := range []authorizationv1.ResourceAttributes{
		{Verb: "impersonate", Resource: "users", Name: "admin"}, {Verb: "impersonate", Resource: "groups", Name: "oidc:approvers"},
		{Verb: "impersonate", Resource: "serviceaccounts"}, {Verb: "get", Resource: "secrets"}, {Verb: "get", Resource: "configmaps"},
		{Verb: "list", Resource: "pods"}, {Verb: "get", Resource: "pods", Subresource: "log"}, {Verb: "patch", Group: "apps", Resource: "deployments"},
		{Verb: "patch", Group: group, Resource: "rolloutpolicies"}, {Verb: "delete", Group: group, Resource: "rolloutruns"},
	} {
		action.Namespace = s.namespace
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &action}}
		s.must(account.Create(s.ctx, review))
		equal(s, "the account may "+action.String(), review.Status.Allowed, false)
	}
	s.refusedWith(account.merge(s.run(1), `{"spec":{"promote":true}}`), `the verb "promote"`)

	// All verbs in a user's own namespace give no right in another namespace.
	owner, signed := s.newTenant("owner"), s.run(1)
	owner.gets(s.namespace, "*", group, "*")
	s.must(owner.Patch(s.ctx, signed, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"approvals":[{"step":1}]}}`)),
		client.FieldOwner(keys.RelayManager+"oidc:boss"), client.DryRunAll))
	equal(s, "the signature", signed.Spec.Approvals[0].By, owner.name)

	d, provider := startSignOnDashboard(s, account.name, "--oidc-allowed-users", "stranger@example.com,reader@example.com,approver@example.com")
	signIn := func(status int, name string, groups ...string) (visitor, string) {
		provider.expect(name, groups...)
		v := s.newVisitor()
		return v, v.gets(status, d.home, nil)
	}
	page, form := d.run(s, 1), url.Values{"step": {"1"}, "uid": {string(s.run(1).UID)}}

	_, home := signIn(http.StatusForbidden, "unlisted", "approvers")
	s.contains(home, "not among the dashboard's allowed users")
	stranger, home := signIn(http.StatusOK, "stranger", "system:masters")
	s.lacks(home, s.namespace, other)
	stranger.gets(http.StatusForbidden, page, nil)
	stranger.gets(http.StatusForbidden, page+"/approve", form)

	reader, home := signIn(http.StatusOK, "reader", "readers")
	s.contains(home, s.namespace)
	s.lacks(home, other)
	for _, path := range []string{"/?namespace=" + other, "/services/" + other + "/hidden", "/deliveries?namespace=" + s.namespace} {
		reader.gets(http.StatusForbidden, d.home+path, nil)
	}
	logs := reader.gets(http.StatusOK, page+"/logs", nil)
	s.contains(logs, "pods/log")
	s.lacks(logs, "listening on")
	s.contains(reader.gets(http.StatusForbidden, page+"/approve", form), `the verb "approve"`)

	approver, _ := signIn(http.StatusOK, "approver", "approvers")
	s.contains(approver.gets(http.StatusOK, page+"/logs", nil), "starting version v1", "starting version v2")
	approver.gets(http.StatusForbidden, page+"/abort", form)
	equal(s, "commands so far", s.run(1).Spec.Commands, config.Commands{})
	approver.gets(http.StatusOK, page+"/approve", approver.formOn(page))
	equal(s, "who approved", s.run(1).Spec.Approvals[0].By, "oidc:approver@example.com")
}

func TestACommandNeverReachesAnotherRunOfTheSameName(t *testing.T) {
	s := newScenario(t)
	s.Deployment.Spec.Replicas = new(int32(1))
	s.startAwaitingApproval(50)
	page, v := startDashboard(s).run(s, 1), s.newVisitor()
	old, openDialog := s.run(1), v.formOn(page)
	s.invoke("status", "checkout").exits(0, "perch approve checkout -n "+s.namespace+" --run-uid "+string(old.UID))

	s.setImage("v1")
	s.waitPhase(1, config.PhaseSuperseded)
	s.kubectl("delete", "rolloutpolicy", "checkout")
	s.eventually("the old run to go", func() bool { return !s.exists(old.DeepCopy()) })
	s.attach()
	s.setImage("v3")
	current := s.waitReason(1, config.ReasonAwaitingApproval)

	for _, command := range []string{"approve", "abort"} {
		s.contains(v.gets(http.StatusConflict, page+"/"+command, openDialog), "nothing was changed")
		v.gets(http.StatusConflict, page+"/"+command, url.Values{"step": {"1"}})
	}
	for _, command := range []string{"approve", "promote", "pause", "abort"} {
		s.invoke(command, "checkout", "--run-uid", string(old.UID)).exits(1, "nothing was changed")
	}
	equal(s, "commands so far", s.run(1).Spec.Commands, config.Commands{})
	s.invoke("approve", "checkout", "--run-uid", string(current.UID)).exits(0, "approved")
}

package e2e

import (
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// allow lets a user read Perch's objects, patch runs and Deployments, and use the verbs on runs.
func (s *scenario) allow(user string, verbs ...string) {
	s.Helper()
	named := metav1.ObjectMeta{Namespace: s.namespace, Name: user}
	group := []string{config.GroupVersion.Group}
	s.apply(&rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{
		{APIGroups: group, Resources: []string{"rolloutpolicies", "rolloutruns"}, Verbs: []string{"get", "list", "watch"}},
		{APIGroups: group, Resources: []string{"rolloutruns"}, Verbs: append(verbs, "patch")},
		{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"get", "patch"}},
	}}, &rbacv1.RoleBinding{ObjectMeta: named,
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: user},
		Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: "User", Name: user}},
	})
}

// deploy applies the user's manifest with demo:TAG, server-side. A conflict fails the test.
func (s *scenario) deploy(tag string) {
	s.Helper()
	s.Container().Image = "demo:" + tag
	s.apply(s.Deployment)
}

func TestCommandsFollowARelease(t *testing.T) {
	s := newScenario(t)
	s.policy.Name = "shop"
	s.steps(timed(25, 2*time.Second), gated(50))
	s.start()
	s.invoke("wait", "shop").exits(0, "shop is ready")
	s.invoke("history").exits(0, "No run is on record")
	s.invoke("status", "shp").exits(1, `did you mean "shop"?`)
	s.invoke("abort", "shop").exits(1, "no run to abort")
	watch := s.invokeInBackground("status", "shop", "--watch").prints("Guarding")

	proxy, err := lab.NewProxy(s.cluster.Config.Host)
	s.must(err)
	defer proxy.Close()
	server, err := url.Parse(s.cluster.Config.Host)
	s.must(err)
	s.setImage("v2")
	wait := s.invokeInBackground("wait", "checkout", "--server", proxy.URL, "--tls-server-name", server.Hostname()).prints("Started")
	proxy.Off()
	s.invoke("pause", "shop").exits(0, "paused")
	s.waitReason(1, "Paused")
	s.invoke("resume", "shop").exits(0, "resumed")
	s.waitReason(1, config.ReasonAwaitingApproval)
	proxy.On()

	s.invoke("wait", "shop", "--timeout", "1s").exits(3, "timed out", "needs approval")
	status := s.invoke("status", "checkout").exits(0, "demo:v1 → demo:v2", "50% to the candidate", "perch approve shop -n "+s.namespace).text
	s.matches(status, `(?s)25% of traffic +2s +passed.*candidate +[1-9]\d* +0 +0% +100%.*compare.errors +Passing`)
	s.matches(s.invoke("status", "-A").exits(0).text, s.namespace+` +shop +AwaitingApproval +demo:v1 +50% +shop-1`)
	s.invoke("approve", "shop").exits(0, "step 2 of demo:v2 is approved by admin")
	wait.exits(0, "shop-1 (demo:v2) was promoted")
	s.waitStable("v2")

	s.must(watch.prints("demo:v2 is stable").cmd.Process.Signal(os.Interrupt))
	s.matches(watch.exits(0).text, `(?s)Started.*Step 2/2 50%.*approved by admin.*Verdict +promote.*Promoted +demo:v2 has all traffic`)
	s.matches(s.invoke("history", "shop").exits(0).text, `shop +1 +demo:v1 → demo:v2 +Promoted`)
	var history struct{ Items []config.RolloutRun }
	s.must(json.Unmarshal([]byte(s.invoke("history", "-o", "json").exits(0).stdout), &history))
	equal(s, "the run in JSON", []string{history.Items[0].Kind, string(history.Items[0].Status.Phase)}, []string{"RolloutRun", "Promoted"})
	s.invoke("status", "shop", "-o", "yaml").exits(0, "kind: RolloutPolicy", "kind: RolloutRun")
	s.invoke("abort", "shop").exits(1, "perch undo shop")
	s.matches(s.perch("__complete", "abort", "--kubeconfig", s.cluster.Kubeconfig, "-n", s.namespace, "").exits(0).stdout, `^shop\n`)
	s.noRequestFailed()
}

func TestCommandsNeedTheirVerbs(t *testing.T) {
	s := newScenario(t)
	s.allow("approver", "approve")
	s.allow("bystander")
	s.steps(gated(25), timed(25, time.Second), gated(50))
	s.start()
	s.setImage("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)

	s.invoke("approve", "checkout", "--as", "bystander").exits(1, `the verb "approve"`)
	for _, verb := range []string{"promote", "pause", "abort"} {
		s.invoke(verb, "checkout", "--as", "approver").exits(1, `the verb "`+verb+`"`)
	}
	s.invoke("approve", "checkout", "--step", "2").exits(1, "asks for no approval")
	equal(s, "commands after refusals", s.run(1).Spec.Commands, config.Commands{})

	before := time.Now().Truncate(time.Second)
	s.invoke("approve", "checkout", "--step", "3", "--as", "approver").exits(0, "approved by approver")
	equal(s, "reason after approving a later step", s.run(1).Status.Reason, config.ReasonAwaitingApproval)
	s.kubectl("patch", "rolloutrun", "checkout-1", "--as", "approver", "--type", "merge",
		"-p", `{"spec":{"approvals":[{"step":1,"by":"someone-else","at":"2001-01-01T00:00:00Z"},{"step":3,"by":"someone-else"}]}}`)
	run := s.waitPhase(1, config.PhasePromoted)
	equal(s, "approvals", len(run.Spec.Approvals), 2)
	for _, approval := range run.Spec.Approvals {
		if approval.By != "approver" || approval.At.Time.Before(before) || approval.At.After(time.Now()) {
			s.Errorf("the approval is %+v", approval)
		}
	}
	s.waitStable("v2")

	s.invoke("undo", "checkout", "--as", "approver").exits(1, "verb promote", "nothing was changed")
	equal(s, "image after a refused undo", s.getDeployment().Spec.Template.Spec.Containers[0].Image, "demo:v2")
	s.noRequestFailed()
}

func TestCommandsAbortRetryAndPromote(t *testing.T) {
	s := newScenario(t)
	s.policy.Spec.HistoryLimit = 1
	s.startAwaitingApproval(50)
	s.invoke("retry", "checkout").exits(1, "nothing to retry")
	wait := s.invokeInBackground("wait", "checkout").prints("needs approval")
	s.invoke("abort", "checkout").exits(0, "rolling back to demo:v1")
	wait.exits(2, "was rolled back: aborted by command")
	s.waitRolledBackTo("v1")
	s.invoke("wait", "checkout").exits(2, "aborted by command")
	s.invoke("status", "checkout").exits(0, "perch retry checkout", "perch undo checkout")

	s.invoke("retry", "checkout").exits(0, "trying demo:v2 again")
	wait = s.invokeInBackground("wait", "checkout").prints("checkout-2")
	s.invoke("abort", "checkout").exits(0)
	wait.exits(2, "checkout-2 (demo:v2) was rolled back")

	s.kubectl("delete", "rolloutrun", "checkout-2")
	s.invoke("retry", "checkout").exits(0, "trying demo:v2 again")
	wait = s.invokeInBackground("wait", "checkout").prints("checkout-3")
	s.invoke("promote", "checkout").exits(0)
	wait.exits(0, "promoted by command")
	s.waitStable("v2")
	s.eventually("the history to be cut to one run", func() bool { runs := s.runs(); return len(runs) == 1 && runs[0].Spec.Number == 3 })
	s.noRequestFailed()
}

func TestCommandWaitTellsSupersededAndStalledFromSuccess(t *testing.T) {
	s := newScenario(t)
	s.startAwaitingApproval(50)
	wait := s.invokeInBackground("wait", "checkout").prints("needs approval")
	s.invoke("undo", "checkout").exits(0, "back at demo:v1", "checkout-1 ends")
	wait.exits(4, "superseded")
	s.invoke("wait", "checkout").exits(0, "demo:v1 is stable")
	s.waitStable("v1")
	s.started("v1", 4)

	s.kubectl("rollout", "pause", "deployment/checkout")
	s.invoke("resume", "checkout").exits(1, "kubectl rollout resume deployment/checkout")
	s.invoke("restart", "checkout").exits(1, "kubectl rollout resume deployment/checkout")
	s.kubectl("rollout", "resume", "deployment/checkout")

	s.policy.Spec.Analysis.Source = "missing"
	s.apply(s.policy)
	s.invoke("wait", "checkout").exits(5, "MetricSource missing does not exist")
	s.noRequestFailed()
}

func TestCommandsRestartAndUndoWhileHeld(t *testing.T) {
	slow(t)
	s := newScenario(t)
	s.Deployment.Spec.Replicas = new(int32(2))
	s.steps(gated(50))
	s.Container().Env = []corev1.EnvVar{{Name: "ONLY_IN_V1", Value: "1"}}
	s.start()
	s.Container().Env = nil
	s.deploy("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.command(1, `{"abort":true}`)
	s.waitRolledBackTo("v1")
	rejected, old := s.getDeployment().Spec.Template, podNames(s.livePods())

	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "checkout"},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: s.Deployment.Spec.Selector, MaxUnavailable: new(intstr.FromInt(0))}}
	s.apply(budget)
	s.eventually("the budget to be counted", func() bool { return get(s, "checkout", &policyv1.PodDisruptionBudget{}).Status.ExpectedPods == 2 })
	restart := s.invokeInBackground("restart", "checkout").prints("waiting to evict")
	s.must(s.cluster.Client.Delete(s.ctx, budget))
	restart.exits(0, "(2 of 2)", "every pod of demo:v1 is replaced")
	s.waitRolledBackTo("v1")
	if slices.ContainsFunc(podNames(s.livePods()), func(name string) bool { return slices.Contains(old, name) }) {
		s.Errorf("of %v, some are left in %v", old, podNames(s.livePods()))
	}
	s.started("v1", 4)
	s.started("v2", 1)
	equal(s, "the template after a restart", s.getDeployment().Spec.Template, rejected)

	s.Deployment.Spec.Replicas = new(int32(1))
	s.apply(s.Deployment)
	s.waitPods("v1")
	s.invoke("restart", "checkout").exits(1, "outage", "--force")
	s.invoke("undo", "checkout", "--to", "1").exits(1, "never promoted")
	s.invoke("undo", "checkout").exits(0, "back at demo:v1", "Git or Helm")
	s.waitStable("v1")
	s.started("v1", 4)
	equal(s, "runs", len(s.runs()), 1)
	s.noRequestFailed()

	s.deploy("v2")
	equal(s, "the template after the manifest is applied again", s.getDeployment().Spec.Template, rejected)
	s.command(s.awaitedRun(2), `{"abort":true}`)
	s.waitRolledBackTo("v1")
	s.invoke("restart", "checkout", "--force").exits(0, "(1 of 1)")
	s.started("v1", 5)
}

// awaitedRun returns its number once the run exists.
func (s *scenario) awaitedRun(number int) int {
	s.Helper()
	s.waitRun(number, "started", func(*config.RolloutRun) bool { return true })
	return number
}

func TestCommandsUndoAndRestartBetweenReleases(t *testing.T) {
	slow(t)
	s := newScenario(t)
	s.Deployment.Spec.Replicas = new(int32(2))
	s.steps(gated(50))
	s.start()
	s.invoke("undo", "checkout").exits(1, "no run on record promoted demo:v1")
	s.deploy("v2")
	s.command(s.awaitedRun(1), `{"promote":true}`)
	s.waitStable("v2")

	s.invoke("undo", "checkout").exits(0, "back at demo:v1", "checkout-2 releases it without the steps")
	s.invoke("wait", "checkout").exits(0)
	s.waitStable("v1")
	equal(s, "why run 2 ended", s.run(2).Status.Verdict.Reason, "PromotedByCommand")
	s.invoke("undo", "checkout", "--to", "1").exits(1, "demo:v2 was undone")
	s.deploy("v2")
	s.command(s.awaitedRun(3), `{"promote":true}`)
	s.waitStable("v2")
	s.invoke("undo", "checkout", "--to", "2").exits(0, "back at demo:v1")
	s.waitStable("v1")

	s.invoke("restart", "checkout").exits(0, "restarting demo:v1")
	restarted := s.getDeployment().Spec.Template
	s.deploy("v1")
	equal(s, "the template after the manifest is applied again", s.getDeployment().Spec.Template, restarted)
	s.waitReason(5, config.ReasonAwaitingApproval)
	s.deploy("v3")
	s.waitPhase(5, config.PhaseSuperseded)
	s.noRequestFailed()
}

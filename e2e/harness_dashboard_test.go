package e2e

import (
	"path/filepath"
	"strings"

	"github.com/oauth2-proxy/mockoidc"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

type dashboard struct {
	*lab.Process
	home string
}

// startDashboard runs the real program. HOME in an argument stands for its address.
func startDashboard(s *scenario, args ...string) dashboard {
	address := s.freeAddress()
	home := "http://" + address
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "=HOME", "="+home)
	}
	process := s.runProgram("dashboard-"+address, s.cluster.Binary, append([]string{"dashboard", "--listen", address}, args...)...)
	s.eventually("the dashboard to answer and print its address", func() bool {
		// The log alone is not enough: with PERCH_LAB_LOGS, it has the lines of earlier labs too.
		_, err := rig.Get(home + "/healthz")
		return err == nil && strings.Contains(process.Log(), "The dashboard is at "+home)
	})
	return dashboard{process, home}
}

// A loginProvider is an OpenID Connect provider that lets everyone in.
type loginProvider struct{ *mockoidc.MockOIDC }

// expect makes the next sign-in that of NAME@example.com.
func (p loginProvider) expect(name string, groups ...string) {
	p.QueueUser(&mockoidc.MockUser{Subject: name, Email: name + "@example.com", EmailVerified: true, Groups: groups})
}

// startSignOnDashboard runs a dashboard with sign-on, whose own account is that user.
func startSignOnDashboard(s *scenario, account string, args ...string) (dashboard, loginProvider) {
	provider, err := mockoidc.Run()
	s.must(err)
	s.Cleanup(func() { _ = provider.Server.Close() })
	secret := filepath.Join(s.folder(files{"secret": provider.ClientSecret + "\n"}), "secret")
	kubeconfig, err := s.cluster.KubeconfigFor(account)
	s.must(err)
	return startDashboard(s, append(args, "--kubeconfig", kubeconfig, "--url=HOME", "--oidc-issuer", provider.Issuer(), "--oidc-client-id", provider.ClientID,
		"--oidc-client-secret-file", secret, "--oidc-scopes", "email,groups")...), loginProvider{provider}
}

func (d dashboard) run(s *scenario, number int) string {
	return d.home + "/runs/" + s.namespace + "/" + s.runName(number)
}

// grant gives a user or group rights in the scenario's namespace, or with everywhere in all.
func grant(s *scenario, kind, name string, everywhere bool, rules ...rbacv1.PolicyRule) {
	role := metav1.ObjectMeta{Name: s.namespace + "-" + name}
	subjects, ref := []rbacv1.Subject{{Kind: kind, Name: name}}, rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}
	s.must(s.cluster.Client.Create(s.ctx, &rbacv1.ClusterRole{ObjectMeta: role, Rules: rules}))
	if everywhere {
		s.must(s.cluster.Client.Create(s.ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: role, Subjects: subjects, RoleRef: ref}))
		return
	}
	role.Namespace = s.namespace
	s.must(s.cluster.Client.Create(s.ctx, &rbacv1.RoleBinding{ObjectMeta: role, Subjects: subjects, RoleRef: ref}))
}

func allow(group, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
}

// chartsDashboardRules are those of the ClusterRole that the chart gives the dashboard.
func chartsDashboardRules(s *scenario) []rbacv1.PolicyRule {
	rendered, err := s.cluster.Render(s.ctx, rig.Namespace,
		"dashboard.enabled=true,dashboard.url=https://perch.lab.test,dashboard.oidc.issuer=https://login.lab.test,dashboard.oidc.clientID=perch", "dashboard.yaml")
	s.must(err)
	var rules []rbacv1.PolicyRule
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var role rbacv1.ClusterRole
		s.must(yaml.Unmarshal([]byte(document), &role))
		rules = append(rules, role.Rules...)
	}
	return rules
}

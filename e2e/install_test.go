package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oauth2-proxy/mockoidc"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
	"github.com/perch-delivery/perch/internal/cli/install"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// An installation is the chart, from installing it to removing it. Its namespace is not the usual one, so that nothing can rely on that.
type installation struct {
	*scenario
	*kubelet
	// shop has the releases. In stall, the owner bypasses Perch by hand.
	shop, stall shopUser
}

func TestTheChartChecksItsValues(t *testing.T) {
	s := newScenario(t)
	for values, want := range map[string]string{
		"replicas=2":                                         "set image.repository",
		"image.repository=perch,rights.job=true":             "'job' not allowed",
		"image.repository=perch,dashboard.enabled=true":      "set dashboard.url",
		"image.repository=perch,delivery.maxSourceSize=50MB": "maxSourceSize",
	} {
		s.helm("template", rig.Chart(), "--set", values).fails(want)
	}
}

func TestInstall(t *testing.T) {
	s := &installation{scenario: newScenarioIn(t, ownCluster(t, lab.Options{}), "delivery")}
	s.kubelet, s.shop, s.stall = startKubelet(s.scenario), s.openShop("shop"), s.openShop("stall")
	// Each part starts where the one before ended.
	for _, part := range []func(){
		s.install, s.rights, s.withoutDeliveries, s.replaceCertificate, s.upgradeInMidRun, s.roles, s.refuseUninstall, s.deployWhilePerchIsDown, s.uninstall,
	} {
		if part(); t.Failed() {
			return
		}
	}
	for _, p := range slices.Concat(s.component("controller"), s.component("delivery"), s.component("uninstall")) {
		for line := range strings.Lines(p.Log()) {
			if strings.Contains(line, "is forbidden: User") {
				s.Errorf("%s lacked a right: %s", p.pod.Name, line)
			}
		}
	}
}

func (s *installation) install() {
	s.clusterKubectl("", "delete", "-f", rig.Chart()+"/crds").exits(0)
	s.perch("doctor").fails("the cluster lacks")
	s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	s.helm("install", "perch", rig.Chart(), "--wait=legacy", "--timeout=1m", "--set", "image.repository=perch,image.tag="+unpullable,
		"--set", "metricSource.preset=traefik,metricSource.address="+s.cluster.PrometheusURL).exits(0)

	s.create(s.shop.policy.DeepCopy(), s.stall.policy.DeepCopy())
	s.shop.waitGuarding("v1")
	s.stall.waitGuarding("v1")
	s.shop.applyVersion("v2").exits(0, "Perch holds this template")

	var report install.Report
	s.must(json.Unmarshal([]byte(s.perch("doctor", "-o", "json").exits(0).stdout), &report))
	for _, check := range []string{"crds", "controller", "webhooks", "certificate", "rights", "policies"} {
		if !slices.ContainsFunc(report.Findings, func(f install.Finding) bool { return f.Check == check && f.Result == install.OK }) {
			s.Errorf("%s is not ok: %+v", check, report.Findings)
		}
	}
}

func (s *installation) withJobHook() *config.RolloutPolicy {
	policy := s.stall.policy.DeepCopy()
	policy.Name, policy.Spec.Hooks = "hooked", []config.Hook{{Name: "smoke", When: config.BeforePromotion, Job: &batchv1.JobSpec{
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "smoke", Image: "demo:v1"}}}},
	}}}
	return policy
}

func (s *installation) rights() {
	tracking := s.stall.policy.DeepCopy()
	tracking.Name, tracking.Spec.TrackConfig = "tracking", new(true)
	for value, policy := range map[string]*config.RolloutPolicy{"rights.jobs=true": s.withJobHook(), "rights.config=true": tracking} {
		if err := s.cluster.Client.Create(s.ctx, policy, client.DryRunAll); err == nil || !strings.Contains(err.Error(), value) {
			s.Errorf("want advice to set %s, got %v", value, err)
		}
	}
	controller := "system:serviceaccount:" + s.namespace + ":perch"
	for _, action := range []authorizationv1.ResourceAttributes{
		{Verb: "get", Resource: "secrets", Namespace: "shop"},
		{Verb: "update", Resource: "secrets", Namespace: s.namespace, Name: "other"},
		{Verb: "create", Group: "batch", Resource: "jobs", Namespace: "shop"},
		{Verb: "delete", Group: "apps", Resource: "deployments", Namespace: "shop"},
		{Verb: "create", Group: admissionv1.GroupName, Resource: "mutatingwebhookconfigurations"},
		{Verb: "patch", Group: admissionv1.GroupName, Resource: "validatingwebhookconfigurations", Name: "other"},
	} {
		if s.may(controller, action) {
			s.Errorf("the controller may do %v", action)
		}
	}
}

// forbiddenDelivery is a Delivery whose source the upgrade's delivery.allowedSources rules out, so that nothing is ever fetched.
func forbiddenDelivery() *config.Delivery {
	return &config.Delivery{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "store"}, Spec: config.DeliverySpec{
		ServiceAccountName: "default", Source: config.Source{Git: &config.GitSource{URL: "https://127.0.0.1:1/other/store"}},
	}}
}

func (s *installation) withoutDeliveries() {
	s.create(forbiddenDelivery())
	s.perch("plan", "delivery/store", "-n", "shop", "--timeout=1s").fails("no delivery controller answered", "delivery.enabled")
	s.perch("doctor").fails("no delivery controller is running", "shop/store")

	// This is the state of a cluster whose CRDs are older than Deliveries.
	s.clusterKubectl("", "delete", "crd/deliveries.perch.delivery").exits(0)
	s.lacks(s.perch("doctor").exits(0).text, "deliveries")
	s.perch("status", "-A").exits(0, "checkout")
	s.eventually("the kind to be gone", func() bool {
		return strings.Contains(s.perch("status", "delivery/store", "-n", "shop").text, "does not know Deliveries")
	})
}

func (s *installation) checkDeliveryController() {
	s.create(forbiddenDelivery())
	s.perch("plan", "delivery/store", "-n", "shop").fails("no plan could be made", "allow")
	s.perch("doctor").exits(0, "shop/store")
	for _, action := range []authorizationv1.ResourceAttributes{
		{Verb: "get", Resource: "secrets", Namespace: "shop"},
		{Verb: "get", Resource: "secrets", Namespace: s.namespace},
		{Verb: "patch", Group: "apps", Resource: "deployments", Namespace: "shop"},
		{Verb: "impersonate", Resource: "users"},
		{Verb: "impersonate", Resource: "groups"},
		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: s.namespace, Name: "perch"},
		{Verb: "patch", Group: admissionv1.GroupName, Resource: "validatingadmissionpolicies", Name: "perch"},
	} {
		if s.may("system:serviceaccount:"+s.namespace+":perch-delivery", action) {
			s.Errorf("the delivery controller may do %v", action)
		}
	}
}

func (s *installation) may(user string, action authorizationv1.ResourceAttributes) bool {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &action}}
	s.create(review)
	return review.Status.Allowed
}

// callWebhooks has the API server call a webhook that fails closed, over and over, until the function returned is called.
func (s *installation) callWebhooks() (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	s.Cleanup(cancel)
	failures := make(chan error, 1)
	go func() {
		var all error
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			policy := s.stall.policy.DeepCopy()
			policy.Name = "probe"
			if err := s.cluster.Client.Create(ctx, policy, client.DryRunAll); ctx.Err() == nil {
				all = errors.Join(all, err)
			}
		}, 100*time.Millisecond)
		failures <- all
	}()
	return func() {
		cancel()
		s.must(<-failures)
	}
}

// replaceCertificate also does a TLS handshake with each replica, since the API server keeps its connections and would not notice.
func (s *installation) replaceCertificate() {
	stop := s.callWebhooks()
	secret := getFrom[corev1.Secret](s.scenario, s.namespace, "perch-webhook")
	oldCA := secret.Data["ca.crt"]
	s.must(s.cluster.Client.Patch(s.ctx, secret, client.RawPatch(types.MergePatchType, []byte(`{"data": null}`))))
	replicas := s.component("controller")
	if len(replicas) != 2 {
		s.Fatalf("%d replicas were started", len(replicas))
	}
	s.eventually("both replicas to serve a certificate of a new authority", func() bool {
		trusted := getFrom[admissionv1.MutatingWebhookConfiguration](s.scenario, "", "perch").Webhooks[0].ClientConfig.CABundle
		newCA := getFrom[corev1.Secret](s.scenario, s.namespace, "perch-webhook").Data["ca.crt"]
		changed := len(newCA) > 0 && !bytes.Equal(newCA, oldCA)
		for _, replica := range replicas {
			s.must(s.handshake(replica, trusted))
			changed = changed && s.handshake(replica, newCA) == nil
		}
		return changed
	})
	stop()
}

func (s *installation) handshake(replica *podProcess, ca []byte) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	conn, err := tls.Dial("tcp", replica.address("webhook"), &tls.Config{RootCAs: roots, ServerName: "perch-webhook." + s.namespace + ".svc"})
	if err != nil {
		return err
	}
	return conn.Close()
}

func (s *installation) upgradeInMidRun() {
	s.shop.waitReason(1, config.ReasonAwaitingApproval)
	provider, err := mockoidc.Run()
	s.must(err)
	defer func() { s.must(provider.Shutdown()) }()
	before := getFrom[corev1.Secret](s.scenario, s.namespace, "perch-webhook").Data["tls.crt"]

	s.clusterKubectl("", "patch", "crd/rolloutpolicies.perch.delivery", "--type=json", "-p",
		`[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/hooks/items/properties/onFailure"}]`).exits(0)
	s.perch("doctor").fails("lacks .spec.hooks.onFailure")
	s.perch("controller", "--webhook-address", s.freeAddress()).fails("lacks .spec.hooks.onFailure", "kubectl apply")
	s.pipe(s.helm("show", "crds", rig.Chart()).exits(0).text, "apply", "--server-side", "--force-conflicts", "-f", "-")
	tokensWaited := s.registerWithoutTokens()
	s.helm("upgrade", "perch", rig.Chart(), "--wait", "--timeout=1m", "--reset-then-reuse-values", "--set", "clusterName=lab,rights.jobs=true",
		"--set", "delivery.enabled=true,delivery.maxSourceSize=1Mi,delivery.allowedSources={https://127.0.0.1:1/shop/*}",
		"--set", "dashboard.enabled=true,dashboard.url=https://perch.lab.test",
		"--set", "dashboard.oidc.issuer="+provider.Issuer()+",dashboard.oidc.clientID=perch,dashboard.oidc.allowedGroups={ops}").exits(0)

	tokensWaited()
	if started := len(s.component("controller")); started != 4 {
		s.Errorf("%d replicas were started in all, want two of each revision", started)
	}
	if after := getFrom[corev1.Secret](s.scenario, s.namespace, "perch-webhook").Data["tls.crt"]; !bytes.Equal(before, after) {
		s.Error("the upgrade replaced the certificate")
	}
	s.checkDeliveryController()
	s.doctorFindsLostRight()
}

func (s *installation) doctorFindsLostRight() {
	policy := s.withJobHook()
	policy.Spec.Service = "absent"
	s.create(policy)
	s.must(s.cluster.Client.Delete(s.ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "perch-controller-jobs"}}))
	s.perch("doctor").fails("RolloutPolicy stall/hooked, spec.hooks[0].job", "rights.jobs=true")
	s.must(s.cluster.Client.Delete(s.ctx, policy))
}

func (s *installation) roles() {
	for role, want := range map[string]string{
		"perch-viewer": "get", "perch-approver": "get approve pause abort", "perch-editor": "get promote pause abort retry",
		"view": "get", "edit": "get promote pause abort retry", "admin": "get approve promote pause abort retry",
	} {
		s.shop.bindRole(role)
		s.eventually(role+" to be allowed only "+want, func() bool {
			verbs := slices.DeleteFunc(strings.Fields("get approve promote pause abort retry create delete"), func(verb string) bool {
				return !s.may(role, authorizationv1.ResourceAttributes{Namespace: "shop", Verb: verb, Group: config.GroupVersion.Group, Resource: "rolloutruns"})
			})
			return strings.Join(verbs, " ") == want
		})
	}
	s.perch("status", "checkout", "-n", "shop", "--as", "perch-viewer").exits(0, "demo:v2")
	s.perch("approve", "checkout", "-n", "shop", "--as", "perch-editor").fails("may not approve")
	s.perch("approve", "checkout", "-n", "shop", "--as", "perch-approver").exits(0)
	s.shop.waitGuarding("v2")
}

func (s *installation) refuseUninstall() {
	s.shop.applyVersion("v3").exits(0)
	s.stall.applyVersion("v2-errors100").exits(0)
	s.shop.waitRun(2, "traffic", func(run *config.RolloutRun) bool { return run.Status.Weight == 50 })
	s.stall.waitClosed(1, config.PhaseRolledBack)
	s.stall.load.Stop()
	s.stall.load = s.stall.send(lab.Load{})
	s.helm("uninstall", "perch", "--timeout=1m").fails("perch-uninstall")
	s.contains(s.component("uninstall")[0].Log(), "shop/checkout: run checkout-2 is under way", "stall/checkout: Deployment checkout is held", "not uninstalling")
	s.perch("undo", "checkout", "-n", "stall").exits(0)
	s.stall.waitGuarding("v1")
	if ready := getFrom[appsv1.Deployment](s.scenario, s.namespace, "perch").Status.ReadyReplicas; ready != 2 {
		s.Errorf("%d replicas are ready after the refusal", ready)
	}
	// Helm has marked the release as uninstalling. This is how to keep it after all.
	s.helm("rollback", "perch", "2").exits(0)
	s.helm("status", "perch").exits(0, "STATUS: deployed")
}

func (s *installation) deployWhilePerchIsDown() {
	s.perch("detach", "checkout", "-n", "shop").fails("a controller is running")
	s.documented("--replicas=0").exits(0)
	s.documented("--for=delete").exits(0)
	for _, replica := range s.component("controller") {
		<-replica.Done()
	}
	s.shop.applyVersion("v4").fails("hold.perch.delivery")
	s.perch("doctor").fails("none is running in namespace "+s.namespace, "scaled to zero", "the API server cannot call them")

	unguarded := s.openShop("unguarded")
	unguarded.applyVersion("v2").exits(0)

	s.documented("perch detach").exits(0, "rollout resume deployment/checkout")
	s.shop.checkDetached()
	if !s.shop.getDeployment().Spec.Paused {
		s.Fatal("the Deployment was resumed with a version that has no verdict")
	}
	// Detaching works a second time, and with the lease that a killed controller leaves behind.
	s.clusterKubectl("", "-n", s.namespace, "patch", "lease/perch", "-p",
		`{"spec": {"holderIdentity": "killed", "leaseDurationSeconds": 15, "renewTime": "2020-01-01T00:00:00.000000Z"}}`).exits(0)
	s.perch("detach", "checkout", "-n", "shop").exits(0, "Detached")
	s.clusterKubectl("", "-n", s.namespace, "delete", "lease/perch").exits(0)
	s.shop.applyVersion("v4").exits(0)
	s.documented("rollout resume").exits(0)

	// Between releases kubectl is enough, but only for someone who may delete the policy.
	s.stall.bindRole("edit")
	s.must(s.cluster.Client.Create(s.ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "deployer"},
		Rules: []rbacv1.PolicyRule{{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"get", "patch"}}}}))
	s.stall.bindRole("deployer")
	s.documented(keys.DetachManager, "-n", "stall", "--as=deployer").fails("hold.perch.delivery")
	s.documented(keys.DetachManager, "-n", "stall", "--as=edit").exits(0)
	s.stall.applyVersion("v2").exits(0)

	s.shop.waitServing("v4")
	s.stall.waitServing("v2")
	unguarded.waitServing("v2")
	if requests := unguarded.load.Stop(); len(requests.Failures()) > 0 {
		s.Error(requests)
	}
	runs := s.clusterKubectl("", "get", "rolloutruns", "-A", "-o", "name").exits(0).text
	s.documented("--replicas=2").exits(0)
	s.shop.waitGuarding("v4")
	s.stall.waitGuarding("v2")
	if now := s.clusterKubectl("", "get", "rolloutruns", "-A", "-o", "name").exits(0).text; now != runs {
		s.Errorf("the controller's return started a run:\n%s", now)
	}
	s.contains(s.shop.kubectl("set", "image", "deployment/checkout", "app=demo:v5", "--dry-run=server"), "Perch holds this template")
}

// documented runs the command in docs/failures.md that has the given words, in this installation's namespace and with any more arguments.
func (s *installation) documented(words string, more ...string) output {
	s.Helper()
	page, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "failures.md"))
	s.must(err)
	command := regexp.MustCompile(`(?m)^(?:kubectl|perch) [^#\n]*`)
	for _, line := range command.FindAllString(string(page), -1) {
		if !strings.Contains(line, words) {
			continue
		}
		args := append(strings.Fields(strings.ReplaceAll(line, "perch-system", s.namespace)), more...)
		if args[0] == "perch" {
			return s.perch(args[1:]...)
		}
		return s.clusterKubectl("", args[1:]...)
	}
	s.Fatalf("the page has no command with %q", words)
	return output{}
}

func (s *installation) uninstall() {
	started := len(s.cluster.StartedPods("shop"))
	s.helm("uninstall", "perch", "--timeout=1m").exits(0)
	s.shop.checkDetached()
	s.stall.checkDetached()
	if now := len(s.cluster.StartedPods("shop")); now != started {
		s.Errorf("uninstalling started %d pods", now-started)
	}
	left := s.clusterKubectl("", "get", "-o", "name", "mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,"+
		"validatingadmissionpolicybindings,clusterroles,clusterrolebindings,metricsources").exits(0).text +
		s.clusterKubectl("", "get", "-o", "name", "-n", s.namespace, "deployments,jobs,services,secrets,serviceaccounts,roles,leases").exits(0).text
	// The history stays, and its logs would not open in a new installation without their key.
	s.contains(left, "secret/perch-logs")
	// The holds of StatefulSets and DaemonSets stay too, switched off.
	equal(s, "the holds' actions", s.clusterKubectl("", "get", "validatingadmissionpolicybindings", "perch.statefulsets", "perch.daemonsets", "perch.pods",
		"-o", "jsonpath={..validationActions[*]}").exits(0).text, "Audit Audit Audit")
	if strings.Contains(strings.NewReplacer("secret/perch-logs", "", "/perch.statefulsets", "", "/perch.daemonsets", "", "/perch.pods", "").Replace(left), "perch") {
		s.Errorf("left behind:\n%s", left)
	}

	s.shop.applyVersion("v5").exits(0)
	s.shop.waitServing("v5")
	s.shop.checkDetached()
	// No finalizer keeps the CRDs, whose removal takes every policy and run.
	s.clusterKubectl("", "delete", "--timeout=30s", "-f", rig.Chart()+"/crds").exits(0)
	if err := s.cluster.Client.Get(s.ctx, client.ObjectKeyFromObject(s.shop.policy), &config.RolloutPolicy{}); !apierrors.IsNotFound(err) {
		s.Errorf("the policy: %v", err)
	}
}

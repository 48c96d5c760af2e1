package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

const labImage = "--image=registry.lab.test/perch:" + unpullable

// A newcomer has a cluster with a gateway and an app under load, and nothing of Perch's. The scenario's namespace is for Perch.
type newcomer struct {
	*scenario
	shop *scenario
}

func newNewcomer(t *testing.T, namespace string) newcomer {
	cluster := ownCluster(t, lab.Options{})
	s := newcomer{newScenarioIn(t, cluster, namespace), newScenarioIn(t, cluster, "shop")}
	s.clusterKubectl("", "delete", "-f", rig.Chart()+"/crds").exits(0)
	s.clusterKubectl("", "delete", "--wait=false", "namespace/"+namespace).exits(0)
	s.shop.Deployment.Spec.Replicas = new(int32(2))
	s.shop.serve()
	s.waitGone(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
	return s
}

// podFor makes a ready pod whose only port leads to one of the lab's programs.
func (s newcomer) podFor(target string, meta metav1.ObjectMeta, image string, port corev1.ContainerPort) {
	s.must(s.cluster.CreateNamespace(s.ctx, meta.Namespace))
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image + ":" + unpullable, Ports: []corev1.ContainerPort{port}}}}}
	s.create(pod)
	s.eventually("an address for "+pod.Name, func() bool { return s.exists(pod) && pod.Status.PodIP != "" })
	s.relay(pod.Status.PodIP, port.ContainerPort, target)
	s.must(s.cluster.Client.Status().Patch(s.ctx, pod, client.RawPatch(types.StrategicMergePatchType,
		[]byte(`{"status": {"phase": "Running", "containerStatuses": null, "conditions": [{"type": "Ready", "status": "True"}]}}`))))
}

func (s newcomer) relay(ip string, port int32, target string) {
	to, err := url.Parse(target)
	s.must(err)
	from := &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: ip, Ports: []corev1.ServicePort{{Port: port}}}}
	s.must(rig.ProxyService(s.ctx, from, func() []string { return []string{to.Host} }))
}

// addPrometheus gives a server the pod and the two Services that the Prometheus Operator's stack has. It returns the one for clients.
func (s newcomer) addPrometheus(namespace, target string) *corev1.Service {
	labels := map[string]string{"app.kubernetes.io/name": "prometheus"}
	s.podFor(target, metav1.ObjectMeta{Namespace: namespace, Name: "prometheus-0", Labels: labels}, "prometheus/prometheus", corev1.ContainerPort{Name: "http-web", ContainerPort: 19090})
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "stack-prometheus"},
		Spec: corev1.ServiceSpec{Selector: labels, Ports: []corev1.ServicePort{{Port: 19091, TargetPort: intstr.FromString("http-web")}}}}
	headless := service.DeepCopy()
	headless.Name, headless.Spec.ClusterIP = "prometheus-operated", corev1.ClusterIPNone
	s.create(service, headless)
	s.relay(service.Spec.ClusterIP, 19091, target)
	return service
}

// emptyPrometheus answers as one that scrapes nothing.
func (s newcomer) emptyPrometheus() (address string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data := "[]"
		if strings.HasSuffix(r.URL.Path, "/query") {
			data = `{"resultType": "vector", "result": []}`
		}
		fmt.Fprintf(w, `{"status": "success", "data": %s}`, data)
	}))
	s.Cleanup(server.Close)
	// perch install refuses 127.0.0.1, which is the controller's own pod in a cluster.
	host := s.cluster.FreeHost()
	s.relay(host, 19090, server.URL)
	return "http://" + host + ":19090"
}

func (s newcomer) addGatewayPod() {
	s.podFor(s.cluster.GatewayMetricsURL, metav1.ObjectMeta{Namespace: lab.GatewayNamespace, Name: "traefik-0", Labels: map[string]string{"app.kubernetes.io/name": "traefik"}},
		"traefik", corev1.ContainerPort{Name: "metrics", ContainerPort: 19100})
}

func (s newcomer) awaitSeries() {
	s.eventually("Prometheus to have the gateway's series", func() bool {
		answer, _ := rig.Get(s.cluster.PrometheusURL + "/api/v1/query?query=traefik_service_requests_total")
		return strings.Contains(answer, "checkout")
	})
}

// rollBack has the installed Perch reject a release.
func (s newcomer) rollBack(version string) {
	s.shop.pipe(`{apiVersion: perch.delivery/v1alpha1, kind: RolloutPolicy, metadata: {name: checkout}, spec: {service: checkout, timing: {settle: 1s, drain: 1s}}}`, "apply", "-f", "-")
	s.shop.kubectl("wait", "--for=condition=Ready", "rolloutpolicy/checkout")
	s.shop.setImage(version + "-errors100")
	s.shop.invoke("wait", "checkout", "--timeout=90s").exits(2, "candidate failed")
	s.shop.waitPods("v1")
}

func (s newcomer) undo() {
	s.shop.invoke("undo", "checkout").exits(0)
	s.shop.waitPolicy(config.ConditionReady, "Guarding")
}

func (s newcomer) values() string {
	return s.helm("get", "values", "perch", "-o", "json").exits(0).text
}

func TestTheInstallCommand(t *testing.T) {
	s := newNewcomer(t, "delivery")
	for _, part := range []func(){s.refuse, s.installWithoutPrometheus, s.repeat, s.remove} {
		if part(); t.Failed() {
			return
		}
	}
}

func (s newcomer) refuse() {
	s.invoke("install").exits(1, "nothing was changed", "give --image")
	s.invoke("install", labImage, "--set", "rights.job=true").exits(1, `no value rights.job; did you mean "jobs"`)
	s.invoke("install", labImage, "--set", "metrics.podMonitor.enabled=true").exits(1, "ask for a PodMonitor")
	s.invoke("install", labImage, "--as=nobody").exits(1, "administrator's rights")
	s.invoke("install", labImage, "--dry-run").exits(0, "Found the gateway Traefik", "No MetricSource is made", "Deployment perch")

	s.awaitSeries()
	one, two := s.addPrometheus("one", s.cluster.PrometheusURL), s.addPrometheus("two", s.cluster.PrometheusURL)
	s.invoke("install", labImage).exits(1, "choose with --prometheus http://stack-prometheus.one.svc:19091 or --prometheus http://stack-prometheus.two.svc:19091")
	s.invoke("install", labImage, "--dry-run", "--prometheus=http://stack-prometheus.two:19091").exits(0, "with series for traefik", "preset: traefik")
	s.invoke("install", labImage, "--dry-run", "--prometheus=http://absent.two.svc:9090").exits(0, "there is no Service two/absent", "preset: traefik")
	for _, service := range []*corev1.Service{one, two} {
		s.clusterKubectl("", "-n", service.Namespace, "delete", "services", "--all").exits(0)
	}
	s.lacks(s.clusterKubectl("", "get", "crds,namespaces,clusterroles", "-o", "name").exits(0).text, "perch", "namespace/delivery")
}

func (s newcomer) installWithoutPrometheus() {
	s.addGatewayPod()
	values := filepath.Join(s.folder(files{"values.yaml": "\ufeffclusterName: lab\r\nreplicas: 1\r\n"}), "values.yaml")
	s.invoke("install", labImage, "-f", values, "--timeout=5s").exits(3, "Targets: the pods of Traefik in namespace gateway",
		"Deployment perch: ImagePullBackOff: the nodes cannot get registry.lab.test/perch:", "not ready after 5s: Deployment perch (ImagePullBackOff)")
	startKubelet(s.scenario)
	s.perch("install").exits(0, "revision 2 of the Helm release perch in namespace delivery", "the targets are read during each run", "perch rehearse SERVICE")
	s.rollBack("v2")
}

func (s newcomer) repeat() {
	s.perch("install", "-n", "other").exits(1, "there is a Perch in namespace delivery")
	const hook = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/hooks/items/properties/"
	patchCRD := func(change string) {
		s.clusterKubectl("", "patch", "crd/rolloutpolicies.perch.delivery", "--type=json", "-p", "["+change+"]").exits(0)
	}
	patchCRD(`{"op": "move", "from": "` + hook + `onFailure", "path": "` + hook + `future"}`)
	s.perch("install").exits(1, "newer than this program", ".spec.hooks.future")
	patchCRD(`{"op": "remove", "path": "` + hook + `future"}`)
	s.perch("doctor").fails("lacks .spec.hooks.onFailure", "perch install")

	// Both versions of Helm go on from what perch did, and perch from them. That includes an uninstall which the hook refused.
	s.helm("upgrade", "perch", rig.Chart(), "--reset-then-reuse-values", "--set", "rights.jobs=true").exits(0)
	s.helmWith(helm3, "upgrade", "perch", rig.Chart(), "--reset-then-reuse-values", "--set", "rights.secrets=true").exits(0)
	s.helm("uninstall", "perch", "--timeout=1m").fails("perch-uninstall")
	s.perch("uninstall", "--delete-release").exits(1, "Deployment checkout is held")
	s.undo()
	empty := s.emptyPrometheus()
	s.perch("install", "--prometheus", empty, "--set", "rights.secrets=null").exits(0, "revision 5", "Perch is ready")
	s.helm("list").exits(0, "deployed")
	s.contains(s.values(), `"clusterName":"lab"`, `"rights":{"jobs":true}`, `"targets"`, empty)
	// The targets make up for a Prometheus that does not scrape the gateway.
	s.rollBack("v3")
	s.undo()

	s.kubectl("label", "deployment/perch", "helm.toolkit.fluxcd.io/name=perch")
	s.perch("install").exits(1, "belongs to Flux")
	s.kubectl("label", "deployment/perch", "helm.toolkit.fluxcd.io/name-")
}

func (s newcomer) remove() {
	s.perch("uninstall").exits(0, "perch install starts it again")
	s.perch("install").exits(0, "Perch is ready")
	equal(s, "the replicas", getFrom[appsv1.Deployment](s.scenario, s.namespace, "perch").Status.ReadyReplicas, 1)

	s.perch("uninstall", "--delete-crds").exits(0, "The Helm release perch is deleted", "The CRDs are deleted")
	s.retry("all of Perch to be gone", func() error {
		left := s.clusterKubectl("", "get", "-A", "-o", "name", "crds,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,"+
			"deployments,jobs,pods,services,secrets,serviceaccounts,roles,rolebindings,leases,poddisruptionbudgets").exits(0).text
		return unless(!strings.Contains(left, "perch"), "left behind:\n%s", left)
	})
	s.shop.setImage("v4")
	s.shop.waitPods("v4")
}

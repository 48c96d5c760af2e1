package lab_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/e2e/lab"
)

func query(t *testing.T, address, expression string) (model.Vector, error) {
	t.Helper()
	connection, err := api.NewClient(api.Config{Address: address})
	must(t, err)
	value, _, _, err := promv1.NewAPI(connection).Query(t.Context(), expression, time.Now())
	vector, _ := value.(model.Vector)
	return vector, err
}

func TestPrometheusCountsWhatWasSent(t *testing.T) {
	app, namespace := newApp(t, "demo:v1-lag42", 1)
	app.AddGRPC()
	deploy(t, app)
	grpcLoad := lab.Load{Protocol: lab.GRPC, Host: app.GRPCHost}
	awaitAnswer(t, grpcLoad)
	must(t, cluster.Override(namespace, "", "errors100"))
	requests, calls := len(sample(t, lab.Load{Host: app.Host}, 30)), len(sample(t, grpcLoad, 20))

	pod := fmt.Sprintf("namespace=%q,pod=%q", namespace, pods(t, namespace)[0].Name)
	for expression, want := range map[string]int{
		`consumer_lag{` + pod + `}`:                                                                                 42,
		`http_requests_total{code="500",` + pod + `}`:                                                               requests,
		`http_request_duration_seconds_count{` + pod + `}`:                                                          requests + 1,
		`grpc_server_handled_total{grpc_code="Internal",` + pod + `}`:                                               calls,
		`traefik_service_requests_total{code="500",service="` + namespace + `-checkout-http-80@kubernetesgateway"}`: requests,
	} {
		eventually(t, func() error {
			got, err := query(t, cluster.PrometheusURL, expression)
			return unless(len(got) == 1 && int(got[0].Value) == want, "%s is %v (%v), want %d", expression, got, err, want)
		})
	}
}

func TestProxySwitchesOffAndOn(t *testing.T) {
	t.Parallel()
	proxy, err := lab.NewProxy(cluster.PrometheusURL)
	must(t, err)
	defer proxy.Close()
	for i, step := range []func(){proxy.On, proxy.Off, proxy.On} {
		step()
		if _, err := query(t, proxy.URL, "up"); (err != nil) != (i == 1) {
			t.Errorf("step %d: %v", i, err)
		}
	}
}

func TestAutoscalerAndDisruptionBudget(t *testing.T) {
	app, namespace := newApp(t, "demo:v1", 1)
	deploy(t, app)
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "checkout"}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: app.Deployment.Spec.Selector,
	}}
	create(t, budget)
	eventually(t, func() error {
		must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(budget), budget))
		return unless(budget.Status.CurrentHealthy == 1, "budget: %+v", budget.Status)
	})
	pod := pods(t, namespace)[0]
	evict := func() error {
		return cluster.Client.SubResource("eviction").Create(t.Context(), &pod, &policyv1.Eviction{})
	}
	if err := evict(); !apierrors.IsTooManyRequests(err) {
		t.Fatalf("evicting the only pod: %v", err)
	}

	create(t, &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: meta, Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "checkout"},
		MinReplicas:    new(int32(3)), MaxReplicas: 5,
	}})
	awaitReplicas(t, app, 3)
	eventually(t, evict)
	eventually(t, func() error {
		err := cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(&pod), &pod)
		return unless(apierrors.IsNotFound(err), "the evicted pod remains: %v", err)
	})
}

func TestJobs(t *testing.T) {
	app, namespace := newApp(t, "demo:v1", 1)
	deploy(t, app)
	for name, test := range map[string]struct {
		image, url string
		want       batchv1.JobConditionType
		log        string
	}{
		"passes":     {"demo:job-run1s", "", batchv1.JobComplete, "exit code 0"},
		"fails":      {"demo:job-exit3", "", batchv1.JobFailed, "exit code 3"},
		"smoke":      {"demo:job", "http://checkout/", batchv1.JobComplete, "200 from version v1"},
		"full-name":  {"demo:job", "http://checkout." + namespace + ".svc.cluster.local:80/", batchv1.JobComplete, "200 from version v1"},
		"bad-answer": {"demo:job", "http://checkout/?delay=never", batchv1.JobFailed, "answered 400"},
		"no-service": {"demo:job", "http://basket/", batchv1.JobFailed, "no such Service"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := &batchv1.Job{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
				Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
					RestartPolicy: corev1.RestartPolicyNever,
					Containers:    []corev1.Container{{Name: "test", Image: test.image, Env: []corev1.EnvVar{{Name: "SMOKE_URL", Value: test.url}}}},
				}}},
			}
			create(t, job)
			kubectl(t, namespace, "wait", "job/"+name, "--for=condition="+string(test.want), "--timeout=1m")
			if out := kubectl(t, namespace, "logs", "job/"+name); !strings.Contains(out, test.log) {
				t.Errorf("the log lacks %q:\n%s", test.log, out)
			}
		})
	}
}

func TestOtherUsersHaveOnlyWhatRBACGrants(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	kubeconfig, err := cluster.KubeconfigFor("viewer", "on-call")
	must(t, err)
	list := func() error {
		_, err := cluster.Kubectl(t.Context(), "", "--kubeconfig", kubeconfig, "--namespace", namespace, "get", "pods")
		return err
	}
	if err := list(); err == nil || !strings.Contains(err.Error(), `User "viewer" cannot list`) {
		t.Fatalf("without a role: %v", err)
	}
	kubectl(t, namespace, "create", "rolebinding", "view", "--clusterrole=view", "--group=on-call")
	eventually(t, list)
}

func TestAdmissionWebhooksOnLoopbackAreCalled(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	defer server.Close()
	bundle, err := cert.EncodeCertificates(server.Certificate())
	must(t, err)
	_, err = cluster.Kubectl(t.Context(), fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: check.lab.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: %[2]q, caBundle: %[3]s}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
`, namespace, server.URL, base64.StdEncoding.EncodeToString(bundle)), "create", "-f", "-")
	must(t, err)
	eventually(t, func() error {
		err := cluster.Client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "a"}}, client.DryRunAll)
		return unless(err != nil && strings.Contains(err.Error(), "status code 418"), "got %v", err)
	})
}

func TestBothHelmsReachTheCluster(t *testing.T) {
	t.Parallel()
	namespace, chart := newNamespace(t), t.TempDir()
	must(t, os.WriteFile(chart+"/Chart.yaml", []byte("{apiVersion: v2, name: empty, version: 1.0.0}"), 0o600))
	_, err := cluster.Helm3(t.Context(), "install", "shop", chart, "--namespace", namespace)
	must(t, err)
	out, err := cluster.Helm(t.Context(), "upgrade", "shop", chart, "--namespace", namespace)
	if err != nil || !strings.Contains(out, "REVISION: 2") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestAProcessCanBeKilledAndStartedAgain(t *testing.T) {
	t.Parallel()
	name := newNamespace(t)
	process, err := cluster.Run(lab.Command{Name: name, Path: "/bin/sh", Args: []string{"-c", `echo "$WORD $KUBECONFIG"; exec sleep 600`}, Env: []string{"WORD=up"}})
	must(t, err)
	awaitStarts := func(n int) {
		eventually(t, func() error {
			log, _ := os.ReadFile(process.LogPath)
			return unless(string(log) == strings.Repeat("up "+cluster.Kubeconfig+"\n", n), "log: %q", log)
		})
	}
	awaitStarts(1)
	if process.Start() == nil {
		t.Error("a running program was started twice")
	}
	process.Kill()
	must(t, process.Start())
	awaitStarts(2)
	process.Stop()
}

package lab_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/e2e/lab"
)

// awaitContainer waits until the namespace's only pod has a container of which want is true.
func awaitContainer(t *testing.T, namespace string, want func(corev1.ContainerStatus) bool) (pod corev1.Pod) {
	t.Helper()
	eventually(t, func() error {
		all := pods(t, namespace)
		if len(all) != 1 {
			return fmt.Errorf("%d pods", len(all))
		}
		pod = all[0]
		return unless(len(pod.Status.ContainerStatuses) > 0 && want(pod.Status.ContainerStatuses[0]), "status: %v", pod.Status.ContainerStatuses)
	})
	return pod
}

func waiting(reason string) func(corev1.ContainerStatus) bool {
	return func(s corev1.ContainerStatus) bool { return s.State.Waiting != nil && s.State.Waiting.Reason == reason }
}

func TestPodsThatNeverServe(t *testing.T) {
	t.Parallel()
	for knob, want := range map[string]func(corev1.ContainerStatus) bool{
		"nopull":     waiting("ImagePullBackOff"),
		"misspelt":   waiting("ImagePullBackOff"),
		"neverready": func(s corev1.ContainerStatus) bool { return s.State.Running != nil },
		"start1h":    func(s corev1.ContainerStatus) bool { return s.State.Running != nil },
		"crash": func(s corev1.ContainerStatus) bool {
			return waiting("CrashLoopBackOff")(s) && s.RestartCount >= 2 && s.LastTerminationState.Terminated.ExitCode == 1
		},
	} {
		t.Run(knob, func(t *testing.T) {
			app, namespace := newApp(t, "demo:v2-"+knob, 1)
			create(t, app.Objects()...)
			if pod := awaitContainer(t, namespace, want); pod.Status.ContainerStatuses[0].Ready {
				t.Error("the container is ready")
			}
			eventually(t, func() error {
				r := cluster.Send(t.Context(), lab.Load{Host: app.Host})
				return unless(r.Status == http.StatusServiceUnavailable && r.Pod == "", "want the gateway's 503, got %v", r)
			})
			must(t, cluster.Client.Delete(t.Context(), app.Deployment))
			eventually(t, func() error { return unless(len(pods(t, namespace)) == 0, "the pod remains") })
		})
	}
}

func TestOverrideAndLogs(t *testing.T) {
	app, namespace := newApp(t, "demo:v1", 1)
	deploy(t, app)
	send := func() lab.Request { return cluster.Send(t.Context(), lab.Load{Host: app.Host}) }

	must(t, cluster.Override(namespace, "v2", "crash"))
	must(t, cluster.Override(namespace, "", "errors100-slow200ms"))
	if r := send(); r.Status != http.StatusInternalServerError || r.Duration < 200*time.Millisecond {
		t.Errorf("want a slow 500 at once, got %v", r)
	}
	must(t, cluster.Override(namespace, "", ""))
	if r := send(); r.Failed() {
		t.Errorf("after the override was lifted: %v", r)
	}
	if out := kubectl(t, namespace, "logs", "deployment/checkout"); !strings.HasPrefix(out, "starting version v1\n") || !strings.Contains(out, ": 500: ") {
		t.Errorf("the log lacks the start or the failure:\n%s", out)
	}

	must(t, cluster.Override(namespace, "v1", "crash"))
	awaitContainer(t, namespace, waiting("CrashLoopBackOff"))
	must(t, cluster.Override(namespace, "v1", ""))
	pod := awaitContainer(t, namespace, func(s corev1.ContainerStatus) bool { return s.Ready && s.RestartCount > 0 })
	if out := kubectl(t, namespace, "logs", pod.Name, "--previous", "--tail=1"); out != "panic: cannot open the orders database\n" {
		t.Errorf("the previous log ends with %q", out)
	}
	if out := kubectl(t, namespace, "logs", pod.Name, "--limit-bytes=8"); out != "starting" {
		t.Errorf("the first 8 bytes are %q", out)
	}
	if err := cluster.Override(namespace, "", "error50"); err == nil {
		t.Error("a misspelt knob was accepted")
	}
}

func TestConfigurationIsReadAtStart(t *testing.T) {
	t.Parallel()
	name := corev1.LocalObjectReference{Name: "settings"}
	mount := func(pod *corev1.PodSpec, source corev1.VolumeSource) {
		pod.Volumes = []corev1.Volume{{Name: "settings", VolumeSource: source}}
		pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "settings", MountPath: "/etc/app"}}
	}
	for how, test := range map[string]struct {
		use  func(*corev1.PodSpec)
		want string
	}{
		"envFrom": {want: "hello", use: func(pod *corev1.PodSpec) {
			pod.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: name}}}
		}},
		"valueFrom": {want: "psst!", use: func(pod *corev1.PodSpec) {
			pod.Containers[0].Env = []corev1.EnvVar{
				{Name: "WORD", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: name, Key: "greeting"}}},
				{Name: "GREETING", Value: "$(WORD)!"},
			}
		}},
		"volume": {want: "psst", use: func(pod *corev1.PodSpec) {
			mount(pod, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name.Name}})
		}},
		"projected": {want: "hello", use: func(pod *corev1.PodSpec) {
			mount(pod, corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: name}},
				{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "absent"}, Optional: new(true)}},
			}}})
		}},
	} {
		t.Run(how, func(t *testing.T) {
			app, namespace := newApp(t, "demo:v1", 1)
			test.use(&app.Deployment.Spec.Template.Spec)
			create(t, app.Objects()...)
			awaitContainer(t, namespace, waiting("CreateContainerConfigError"))

			meta := metav1.ObjectMeta{Namespace: namespace, Name: name.Name}
			configMap := &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"GREETING": "hello"}}
			secret := &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"greeting": "psst"}}
			create(t, configMap, secret)
			awaitAnswer(t, lab.Load{Host: app.Host})
			must(t, cluster.Client.Delete(t.Context(), configMap))
			must(t, cluster.Client.Delete(t.Context(), secret))
			if r := awaitAnswer(t, lab.Load{Host: app.Host}); r.Greeting != test.want {
				t.Errorf("the greeting is %q, want %q", r.Greeting, test.want)
			}
		})
	}
}

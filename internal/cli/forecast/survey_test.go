package forecast

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/workloads"
)

// surveyOf has the Deployments api and other, and a StatefulSet other. A Service is its name and any of: shared, headless, routed, port=NAME.
func surveyOf(services ...string) *survey {
	template := func(app string) corev1.PodTemplateSpec {
		return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app, "part-of": "shop"}}}
	}
	s := &survey{routed: sets.New[string](), workloads: []*workloads.Workload{
		workloads.Of(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "api"}, Spec: appsv1.DeploymentSpec{Template: template("api")}}),
		workloads.Of(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "other"}, Spec: appsv1.DeploymentSpec{Template: template("other")}}),
		workloads.Of(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "other"}, Spec: appsv1.StatefulSetSpec{Template: template("store")}}),
	}}
	for _, text := range services {
		words := strings.Fields(text)
		service := corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: words[0]}}
		service.Spec.Selector, service.Spec.Ports = map[string]string{"app": "api"}, []corev1.ServicePort{{}}
		for _, word := range words[1:] {
			switch word {
			case "shared":
				service.Spec.Selector = map[string]string{"part-of": "shop"}
			case "headless":
				service.Spec.ClusterIP = corev1.ClusterIPNone
			case "routed":
				s.routed.Insert(service.Name)
			default:
				service.Spec.Ports[0].Name = strings.TrimPrefix(word, "port=")
			}
		}
		s.services = append(s.services, service)
	}
	return s
}

func TestWhichServiceAPolicyNames(t *testing.T) {
	for services, want := range map[string]string{
		"web":                                "web",
		"admin, api, web":                    "api",
		"b, a, c":                            "a",
		"api, web routed":                    "web",
		"api headless, web":                  "web",
		"peers headless":                     "peers",
		"api-metrics":                        "",
		"api port=http-metrics":              "",
		"api port=metrics routed":            "api",
		"all shared headless":                "",
		"all shared, web headless":           "web",
		"api shared":                         "api",
		"all shared routed, internal":        "all",
		"all shared routed, internal routed": "internal",
	} {
		s := surveyOf(strings.Split(services, ", ")...)
		if got := s.serviceFor(s.workloads[0]); got != want {
			t.Errorf("of %s: got %q, want %q", services, got, want)
		}
	}
}

func TestWhatAnArgumentOfInitStandsFor(t *testing.T) {
	for argument, want := range map[string]string{
		"web": "Deployment api web", "svc/web": "Deployment api web", "api": "Deployment api web", "deploy/api": "Deployment api web", "sts/other": "StatefulSet other ",
		"other": "deployment/other, statefulset/other", "all": "share Service all", "ds/api": "DaemonSet api does not exist: did you mean deployment/api?", "ds/apl": "DaemonSet apl does not exist: create it", "job/api": "not of a kind", "apl": "nor does a workload of that name: did you mean all?", "inventory": "Service inventory does not exist in namespace",
	} {
		var got string
		if w, service, err := surveyOf("web", "all shared").find(argument); err != nil {
			got = err.Error()
		} else {
			got = w.Title() + " " + service
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", argument, got, want)
		}
	}
}

func TestEachWorkloadGetsOnePolicyWithItsOwnName(t *testing.T) {
	s := surveyOf("web")
	s.policies = []config.RolloutPolicy{{ObjectMeta: metav1.ObjectMeta{Name: "shop"}, Spec: config.RolloutPolicySpec{Service: "web"}}}
	if why := s.whyLeftOut(s.workloads[0]); why != "it has policy shop" {
		t.Errorf("a policy that has not attached yet: %q", why)
	}
	long := strings.Repeat("a", 70)
	for i, want := range []string{"other", "other-statefulset", "other-statefulset-2", long[:63], long[:51] + "-statefulset"} {
		if got := s.takeName([]string{"other", long}[i/3], s.workloads[2]); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhichClaimsTwoVersionsMayShare(t *testing.T) {
	for modes, want := range map[string][2]bool{
		"ReadWriteOnce": {}, "ReadWriteOncePod": {}, "ReadWriteMany": {true, true}, "ReadOnlyMany": {true, true},
		"ReadWriteOnce ReadWriteMany": {true, true}, "ReadWriteOnce ReadOnlyMany": {false, true},
	} {
		var list []corev1.PersistentVolumeAccessMode
		for mode := range strings.FieldsSeq(modes) {
			list = append(list, corev1.PersistentVolumeAccessMode(mode))
		}
		if got := [2]bool{mayBeShared(list, false), mayBeShared(list, true)}; got != want {
			t.Errorf("%s, to write and to read: got %v", modes, got)
		}
	}
}

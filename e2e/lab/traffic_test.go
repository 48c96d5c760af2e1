package lab_test

import (
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/e2e/lab"
)

func TestRollingUpdateFailsNoRequest(t *testing.T) {
	app, namespace := newApp(t, "demo:v1", 4)
	app.AddGRPC()
	app.AddTLS()
	listener, err := cluster.TCPListener()
	must(t, err)
	app.AddTCP(listener)
	manifests, err := lab.YAML(app.Objects()...)
	must(t, err)
	_, err = cluster.Kubectl(t.Context(), manifests, "apply", "--server-side", "-f", "-")
	must(t, err)
	awaitReplicas(t, app, 4)

	traffic := map[string]*lab.Traffic{}
	for name, load := range map[string]lab.Load{
		"HTTP":       {Host: app.Host, Rate: 50},
		"slow HTTP":  {Host: app.Host, Path: "/?delay=4s"}, // longer than the preStop sleep
		"gRPC":       {Protocol: lab.GRPC, Host: app.GRPCHost},
		"TLS":        {Protocol: lab.TLS, Host: app.Host},
		"TCP":        {Protocol: lab.TCP, Host: listener.Address},
		"in-cluster": {Protocol: lab.InCluster, Host: "checkout." + namespace + ":80"},
	} {
		awaitAnswer(t, lab.Load{Protocol: load.Protocol, Host: load.Host})
		traffic[name] = cluster.StartLoad(t.Context(), load)
	}
	for _, sent := range traffic {
		eventually(t, func() error { return unless(len(sent.Requests()) > 0, "no request has ended") })
	}
	kubectl(t, namespace, "set", "image", "deployment/checkout", "app=demo:v2-start1s")
	kubectl(t, namespace, "rollout", "status", "deployment/checkout", "--timeout=1m")
	eventually(t, func() error { return unless(len(pods(t, namespace)) == 4, "old pods remain") })

	for name, sent := range traffic {
		requests := sent.Stop()
		if len(requests.Failures()) > 0 || requests[0].Version != "v1" || requests[len(requests)-1].Version != "v2" {
			t.Errorf("%s: want v1, then v2, and no failure; got %v", name, requests)
		}
	}
	if started := cluster.StartedPods(namespace); len(started) != 8 || started[3].Image != "demo:v1" || started[4].Image != "demo:v2-start1s" {
		t.Errorf("started %v, want four pods of each version", started)
	}
}

// Without this, a scenario in which no request fails would prove nothing.
func TestLateEndpointsFailRequests(t *testing.T) {
	app, namespace := newApp(t, "demo:v1", 1)
	app.Container().Lifecycle = nil
	deploy(t, app)
	const lag = 2 * time.Second
	cluster.SetEndpointLag(namespace, lag)
	old, deleted := pods(t, namespace)[0], time.Now()
	must(t, cluster.Client.Delete(t.Context(), &old))

	traffic := cluster.StartLoad(t.Context(), lab.Load{Host: app.Host})
	fromNewPod := func(r lab.Request) bool { return r.Pod != "" && r.Pod != old.Name }
	eventually(t, func() error { return unless(len(traffic.Requests().Where(fromNewPod)) > 0, "%v", traffic.Requests()) })
	requests := traffic.Stop()
	if early := requests.Between(deleted, deleted.Add(lag)).Where(fromNewPod); len(early) > 0 {
		t.Errorf("the new pod answered before the lag had passed: %v", early)
	}
	if len(requests.Where(func(r lab.Request) bool { return r.Status == http.StatusBadGateway })) == 0 {
		t.Errorf("want 502s from the dead endpoint, got %v", requests)
	}
}

func TestFailureKnobs(t *testing.T) {
	t.Parallel()
	for knob, want := range map[string]struct {
		status int
		code   codes.Code
	}{
		"errors":      {http.StatusInternalServerError, codes.Internal},
		"unavailable": {http.StatusServiceUnavailable, codes.Unavailable},
		"reset":       {http.StatusBadGateway, codes.Unavailable},
	} {
		t.Run(knob, func(t *testing.T) {
			app, _ := newApp(t, "demo:v2-"+knob+"50", 1)
			app.AddGRPC()
			deploy(t, app)
			grpcLoad := lab.Load{Protocol: lab.GRPC, Host: app.GRPCHost}
			awaitAnswer(t, grpcLoad)
			check := func(load lab.Load, expected func(lab.Request) bool) {
				requests := sample(t, load, 200)
				failed := len(requests.Failures())
				// Five standard deviations.
				if share := float64(failed) / float64(len(requests)); share < 0.32 || share > 0.68 || len(requests.Where(expected)) != failed {
					t.Errorf("want half to fail with %v, got %v", want, requests)
				}
			}
			check(lab.Load{Host: app.Host}, func(r lab.Request) bool { return r.Status == want.status })
			check(grpcLoad, func(r lab.Request) bool { return status.Code(r.Err) == want.code })
		})
	}
}

func TestSelectorChangesAndHeadlessServices(t *testing.T) {
	app, namespace := newApp(t, "demo:v1", 1)
	app.Service.Spec.ClusterIP = corev1.ClusterIPNone
	deploy(t, app)
	other := lab.NewApp(namespace, "demo:v2")
	other.Container().Ports[0].ContainerPort++
	create(t, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "other", Labels: map[string]string{"app": "checkout", "track": "new"}},
		Spec:       other.Deployment.Spec.Template.Spec,
	})
	awaitVersions := func(count int) {
		eventually(t, func() error {
			requests := sample(t, lab.Load{Host: app.Host}, 20)
			versions := requests.Versions()
			return unless(len(versions) == count && versions["v2"] > 0 && versions[""] == 0, "%v", requests)
		})
	}
	awaitVersions(2)
	must(t, cluster.Client.Patch(t.Context(), app.Service, client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"selector":{"track":"new"}}}`))))
	awaitVersions(1)
}

func TestRouteInAnotherNamespaceNeedsAGrant(t *testing.T) {
	app, namespace := newApp(t, "demo:v1", 1)
	edge := newNamespace(t)
	app.HTTPRoute.Namespace = edge
	app.HTTPRoute.Spec.Rules[0].BackendRefs[0].Namespace = new(gatewayv1.Namespace(namespace))
	create(t, app.Objects()...)
	awaitReplicas(t, app, 1)
	eventually(t, func() error {
		r := cluster.Send(t.Context(), lab.Load{Host: app.Host})
		return unless(r.Status == http.StatusInternalServerError, "without a grant: %v", r)
	})
	create(t, &gatewayv1.ReferenceGrant{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "edge"},
		Spec: gatewayv1.ReferenceGrantSpec{
			From: []gatewayv1.ReferenceGrantFrom{{Group: gatewayv1.GroupName, Kind: "HTTPRoute", Namespace: gatewayv1.Namespace(edge)}},
			To:   []gatewayv1.ReferenceGrantTo{{Kind: "Service"}},
		},
	})
	awaitAnswer(t, lab.Load{Host: app.Host})
}

package packed

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	sources "k8s.io/client-go/tools/cache/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
)

func TestReadersAndHandlersSeeEachKindAsItWasSent(t *testing.T) {
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Image: "app:v1", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}},
	}}}}
	route := map[string]any{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute"}
	for name, c := range map[string]struct{ kind, obj client.Object }{
		"Deployment": {&appsv1.Deployment{}, &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(0)), Template: template}}},
		"ReplicaSet": {&appsv1.ReplicaSet{}, &appsv1.ReplicaSet{Status: appsv1.ReplicaSetStatus{AvailableReplicas: 2}}},
		"Service":    {&corev1.Service{}, &corev1.Service{Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "a"}}}},
		"policy": {&config.RolloutPolicy{}, &config.RolloutPolicy{Status: config.RolloutPolicyStatus{
			Accepted: &config.Revision{Template: template}, Weight: 0.5, Marks: []config.Mark{{At: metav1.NewMicroTime(time.UnixMicro(1_000_001))}},
		}}},
		"a policy whose JSON does not parse": {&config.RolloutPolicy{}, &config.RolloutPolicy{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)},
		}},
		"route": {&unstructured.Unstructured{Object: route}, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": route["apiVersion"], "kind": route["kind"], "spec": map[string]any{"weight": int64(1<<53 + 1), "path": "/<a>&"},
		}}},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { follow(t, c.kind, c.obj) }) })
	}
}

// follow takes an object through its life.
func follow(t *testing.T, kind, first client.Object) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	first.SetNamespace("shop")
	first.SetName("app")
	first.SetUID("uid")
	source := sources.NewFakeControllerSource()
	defer source.Shutdown()
	source.Add(first)
	i := NewInformer(source, kind, 0, toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
	kind.SetAnnotations(map[string]string{"of": "another"}) // A read that starts an informer gives its own target as the kind.
	must(i.AddIndexers(toolscache.Indexers{"team": func(obj any) ([]string, error) { return []string{obj.(client.Object).GetLabels()["team"]}, nil }}))
	var told []any
	_, err := i.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(is any) { told = append(told, is) },
		UpdateFunc: func(was, is any) { told = append(told, was, is) },
		DeleteFunc: func(was any) { told = append(told, was) },
	})
	must(err)
	go i.RunWithContext(t.Context())
	expect := func(what string, got []any, want ...client.Object) {
		t.Helper()
		if len(got) != len(want) {
			t.Fatalf("%s: got %d objects, want %d", what, len(got), len(want))
		}
		for n := range got {
			if !equality.Semantic.DeepEqual(got[n], want[n]) {
				t.Errorf("%s: got %#v, want %#v", what, got[n], want[n])
			}
		}
	}

	synctest.Wait()
	expect("list", i.GetStore().List(), first)
	got, _, err := i.GetIndexer().GetByKey("shop/app")
	must(err)
	expect("get", []any{got}, first)

	second := first.DeepCopyObject().(client.Object)
	second.SetLabels(map[string]string{"team": "till"})
	source.Modify(second)
	synctest.Wait()
	for team, want := range map[string][]client.Object{"": nil, "till": {second}} {
		got, err := i.GetIndexer().ByIndex("team", team)
		must(err)
		expect("team "+team, got, want...)
	}

	last := second.DeepCopyObject().(client.Object)
	source.Delete(last)
	synctest.Wait()
	expect("after its deletion", i.GetStore().List())
	expect("events", told, first, first, second, last)
}

func TestOnlyALongListStaysDecodedAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := sources.NewFakeControllerSource()
		defer source.Shutdown()
		source.Add(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "small", Name: "app"}})
		for n := range longList {
			source.Add(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "large", Name: fmt.Sprint("app", n)}})
		}
		i := NewInformer(source, &corev1.Service{}, 0, toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
		go i.RunWithContext(t.Context())
		synctest.Wait()
		sameAfter := func(pause time.Duration, namespace string) bool {
			before, _ := i.GetIndexer().ByIndex(toolscache.NamespaceIndex, namespace)
			time.Sleep(pause)
			after, _ := i.GetIndexer().ByIndex(toolscache.NamespaceIndex, namespace)
			return slices.Contains(after, before[0])
		}
		if small, soon, later := sameAfter(0, "small"), sameAfter(sweepEvery, "large"), sameAfter(3*sweepEvery, "large"); small || !soon || later {
			t.Errorf("still decoded: a short list %v, a long one %v, and the same unread %v", small, soon, later)
		}
	})
}

func TestADeletionThatTheWatchMissedHasTheObject(t *testing.T) {
	held := pack(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "app"}})
	if got := unpack(toolscache.DeletedFinalStateUnknown{Obj: held}).(toolscache.DeletedFinalStateUnknown); got.Obj.(*corev1.Service).Name != "app" {
		t.Errorf("got %+v", got)
	}
}

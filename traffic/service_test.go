package traffic

import (
	"maps"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/internal/stamp"
)

func entry(manager string, operation metav1.ManagedFieldsOperationType, fields string) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{Manager: manager, Operation: operation, APIVersion: "v1", FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields)}
}

func service() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "a"},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": "a"}},
	}
}

// The webhook usually hands the field back within the write. This is the way without it.
func TestHandBackAfterTheWrite(t *testing.T) {
	const selector = `{"f:spec":{"f:selector":{}}}`
	helm := entry("helm", metav1.ManagedFieldsOperationApply, selector)
	other := entry("other", metav1.ManagedFieldsOperationApply, selector)
	for name, c := range map[string]struct{ afterWrite, want []metav1.ManagedFieldsEntry }{
		"an owner that lost its only field is listed again": {
			[]metav1.ManagedFieldsEntry{entry(stamp.FieldManager, metav1.ManagedFieldsOperationUpdate, selector)},
			[]metav1.ManagedFieldsEntry{helm}},
		"whoever has written it since keeps it": {
			[]metav1.ManagedFieldsEntry{other, entry(stamp.FieldManager, metav1.ManagedFieldsOperationUpdate, `{"f:metadata":{}}`)},
			[]metav1.ManagedFieldsEntry{other}},
	} {
		s := service()
		s.ManagedFields = []metav1.ManagedFieldsEntry{helm}
		Pin(s, "a", "h1")
		s.ManagedFields = c.afterWrite
		if !HandBack(s) || !reflect.DeepEqual(s.ManagedFields, c.want) {
			t.Errorf("%s: got %v", name, s.ManagedFields)
		}
		if HandBack(s) {
			t.Errorf("%s: a second hand-back changed the Service", name)
		}
	}
}

func TestPinIsKeptInAnUpdateAndOnlyItsPolicyRemovesIt(t *testing.T) {
	stored := service()
	Pin(stored, "a", "h1")
	update := service()
	update.Spec.Selector["tier"] = "web"
	KeepPin(stored, update)
	if Pin(update, "b", "") || !maps.Equal(update.Spec.Selector, map[string]string{"app": "a", "tier": "web", hashLabel: "h1"}) {
		t.Fatalf("selector %v", update.Spec.Selector)
	}
	Pin(update, "a", "")
	if !maps.Equal(update.Spec.Selector, map[string]string{"app": "a", "tier": "web"}) || update.Annotations != nil {
		t.Fatalf("left %v and %v", update.Spec.Selector, update.Annotations)
	}
}

func TestTwinClaimsNothingOutsideTheCluster(t *testing.T) {
	s := service()
	s.Annotations = map[string]string{"external-dns.alpha.kubernetes.io/hostname": "shop.example", "prometheus.io/scrape": "true"}
	s.Spec.Type, s.Spec.ClusterIP, s.Spec.Ports = corev1.ServiceTypeLoadBalancer, "127.96.0.9", []corev1.ServicePort{{Port: 80, NodePort: 30080}}
	Pin(s, "a", "h1")
	twin := Twin(s, "a-c", "h2")
	want := corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, Ports: []corev1.ServicePort{{Port: 80}}, Selector: map[string]string{"app": "a", hashLabel: "h2"}}
	if !reflect.DeepEqual(twin.Spec, want) || !maps.Equal(twin.Annotations, map[string]string{"prometheus.io/scrape": "true"}) {
		t.Fatalf("got %+v", twin)
	}
}

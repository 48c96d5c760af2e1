package traffic

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

type pin struct {
	Policy string `json:"policy"`
	Hash   string `json:"hash"`
}

// Selector returns a Service's selector as its user wrote it.
func Selector(service *corev1.Service) map[string]string {
	selector := maps.Clone(service.Spec.Selector)
	if readRecord(service).Pin != nil {
		delete(selector, hashLabel)
	}
	return selector
}

// Pin narrows a Service to the pods with one pod-template-hash, on behalf of a policy.
// An empty hash takes that policy's pin away. It reports whether it changed the Service.
func Pin(service *corev1.Service, policy, hash string) bool {
	r := readRecord(service)
	switch {
	case r.Pin != nil && r.Pin.Policy != policy, r.Pin == nil && hash == "":
		return false
	case hash == "":
		r.Pin = nil
		delete(service.Spec.Selector, hashLabel)
	case r.Pin != nil && r.Pin.Hash == hash && service.Spec.Selector[hashLabel] == hash:
		return false
	default:
		r.Pin = &pin{Policy: policy, Hash: hash}
		service.Spec.Selector[hashLabel] = hash
	}
	r.noteOwners(service)
	r.write(service)
	return true
}

// KeepPin puts the pin of a stored Service back into an update of it.
func KeepPin(stored, update *corev1.Service) {
	r := readRecord(stored)
	if r.Pin != nil {
		delete(update.Spec.Selector, hashLabel)
		// With no selector of its own, the pin alone would select pods that the user never meant.
		if len(update.Spec.Selector) == 0 {
			r.Pin = nil
		} else {
			update.Spec.Selector[hashLabel] = r.Pin.Hash
		}
	}
	r.write(update)
}

// twinAnnotations are the prefixes of annotations that say how to reach or scrape a backend.
// Others, such as those for DNS names and load balancers, must not be claimed twice.
var twinAnnotations = []string{"prometheus.io/", "traefik.io/", "traefik.ingress.kubernetes.io/", "config.linkerd.io/", "konghq.com/"}

// Twin returns a ClusterIP Service like the given one, for only the pods with the hash.
func Twin(service *corev1.Service, name, hash string) *corev1.Service {
	twin := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: name, Labels: maps.Clone(service.Labels)},
		Spec: corev1.ServiceSpec{
			Type:            corev1.ServiceTypeClusterIP,
			Selector:        Selector(service),
			Ports:           slices.Clone(service.Spec.Ports),
			IPFamilies:      slices.Clone(service.Spec.IPFamilies),
			IPFamilyPolicy:  service.Spec.IPFamilyPolicy,
			SessionAffinity: service.Spec.SessionAffinity,
		},
	}
	twin.Spec.Selector[hashLabel] = hash
	for i := range twin.Spec.Ports {
		twin.Spec.Ports[i].NodePort = 0
	}
	if len(twin.Spec.Ports) == 0 {
		twin.Spec.ClusterIP = corev1.ClusterIPNone // Only a headless Service may have no ports.
	}
	for key, value := range service.Annotations {
		if slices.ContainsFunc(twinAnnotations, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			metav1.SetMetaDataAnnotation(&twin.ObjectMeta, key, value)
		}
	}
	return twin
}

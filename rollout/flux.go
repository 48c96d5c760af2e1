package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/internal/text/plain"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

// fluxKinds apply objects, and label each with their own name and namespace.
var fluxKinds = []schema.GroupVersionKind{
	{Group: "kustomize.toolkit.fluxcd.io", Version: "v1", Kind: "Kustomization"},
	{Group: "helm.toolkit.fluxcd.io", Version: "v2", Kind: "HelmRelease"},
}

// fluxPatience bounds how long a reconcile waits to read one of them.
const fluxPatience = 2 * time.Second

// tellFlux repeats a warning on the Kustomization or HelmRelease that applied its object.
// Flux's own condition names an object that has failed, but drops that object's message.
func (r *reconciler) tellFlux(ctx context.Context, e change.Event) {
	ctx, cancel := context.WithTimeout(ctx, fluxPatience)
	defer cancel()
	about, _ := r.client.GroupVersionKindFor(e.About)
	labels := e.About.GetLabels()
	for _, kind := range fluxKinds {
		key := client.ObjectKey{Namespace: labels[kind.Group+"/namespace"], Name: labels[kind.Group+"/name"]}
		if key.Namespace == "" || key.Name == "" {
			continue
		}
		applier := &unstructured.Unstructured{}
		applier.SetGroupVersionKind(kind)
		if err := r.live.Get(ctx, key, applier); err != nil {
			log.FromContext(ctx).Info("Not repeating the event for Flux", "applier", kind.Kind+" "+key.String(), "why", err.Error())
		} else if hasApplied(applier, about.GroupKind(), client.ObjectKeyFromObject(e.About)) {
			note := fmt.Sprintf("%s/%s/%s: %s", about.Kind, e.About.GetNamespace(), e.About.GetName(), e.Message)
			r.events.Eventf(applier, e.About, corev1.EventTypeWarning, string(e.Reason), string(e.Reason), "%s", plain.Truncate(note, maxNote))
		}
	}
}

// fluxApplier is what a Kustomization or HelmRelease says of the objects that it has applied.
type fluxApplier struct {
	Spec struct {
		// KubeConfig means that they are in another cluster.
		KubeConfig *struct{} `json:"kubeConfig"`
	} `json:"spec"`
	Status struct {
		Inventory struct {
			Entries []fluxEntry `json:"entries"`
		} `json:"inventory"`
		// History has a HelmRelease's releases, newest first.
		History []struct {
			Namespace string `json:"namespace"`
		} `json:"history"`
	} `json:"status"`
}

type fluxEntry struct {
	ID string `json:"id"`
}

// hasApplied checks an object's labels against Flux's own record, since a tenant can write any label.
func hasApplied(applier *unstructured.Unstructured, kind schema.GroupKind, key client.ObjectKey) bool {
	var flux fluxApplier
	if runtime.DefaultUnstructuredConverter.FromUnstructured(applier.Object, &flux) != nil || flux.Spec.KubeConfig != nil {
		return false
	}
	if entries := flux.Status.Inventory.Entries; len(entries) > 0 {
		return slices.Contains(entries, fluxEntry{strings.Join([]string{key.Namespace, key.Name, kind.Group, kind.Kind}, "_")})
	}
	// A HelmRelease has no inventory before its first success, nor in older versions of Flux.
	return len(flux.Status.History) > 0 && flux.Status.History[0].Namespace == key.Namespace
}

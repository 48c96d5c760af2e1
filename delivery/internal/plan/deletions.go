package plan

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ownership"
	"github.com/perch-delivery/perch/internal/stamp"
)

// HelmManager is Helm's own field manager. A chart's objects are applied under it, so that `helm rollback` meets no conflict.
const HelmManager = "helm"

// Manager is the field manager under which a Delivery applies.
func Manager(d *config.Delivery) string {
	if d.Spec.Helm != nil {
		return HelmManager
	}
	return "perch:" + d.Namespace + "/" + d.Name
}

// ReleaseName is the name of a Delivery's Helm release.
func ReleaseName(d *config.Delivery) string { return cmp.Or(d.Spec.Helm.ReleaseName, d.Name) }

// appliedBy asks the object itself: the inventory is written first, and someone else may have made an object of that name.
func appliedBy(d *config.Delivery, live *unstructured.Unstructured) bool {
	if d.Spec.Helm != nil {
		annotations := live.GetAnnotations()
		return annotations[HelmReleaseName] == ReleaseName(d) && annotations[HelmReleaseNamespace] == d.Namespace
	}
	// An object that is nothing but a name, as a ServiceAccount often is, has no field to own.
	bare := !slices.ContainsFunc(live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "" })
	return ownership.Applied(live, Manager(d)) || bare && live.GetKind() == "ServiceAccount"
}

func markedToKeep(live *unstructured.Unstructured) bool {
	annotations := live.GetAnnotations()
	return annotations[stamp.Prune] == "false" || annotations["helm.sh/resource-policy"] == "keep"
}

// precious reports whether creating an object again would not bring back all that it was.
func precious(live *unstructured.Unstructured) bool {
	return markedToKeep(live) || slices.Contains([]string{"PersistentVolumeClaim", "PersistentVolume", Namespace.Kind, CRD.Kind}, live.GetKind())
}

func (b *builder) addDeletions() {
	for _, r := range slices.Backward(b.delivery.Status.Resources) {
		if key := KeyOf(r.ObjectRef); !b.wanted[key] && b.Inventory[key] != nil && b.Spared(b.delivery, key) == "" {
			b.Changes = append(b.Changes, config.Change{ObjectRef: r.ObjectRef, Action: config.ActionDelete, Note: "once the revision is healthy and no pod uses it"})
			b.Deletes = b.Deletes || !r.Obsolete
		}
	}
}

// Spared says why an object that the source has dropped is never pruned, or is empty.
func (s Surroundings) Spared(d *config.Delivery, key Key) string {
	live := s.Inventory[key]
	switch {
	case key.GroupKind == Namespace, key.GroupKind == CRD:
		return "deleting it would delete others' objects too"
	case s.Claims[key]+s.Wishes[key] != "":
		return "Delivery " + cmp.Or(s.Claims[key], s.Wishes[key]) + " has it now"
	case !appliedBy(d, live):
		return "this Delivery owns no field of it, so it may be someone else's"
	case markedToKeep(live):
		return "an annotation says to keep it"
	}
	return ""
}

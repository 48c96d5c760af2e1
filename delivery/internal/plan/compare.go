package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/delivery/internal/fields"
	"github.com/perch-delivery/perch/internal/ownership"
	"github.com/perch-delivery/perch/internal/stamp"
	"github.com/perch-delivery/perch/traffic"
)

// Holds says which fields are not the source's to set, once an object exists.
type Holds struct {
	rules      []rule
	Autoscaled map[Key]bool
}

type rule struct {
	kind, name string
	paths      []fields.Path
}

var replicas = fields.Of("spec", "replicas")

// NewHolds reads a Delivery's ignore rules.
func NewHolds(ignore []config.IgnoreRule) (Holds, error) {
	holds := Holds{Autoscaled: map[Key]bool{}}
	for i, r := range ignore {
		parsed := rule{kind: r.Kind, name: r.Name}
		for j, text := range r.Fields {
			path, err := fields.Parse(text)
			if err != nil {
				return holds, fmt.Errorf("spec.ignore[%d].fields[%d]: %w", i, j, err)
			}
			parsed.paths = append(parsed.paths, path)
		}
		holds.rules = append(holds.rules, parsed)
	}
	return holds, nil
}

// Of returns the held fields of one object.
func (h Holds) Of(key Key) (paths []fields.Path) {
	for _, r := range h.rules {
		if (r.kind == "" || strings.EqualFold(r.kind, key.Kind)) && (r.name == "" || r.name == key.Name) {
			paths = append(paths, r.paths...)
		}
	}
	if h.Autoscaled[key] {
		paths = append(paths, replicas)
	}
	return paths
}

// Payload is what to apply: the source's object, with the held fields as they are.
// If it holds live values, it is right only for that version of the live object.
func (h Holds) Payload(source, live *unstructured.Unstructured) (payload *unstructured.Unstructured, holdsLive bool) {
	payload = source.DeepCopy()
	if live == nil {
		return payload, false
	}
	key := KeyOf(RefOf(source))
	if spec, ok := payload.Object["spec"].(fields.Object); ok && h.Autoscaled[key] {
		spec["replicas"] = nil // Leaving out a count that the source once had would reset it to one.
	}
	return payload, fields.Keep(payload.Object, live.Object, h.Of(key))
}

// Compare fills in the object's differences. Unless it is being taken over, fields added by hand count as such.
func (h Holds) Compare(o *Object, manager string) {
	held := h.Of(o.Key())
	if !o.Takeover && ownership.Applied(o.After, manager) {
		o.After, o.ByHand = withoutHandAdded(o.After, held)
	}
	before, after := atRest(o.Live), atRest(o.After)
	o.Fields = slices.DeleteFunc(fields.Diff(before, after), func(c fields.Change) bool {
		return slices.ContainsFunc(held, func(pattern fields.Path) bool { return slices.ContainsFunc(pattern.In(before), c.Path.Within) })
	})
}

// operational are fields that people set with kubectl to operate an object, not to configure it.
var operational = []fields.Path{
	fields.Of("spec", "paused"),
	fields.Of("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"),
	fields.Of("metadata", "annotations", corev1.LastAppliedConfigAnnotation),
	fields.Of("metadata", "annotations", "kubernetes.io/change-cause"),
	fields.Of("metadata", "annotations", stamp.Held),
	fields.Of("metadata", "annotations", stamp.Prune),
	fields.Of("metadata", "annotations", stamp.Refresh),
	fields.Of("metadata", "labels", stamp.Policy),
	fields.Of("metadata", "finalizers"),
	fields.Of("metadata", "ownerReferences"),
}

// withoutHandAdded takes out the fields that only kubectl has set. An apply alone would leave them.
func withoutHandAdded(after *unstructured.Unstructured, held []fields.Path) (*unstructured.Unstructured, *fieldpath.Set) {
	kubectl, others := ownership.ByKubectl(after)
	var spared, owned, added []fields.Path
	for _, pattern := range slices.Concat(held, operational) {
		spared = append(spared, pattern.In(after.Object)...)
	}
	for managed := range others.All() {
		if path, found := fields.Locate(after.Object, managed); found {
			owned = append(owned, path)
		}
	}
	set := &fieldpath.Set{}
	for managed := range kubectl.All() {
		path, found := fields.Locate(after.Object, managed)
		holds := func(inner fields.Path) bool { return inner.Within(path) }
		if found && !slices.ContainsFunc(spared, path.Within) && !slices.ContainsFunc(spared, holds) && !slices.ContainsFunc(owned, holds) {
			set.Insert(managed.Copy())
			added = append(added, path)
		}
	}
	if len(added) == 0 {
		return after, nil
	}
	after = after.DeepCopy()
	fields.Remove(after.Object, added...)
	return after, set
}

// bookkeeping is no part of what a source says. The last applied configuration would also give a Secret away.
var bookkeeping = []fields.Path{
	fields.Of("status"),
	fields.Of("metadata", "managedFields"),
	fields.Of("metadata", "resourceVersion"),
	fields.Of("metadata", "generation"),
	fields.Of("metadata", "uid"),
	fields.Of("metadata", "creationTimestamp"),
	fields.Of("metadata", "selfLink"),
	fields.Of("metadata", "annotations", corev1.LastAppliedConfigAnnotation),
	fields.Of("metadata", "annotations", "deployment.kubernetes.io/revision"),
	fields.Of("metadata", "annotations", stamp.Traffic),
	fields.Of("metadata", "annotations", stamp.Held),
	fields.Of("metadata", "annotations", stamp.Origin),
}

// StripBookkeeping removes what the cluster and Perch add to an object, and `kubectl get` prints with it.
func StripBookkeeping(u *unstructured.Unstructured) {
	fields.Remove(u.Object, bookkeeping...)
	if metadata, ok := u.Object["metadata"].(fields.Object); ok {
		if annotations, ok := metadata["annotations"].(fields.Object); ok && len(annotations) == 0 {
			delete(metadata, "annotations")
		}
	}
}

// atRest is an object as it would be with no run in progress.
func atRest(u *unstructured.Unstructured) fields.Object {
	u = u.DeepCopy()
	if u.GetAnnotations()[stamp.Held] != "" {
		unstructured.RemoveNestedField(u.Object, "spec", "paused")
	}
	for _, policy := range traffic.Editors(u) {
		if u.GetKind() == "Service" {
			unstructured.RemoveNestedField(u.Object, "spec", "selector", "pod-template-hash")
		} else {
			_, _ = traffic.Shift(u, traffic.Split{Namespace: policy.Namespace, Policy: policy.Name}) // Taking an edit away cannot fail.
		}
	}
	StripBookkeeping(u)
	return u.Object
}

// Outline lists the fields that a source sets otherwise than a live object has them. It stands in where no dry run is possible.
func Outline(source, live *unstructured.Unstructured) []fields.Change {
	return slices.DeleteFunc(fields.Diff(atRest(live), source.Object), func(c fields.Change) bool { return c.To == nil })
}

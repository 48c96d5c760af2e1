package workload

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/podconfig"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/machine"
)

// Tracker makes a workload's ConfigMaps and Secrets part of its versions. Each version has immutable copies of them.
type Tracker struct {
	*Config
	machine.Record
	// Template and Owner are the workload's.
	Template *corev1.PodTemplateSpec
	Owner    metav1.OwnerReference
	Leaving  bool
}

// tracked lists the objects of a template that are part of a release.
func (t *Tracker) tracked(template *corev1.PodTemplateSpec) []Reference {
	return slices.DeleteFunc(References(template.Spec), func(ref Reference) bool {
		obj := t.object(ref)
		return !t.Spec.Tracks(ref.Kind) || obj != nil && podconfig.Exempt(obj)
	})
}

// currentCopies names a copy of each tracked object as it is now. The set creates those that are missing.
func (t *Tracker) currentCopies() (copies []config.ConfigCopy, create change.Set) {
	for _, ref := range t.tracked(t.Template) {
		entry, missing := t.copyOf(ref, t.object(ref))
		copies = append(copies, entry)
		create.Add(missing)
	}
	return copies, create
}

// acceptedCopies are the copies that stable has. For any that it lacks or has lost, it takes today's contents.
func (t *Tracker) acceptedCopies() (copies []config.ConfigCopy, create change.Set) {
	accepted := t.Policy.Status.Accepted
	for _, ref := range t.tracked(&accepted.Template) {
		entry, found := entryFor(accepted.Config, ref)
		required, original := podconfig.Required(&accepted.Template.Spec, ref.Kind, ref.Name), t.object(ref)
		switch {
		case found && t.object(Reference{ref.Kind, entry.Copy}) != nil:
		case found && !required && entry.Copy == t.copyName(ref, absent):
		case required && original == nil:
			continue // Stable cannot start without it, so whatever arrives is better.
		default:
			var missing change.Set
			entry, missing = t.copyOf(ref, original)
			create.Add(missing)
		}
		copies = append(copies, entry)
	}
	return copies, create
}

// absent is the version of an object that does not exist. Its copy does not exist either.
const absent = "absent"

// copyOf names the copy that has the contents of obj, which may be nil. The set creates it if it is missing.
func (t *Tracker) copyOf(ref Reference, obj change.Object, basis ...string) (config.ConfigCopy, change.Set) {
	entry := config.ConfigCopy{Kind: ref.Kind, Name: ref.Name}
	if obj == nil {
		entry.Copy = t.copyName(ref, absent)
		return entry, change.Set{}
	}
	for _, other := range t.objects(ref.Kind) {
		if t.isCopy(other) && other.GetAnnotations()[keys.CopyOf] == ref.Name && sameContents(other, obj) {
			entry.Copy = other.GetName()
			return entry, change.Set{}
		}
	}
	entry.Copy = t.copyName(ref, append(basis, string(obj.GetUID()), obj.GetResourceVersion())...)
	want := contents(obj).DeepCopyObject().(change.Object)
	want.SetNamespace(t.Policy.Namespace)
	want.SetName(entry.Copy)
	want.SetLabels(map[string]string{keys.Policy: t.Policy.Name})
	want.SetAnnotations(map[string]string{keys.CopyOf: ref.Name})
	want.SetOwnerReferences(t.copyOwners())
	return entry, change.Do(change.Create, want, "keep these contents for as long as a version needs them")
}

// copyName comes from an object's identity and version, and never from its contents, since the hash of a password can be guessed.
func (t *Tracker) copyName(ref Reference, version ...string) string {
	digest := Digest(append(version, string(t.Owner.UID), ref.Kind)...)
	return Suffixed(ref.Name, "perch-"+digest, validation.DNS1123SubdomainMaxLength)
}

// copyOwners keep a copy for as long as either exists. Stable's pods need it after the policy has gone,
// and a workload that is deleted and created again needs it to start the accepted version.
func (t *Tracker) copyOwners() []metav1.OwnerReference {
	return []metav1.OwnerReference{t.Owner, {APIVersion: config.GroupVersion.String(), Kind: "RolloutPolicy", Name: t.Policy.Name, UID: t.Policy.UID}}
}

func (t *Tracker) ownCopies() (set change.Set) {
	for _, obj := range slices.Concat(t.objects(ConfigMap), t.objects(Secret)) {
		if t.isCopy(obj) && obj.GetDeletionTimestamp() == nil && !t.Leaving && !slices.EqualFunc(obj.GetOwnerReferences(), t.copyOwners(), sameOwner) {
			set.Add(change.Edit(obj, "it must last as long as its workload or policy", func(o change.Object) { o.SetOwnerReferences(t.copyOwners()) }))
		}
	}
	return set
}

func sameOwner(a, b metav1.OwnerReference) bool { return a.UID == b.UID }

func (t *Tracker) isCopy(obj change.Object) bool {
	return obj.GetAnnotations()[keys.CopyOf] != "" && t.Owns(obj) &&
		slices.ContainsFunc(obj.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.UID == t.Owner.UID || o.UID == t.Policy.UID })
}

// DeleteCopiesBut deletes the policy's copies that are not needed.
func (t *Tracker) DeleteCopiesBut(needed []Reference) (set change.Set) {
	for _, kind := range []string{ConfigMap, Secret} {
		for _, obj := range t.objects(kind) {
			if t.isCopy(obj) && obj.GetDeletionTimestamp() == nil && !slices.Contains(needed, Reference{kind, obj.GetName()}) {
				set.Add(change.Do(change.Delete, obj, "no version needs it"))
			}
		}
	}
	return set
}

// Tainted picks the pods that may have read rejected configuration: they mount an object that has
// the rejected contents, or have started a container since the object got those contents.
func (t *Tracker) Tainted(pods Pods, rejected config.Revision) Pods {
	tainted := func(pod *corev1.Pod, ref Reference) bool {
		bad, found := entryFor(rejected.Config, ref)
		accepted, shared := entryFor(t.Policy.Status.Accepted.Config, ref)
		original := t.object(ref)
		if !found || !shared || bad == accepted || original == nil {
			return false
		}
		written := lastWritten(original)
		return podconfig.Mounted(&pod.Spec, ref.Kind, ref.Name) || !written.IsZero() && !LastStart(pod).Before(written)
	}
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(References(pod.Spec), func(ref Reference) bool { return tainted(pod, ref) })
	})
}

func lastWritten(obj change.Object) (latest time.Time) {
	for _, entry := range obj.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(latest) {
			latest = entry.Time.Time
		}
	}
	return latest
}

package decide

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/stamp"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// stampConfig turns a change of tracked configuration into a change of template, since the Deployment
// can only be handed a template that differs. It returns the copies of the template's configuration as it is now.
func (d *decision) stampConfig() ([]config.ConfigCopy, bool) {
	if !d.spec.TrackConfig || d.ConfigForbidden {
		return nil, true
	}
	accepted := d.policy.Status.Accepted
	if len(accepted.Config) == 0 {
		copies, exist := d.snapshot(accepted.Template)
		if !exist {
			return nil, false
		}
		d.acceptConfig(copies)
		accepted = d.policy.Status.Accepted
	}
	copies, exist := d.snapshot(d.dep.Spec.Template)
	if !exist {
		return nil, false
	}
	want := accepted.Template.Annotations[stamp.Config]
	if !slices.Equal(copies, accepted.Config) {
		names := make([]string, len(copies))
		for i, c := range copies {
			names[i] = c.Copy
		}
		want = workload.Digest(names...)
	}
	return copies, want == d.dep.Spec.Template.Annotations[stamp.Config] ||
		change(d, d.dep, "its configuration has changed", func(dep *appsv1.Deployment) {
			metav1.SetMetaDataAnnotation(&dep.Spec.Template.ObjectMeta, stamp.Config, want)
			if want == "" {
				delete(dep.Spec.Template.Annotations, stamp.Config)
			}
			if !dep.Spec.Paused {
				workload.Hold(dep)
			}
		})
}

// snapshot names an immutable copy of each ConfigMap and Secret that a template uses, and plans those that are missing.
// Names come from identity and version, never from contents: a hash of a password can be guessed.
func (d *decision) snapshot(template corev1.PodTemplateSpec) (copies []config.ConfigCopy, exist bool) {
	exist = true
	for _, ref := range workload.References(template.Spec) {
		name := func(version ...string) string {
			digest := workload.Digest(append(version, string(d.dep.UID), ref.Kind)...)
			return workload.Suffixed(ref.Name, "perch-"+digest, validation.DNS1123SubdomainMaxLength)
		}
		// The copy of something absent is absent too.
		entry := config.ConfigCopy{Kind: ref.Kind, Name: ref.Name, Copy: name("absent")}
		if original := d.configObject(ref); original != nil {
			if entry.Copy = d.copyOf(ref, original); entry.Copy == "" {
				entry.Copy, exist = name(string(original.GetUID()), original.GetResourceVersion()), false
				d.do(Create, d.newCopy(original, entry.Copy), "keep these contents for as long as a version needs them")
			}
		}
		copies = append(copies, entry)
	}
	return copies, exist
}

func (d *decision) configObjects(kind string) []client.Object {
	var objects []client.Object
	if kind == workload.ConfigMap {
		for i := range d.ConfigMaps {
			objects = append(objects, &d.ConfigMaps[i])
		}
		return objects
	}
	for i := range d.Secrets {
		objects = append(objects, &d.Secrets[i])
	}
	return objects
}

func (d *decision) configObject(ref workload.Reference) client.Object {
	for _, obj := range d.configObjects(ref.Kind) {
		if obj.GetName() == ref.Name {
			return obj
		}
	}
	return nil
}

func (d *decision) isCopy(obj client.Object) bool {
	return obj.GetAnnotations()[stamp.CopyOf] != "" && d.labelled(obj) && metav1.IsControlledBy(obj, d.dep)
}

// copyOf names the copy that has the original's contents. There is at most one.
func (d *decision) copyOf(ref workload.Reference, original client.Object) string {
	want := contents(original)
	for _, obj := range d.configObjects(ref.Kind) {
		if d.isCopy(obj) && obj.GetAnnotations()[stamp.CopyOf] == ref.Name && equality.Semantic.DeepEqual(contents(obj), want) {
			return obj.GetName()
		}
	}
	return ""
}

// contents returns an immutable object with nothing but the data of obj.
func contents(obj client.Object) client.Object {
	if secret, ok := obj.(*corev1.Secret); ok {
		return &corev1.Secret{Data: secret.Data, Immutable: new(true)}
	}
	m := obj.(*corev1.ConfigMap)
	return &corev1.ConfigMap{Data: m.Data, BinaryData: m.BinaryData, Immutable: new(true)}
}

// newCopy is owned by the Deployment, whose stable pods need it even if the policy goes.
func (d *decision) newCopy(original client.Object, name string) client.Object {
	obj := contents(original).DeepCopyObject().(client.Object)
	obj.SetNamespace(d.dep.Namespace)
	obj.SetName(name)
	obj.SetLabels(map[string]string{stamp.Policy: d.policy.Name})
	obj.SetAnnotations(map[string]string{stamp.CopyOf: original.GetName()})
	obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(d.dep, appsv1.SchemeGroupVersion.WithKind("Deployment"))})
	return obj
}

func (d *decision) freeze(rs *appsv1.ReplicaSet, copies []config.ConfigCopy) bool {
	return len(copies) == 0 && !workload.Frozen(rs) ||
		change(d, rs, "keep the accepted configuration", func(rs *appsv1.ReplicaSet) { workload.Freeze(rs, copies) })
}

func (d *decision) thaw(rs *appsv1.ReplicaSet, why string) bool {
	return !workload.Frozen(rs) || change(d, rs, why, workload.Thaw)
}

// tidyConfig gives old ReplicaSets their own templates back, and deletes the copies that are neither in keep nor in use.
func (d *decision) tidyConfig(keep []config.ConfigCopy) bool {
	if d.ConfigForbidden {
		return true
	}
	done := true
	var needed []workload.Reference
	for _, c := range keep {
		needed = append(needed, workload.Reference{Kind: c.Kind, Name: c.Copy})
	}
	for _, rs := range d.history(d.dep) {
		if workload.Active(rs) {
			needed = append(needed, workload.References(rs.Spec.Template.Spec)...)
		} else {
			done = d.thaw(rs, "it no longer needs its configuration") && done
		}
	}
	for _, pod := range workload.AllPods(d.Pods).Live() {
		needed = append(needed, workload.References(pod.Spec)...)
	}
	for _, kind := range []string{workload.ConfigMap, workload.Secret} {
		for _, obj := range d.configObjects(kind) {
			if d.isCopy(obj) && obj.GetDeletionTimestamp() == nil && !slices.Contains(needed, workload.Reference{Kind: kind, Name: obj.GetName()}) {
				d.do(Delete, obj, "no version needs it")
				done = false
			}
		}
	}
	if done && !d.spec.TrackConfig {
		d.acceptConfig(nil)
	}
	return done
}

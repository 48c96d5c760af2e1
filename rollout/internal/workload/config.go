package workload

import (
	"bytes"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// Config is the part of a snapshot with the tracked ConfigMaps and Secrets, and the policy's copies of them.
type Config struct {
	ConfigMaps []corev1.ConfigMap
	Secrets    []corev1.Secret
	// ForbiddenKinds are those of the two that the controller may not read.
	ForbiddenKinds []string
}

// Problem is that of a policy which tracks a kind that the controller may not read, or nil.
func (c *Config) Problem(spec *config.RolloutPolicySpec) *machine.Problem {
	i := slices.IndexFunc(c.ForbiddenKinds, spec.Tracks)
	if i < 0 {
		return nil
	}
	p := machine.Unfit(reason.ConfigUnreadable, "Perch may not read the pods' ConfigMaps: give it the rights in its chart, or set spec.trackConfig to false")
	if c.ForbiddenKinds[i] == Secret {
		p.Message = "Perch may not read Secrets: set the chart's value rights.config, or remove spec.trackConfig"
	}
	p.RecheckAfter = time.Minute // Rights are not watched.
	return p
}

// Changed reports whether an object is no longer at a resourceVersion. An empty version stands for an object that did not exist.
func (c *Config) Changed(kind, name, resourceVersion string) bool {
	if obj := c.object(Reference{kind, name}); obj != nil {
		return obj.GetResourceVersion() != resourceVersion
	}
	return resourceVersion != ""
}

func (c *Config) objects(kind string) (objects []change.Object) {
	if kind == ConfigMap {
		for i := range c.ConfigMaps {
			objects = append(objects, &c.ConfigMaps[i])
		}
		return objects
	}
	for i := range c.Secrets {
		objects = append(objects, &c.Secrets[i])
	}
	return objects
}

// object is nil if there is none.
func (c *Config) object(ref Reference) change.Object {
	for _, obj := range c.objects(ref.Kind) {
		if obj.GetName() == ref.Name {
			return obj
		}
	}
	return nil
}

func (c *Config) secretData(name string) map[string][]byte {
	if secret := Named(c.Secrets, name); secret != nil {
		return secret.Data
	}
	return nil
}

// contents returns an immutable object with nothing but the data of obj.
func contents(obj change.Object) change.Object {
	if secret, ok := obj.(*corev1.Secret); ok {
		return &corev1.Secret{Data: secret.Data, Immutable: new(true)}
	}
	m := obj.(*corev1.ConfigMap)
	return &corev1.ConfigMap{Data: m.Data, BinaryData: m.BinaryData, Immutable: new(true)}
}

// sameContents compares the data of two objects of one kind.
func sameContents(a, b change.Object) bool {
	if secret, ok := a.(*corev1.Secret); ok {
		return maps.EqualFunc(secret.Data, b.(*corev1.Secret).Data, bytes.Equal)
	}
	x, y := a.(*corev1.ConfigMap), b.(*corev1.ConfigMap)
	return maps.Equal(x.Data, y.Data) && maps.EqualFunc(x.BinaryData, y.BinaryData, bytes.Equal)
}

// entryFor finds, among a version's copies, the one of an object.
func entryFor(copies []config.ConfigCopy, ref Reference) (config.ConfigCopy, bool) {
	for _, c := range copies {
		if originalOf(c) == ref {
			return c, true
		}
	}
	return config.ConfigCopy{}, false
}

func originalOf(c config.ConfigCopy) Reference { return Reference{c.Kind, c.Name} }

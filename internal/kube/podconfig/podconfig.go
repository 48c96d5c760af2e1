// Package podconfig finds the ConfigMaps and Secrets that a pod reads as environment or files.
package podconfig

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// The kinds of configuration that a pod can refer to.
const (
	ConfigMap = "ConfigMap"
	Secret    = "Secret"
)

// Visit passes each name to visit, which may change it. Image pull secrets are left out.
func Visit(spec *corev1.PodSpec, visit func(kind string, name *string)) {
	walk(spec, func(kind string, name *string, _ *bool) { visit(kind, name) })
}

// Required reports whether a pod cannot start without an object.
func Required(spec *corev1.PodSpec, kind, name string) (required bool) {
	walk(spec, func(k string, n *string, optional *bool) {
		required = required || k == kind && *n == name && !ptr.Deref(optional, false)
	})
	return required
}

// Mounted reports whether a pod mounts an object as a volume, so that it sees changes while it runs.
func Mounted(spec *corev1.PodSpec, kind, name string) (mounted bool) {
	Visit(&corev1.PodSpec{Volumes: spec.Volumes}, func(k string, n *string) { mounted = mounted || k == kind && *n == name })
	return mounted
}

type visitor func(kind string, name *string, optional *bool)

func walk(spec *corev1.PodSpec, visit visitor) {
	for _, c := range spec.InitContainers {
		walkEnvironment(c, visit)
	}
	for _, c := range spec.Containers {
		walkEnvironment(c, visit)
	}
	for _, v := range spec.Volumes {
		switch {
		case v.ConfigMap != nil:
			visit(ConfigMap, &v.ConfigMap.Name, v.ConfigMap.Optional)
		case v.Secret != nil:
			visit(Secret, &v.Secret.SecretName, v.Secret.Optional)
		case v.Projected != nil:
			for _, source := range v.Projected.Sources {
				if source.ConfigMap != nil {
					visit(ConfigMap, &source.ConfigMap.Name, source.ConfigMap.Optional)
				}
				if source.Secret != nil {
					visit(Secret, &source.Secret.Name, source.Secret.Optional)
				}
			}
		}
	}
}

func walkEnvironment(c corev1.Container, visit visitor) {
	for _, from := range c.EnvFrom {
		if from.ConfigMapRef != nil {
			visit(ConfigMap, &from.ConfigMapRef.Name, from.ConfigMapRef.Optional)
		}
		if from.SecretRef != nil {
			visit(Secret, &from.SecretRef.Name, from.SecretRef.Optional)
		}
	}
	for _, env := range c.Env {
		switch from := env.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			visit(ConfigMap, &from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional)
		case from.SecretKeyRef != nil:
			visit(Secret, &from.SecretKeyRef.Name, from.SecretKeyRef.Optional)
		}
	}
}

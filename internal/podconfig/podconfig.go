// Package podconfig finds the ConfigMaps and Secrets that a pod reads as environment or files.
package podconfig

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// The kinds of configuration that a pod can refer to.
const (
	ConfigMap = "ConfigMap"
	Secret    = "Secret"
)

type visitor func(kind string, name *string)

// Visit passes each name to visit, which may change it. Image pull secrets are left out.
func Visit(spec *corev1.PodSpec, visit visitor) {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		visitEnvironment(c, visit)
	}
	for _, v := range spec.Volumes {
		switch {
		case v.ConfigMap != nil:
			visit(ConfigMap, &v.ConfigMap.Name)
		case v.Secret != nil:
			visit(Secret, &v.Secret.SecretName)
		case v.Projected != nil:
			for _, source := range v.Projected.Sources {
				if source.ConfigMap != nil {
					visit(ConfigMap, &source.ConfigMap.Name)
				}
				if source.Secret != nil {
					visit(Secret, &source.Secret.Name)
				}
			}
		}
	}
}

func visitEnvironment(c corev1.Container, visit visitor) {
	for _, from := range c.EnvFrom {
		if from.ConfigMapRef != nil {
			visit(ConfigMap, &from.ConfigMapRef.Name)
		}
		if from.SecretRef != nil {
			visit(Secret, &from.SecretRef.Name)
		}
	}
	for _, env := range c.Env {
		switch from := env.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			visit(ConfigMap, &from.ConfigMapKeyRef.Name)
		case from.SecretKeyRef != nil:
			visit(Secret, &from.SecretKeyRef.Name)
		}
	}
}

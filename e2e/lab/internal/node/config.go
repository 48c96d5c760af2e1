package node

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/perch-delivery/perch/e2e/lab/internal/demo"
)

// configure reads the container's settings, once per start: mounted files, then envFrom, then env, the later winning.
func (w *worker) configure(b demo.Behavior) (demo.Behavior, error) {
	env := map[string]string{}
	for _, read := range []func(map[string]string) error{w.readFiles, w.readEnvFrom, w.readEnv} {
		if err := read(env); err != nil {
			return b, err
		}
	}
	return b.WithEnv(env)
}

// A source is a ConfigMap or a Secret, or some keys of one.
type source struct {
	secret   bool
	name     string
	optional *bool
	items    []corev1.KeyToPath
}

// read returns a source's values, renamed as its items say.
func (w *worker) read(s source) (map[string]string, error) {
	kind, data, err := w.fetch(s)
	optional := ptr.Deref(s.optional, false)
	if err != nil && (!optional || !apierrors.IsNotFound(err)) {
		return nil, err
	}
	if len(s.items) == 0 {
		return data, nil
	}
	chosen := map[string]string{}
	for _, item := range s.items {
		if value, ok := data[item.Key]; ok {
			chosen[item.Path] = value
		} else if !optional {
			return nil, fmt.Errorf("couldn't find key %s in %s %s/%s", item.Key, kind, w.pod.Namespace, s.name)
		}
	}
	return chosen, nil
}

func (w *worker) fetch(s source) (kind string, data map[string]string, err error) {
	core := w.node.Client.CoreV1()
	data = map[string]string{}
	var binary map[string][]byte
	if s.secret {
		secret, err := core.Secrets(w.pod.Namespace).Get(w.exists, s.name, metav1.GetOptions{})
		if err != nil {
			return "", nil, err
		}
		kind, binary = "Secret", secret.Data
	} else {
		configMap, err := core.ConfigMaps(w.pod.Namespace).Get(w.exists, s.name, metav1.GetOptions{})
		if err != nil {
			return "", nil, err
		}
		kind, binary = "ConfigMap", configMap.BinaryData
		maps.Copy(data, configMap.Data)
	}
	for key, value := range binary {
		data[key] = string(value)
	}
	return kind, data, nil
}

// readFiles takes each mounted file as a setting of its name, in capitals.
func (w *worker) readFiles(env map[string]string) error {
	for _, volume := range w.pod.Spec.Volumes {
		if !slices.ContainsFunc(w.container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name }) {
			continue
		}
		for _, s := range volumeSources(volume) {
			files, err := w.read(s)
			if err != nil {
				return err
			}
			for name, value := range files {
				env[strings.ToUpper(path.Base(name))] = value
			}
		}
	}
	return nil
}

func volumeSources(volume corev1.Volume) (sources []source) {
	if v := volume.ConfigMap; v != nil {
		sources = append(sources, source{false, v.Name, v.Optional, v.Items})
	}
	if v := volume.Secret; v != nil {
		sources = append(sources, source{true, v.SecretName, v.Optional, v.Items})
	}
	for _, projected := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if v := projected.ConfigMap; v != nil {
			sources = append(sources, source{false, v.Name, v.Optional, v.Items})
		}
		if v := projected.Secret; v != nil {
			sources = append(sources, source{true, v.Name, v.Optional, v.Items})
		}
	}
	return sources
}

func (w *worker) readEnvFrom(env map[string]string) error {
	for _, from := range w.container.EnvFrom {
		var s source
		if ref := from.SecretRef; ref != nil {
			s = source{secret: true, name: ref.Name, optional: ref.Optional}
		} else {
			s = source{name: from.ConfigMapRef.Name, optional: from.ConfigMapRef.Optional}
		}
		values, err := w.read(s)
		if err != nil {
			return err
		}
		for key, value := range values {
			env[from.Prefix+key] = value
		}
	}
	return nil
}

var envReference = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

func (w *worker) readEnv(env map[string]string) error {
	for _, v := range w.container.Env {
		var s source
		switch from := v.ValueFrom; {
		case from == nil:
			env[v.Name] = expand(v.Value, env)
			continue
		case from.ConfigMapKeyRef != nil:
			ref := from.ConfigMapKeyRef
			s = source{false, ref.Name, ref.Optional, []corev1.KeyToPath{{Key: ref.Key, Path: v.Name}}}
		case from.SecretKeyRef != nil:
			ref := from.SecretKeyRef
			s = source{true, ref.Name, ref.Optional, []corev1.KeyToPath{{Key: ref.Key, Path: v.Name}}}
		default:
			continue
		}
		values, err := w.read(s)
		if err != nil {
			return err
		}
		maps.Copy(env, values)
	}
	return nil
}

// expand fills in $(NAME) from the variables before it. $$ stands for $.
func expand(value string, env map[string]string) string {
	return envReference.ReplaceAllStringFunc(value, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		if value, ok := env[reference[2:len(reference)-1]]; ok {
			return value
		}
		return reference
	})
}

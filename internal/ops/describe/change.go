package describe

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/origin"
	"github.com/perch-delivery/perch/internal/kube/program"
)

// maxDifferences keeps a change within one line.
const maxDifferences = 4

// Change is what a release replaces with what.
type Change struct {
	// Stable and Candidate are names that tell the two versions apart.
	Stable, Candidate string
	// Differences names what has changed, if the images have not.
	Differences string

	summary string
}

// String gives the change in one line.
func (c Change) String() string { return c.summary }

// ChangeOf says what a run replaces with what.
func ChangeOf(run *config.RolloutRun) Change {
	if version := Version(run.Spec.Stable); run.Spec.Rehearsal != nil {
		return Change{Stable: version, Candidate: "a copy of " + version, summary: "a rehearsal of " + version}
	}
	return Between(run.Spec.Stable, run.Spec.Candidate)
}

// Between names two versions by the images that differ, so that a sidecar's is left out. If none does, it names them by their templates.
func Between(stable, candidate config.Revision) Change {
	if from, to := changedImages(stable, candidate); from != to {
		return Change{Stable: from, Candidate: to, summary: from + " → " + to}
	}
	images := Version(candidate)
	if changed := changedContainers(stable.Template.Spec.Containers, candidate.Template.Spec.Containers); len(changed) > 0 {
		images = Version(config.Revision{Images: imagesOf(changed)})
	}
	c := Change{
		Stable: fmt.Sprintf("%s (template %s)", images, stable.Hash), Candidate: fmt.Sprintf("%s (template %s)", images, candidate.Hash),
		Differences: abridged(differences(stable, candidate)), summary: fmt.Sprintf("%s, template %s → %s", images, stable.Hash, candidate.Hash),
	}
	if c.Differences != "" {
		c.summary += " (" + c.Differences + ")"
	}
	return c
}

// changedImages returns the same name twice if the images are the same.
func changedImages(stable, candidate config.Revision) (from, to string) {
	was := slices.Concat(stable.Images, imagesOf(stable.Template.Spec.InitContainers))
	is := slices.Concat(candidate.Images, imagesOf(candidate.Template.Spec.InitContainers))
	gone, added := without(was, is), without(is, was)
	if len(gone) == 0 || len(added) == 0 {
		return Version(config.Revision{Images: stable.Images}), Version(config.Revision{Images: candidate.Images})
	}
	if from, to = Version(config.Revision{Images: gone}), Version(config.Revision{Images: added}); from == to {
		return strings.Join(gone, ","), strings.Join(added, ",") // Only their registries differ.
	}
	return from, to
}

func without(images, others []string) []string {
	return slices.DeleteFunc(slices.Clone(images), func(image string) bool { return slices.Contains(others, image) })
}

func imagesOf(containers []corev1.Container) (images []string) {
	for _, c := range containers {
		images = append(images, c.Image)
	}
	return images
}

func changedContainers(was, is []corev1.Container) []corev1.Container {
	return slices.DeleteFunc(slices.Clone(is), func(c corev1.Container) bool { return len(changedFields(namesake(c, was), c)) == 0 })
}

// namesake returns an empty container if none of the others has the name.
func namesake(c corev1.Container, others []corev1.Container) corev1.Container {
	if i := slices.IndexFunc(others, func(other corev1.Container) bool { return other.Name == c.Name }); i >= 0 {
		return others[i]
	}
	return corev1.Container{}
}

// differences names the configuration and the fields of the template that differ.
func differences(stable, candidate config.Revision) (names []string) {
	if changed := candidate.ConfigChangedFrom(stable); changed != "" {
		names = append(names, changed)
	}
	was, is := stable.Template, candidate.Template
	if is.Annotations[keys.ProgramTemplate] != "" {
		from, to := program.TemplateOf(was), program.TemplateOf(is)
		from.Annotations, to.Annotations = nil, nil
		names = append(names, changedFields(from, to)...)
	} else {
		names = append(names, changedInPod(was.Spec, is.Spec)...)
	}
	for _, key := range changedKeys(was.Labels, is.Labels) {
		names = append(names, "label "+key)
	}
	for _, key := range changedKeys(was.Annotations, is.Annotations) {
		switch key {
		case keys.Config, keys.ProgramTemplate:
		case origin.RestartedAt:
			names = append(names, "a restart")
		default:
			names = append(names, "annotation "+key)
		}
	}
	return names
}

func changedInPod(was, is corev1.PodSpec) (names []string) {
	for _, c := range is.Containers {
		names = append(names, changedFields(namesake(c, was.Containers), c)...)
	}
	was.Containers, is.Containers = nil, nil
	return append(names, changedFields(was, is)...)
}

// changedFields compares two objects by the fields of their JSON. Of env it names the variables, and never their values.
func changedFields[T any](was, is T) (names []string) {
	from, to := fieldsOf(was), fieldsOf(is)
	for _, field := range changedKeys(from, to) {
		var changed []string
		if field == "env" {
			changed = changedKeys(variablesIn(from[field]), variablesIn(to[field]))
		}
		names = append(names, strings.TrimSpace(field+" "+abridged(changed)))
	}
	return names
}

// fieldsOf maps each field's name to its JSON.
func fieldsOf[T any](object T) map[string]string {
	var raw map[string]json.RawMessage
	text, _ := json.Marshal(object) // Plain data always encodes, and decodes again.
	_ = json.Unmarshal(text, &raw)
	fields := map[string]string{}
	for name, value := range raw {
		fields[name] = string(value)
	}
	return fields
}

// variablesIn maps each variable's name to its JSON.
func variablesIn(env string) map[string]string {
	var entries []json.RawMessage
	_ = json.Unmarshal([]byte(env), &entries) // A missing list has no entries.
	variables := map[string]string{}
	for _, entry := range entries {
		var variable struct{ Name string }
		_ = json.Unmarshal(entry, &variable)
		variables[variable.Name] = string(entry)
	}
	return variables
}

// changedKeys lists, in order, the keys that were added, removed or given another value.
func changedKeys(was, is map[string]string) []string {
	all := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(key string) bool {
		before, had := was[key]
		after, has := is[key]
		return had && has && before == after
	})
}

func abridged(names []string) string {
	if more := len(names) - maxDifferences; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxDifferences], ", "), more)
	}
	return strings.Join(names, ", ")
}

package render

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/yaml"
)

// kustomize has no switch that keeps it from downloading a file or running `git clone`. So each kustomization, and each
// configuration of a built-in plugin, is checked as it is read, with kustomize's own parsers.

var (
	// download matches a file that kustomize would get over HTTP, and clone a folder that it would get with git.
	download = regexp.MustCompile(`^https?:`)
	clone    = regexp.MustCompile(`(?s)^(git::|[a-z][a-z0-9+.-]*://|https?:|[a-z][a-z0-9-]*@.*[/:]|github\.com[/:])`)
)

const (
	maxPluginFolders = 8
	noHelm           = "kustomize may not run Helm here: give the chart a Delivery of its own, with helm"
)

// reference is a path that a field gives.
type reference struct {
	field, path string
	// remote is download or clone.
	remote *regexp.Regexp
}

type references []reference

func (r *references) add(field string, remote *regexp.Regexp, paths ...string) {
	for _, name := range paths {
		*r = append(*r, reference{field, name, remote})
	}
}

// loads has every field by which a built-in plugin reads a file.
type loads struct {
	types.KvPairSources
	Path           string                      `json:"path"`
	TargetFilePath string                      `json:"targetFilePath"`
	Paths          []types.PatchStrategicMerge `json:"paths"`
	Replacements   []types.ReplacementField    `json:"replacements"`
}

func (r *references) addLoads(field string, l loads) {
	r.add(field, download, l.Path, l.TargetFilePath, l.EnvSource)
	r.add(field, download, l.EnvSources...)
	for _, file := range l.FileSources {
		if _, name, hasKey := strings.Cut(file, "="); hasKey {
			file = name
		}
		r.add(field, download, file)
	}
	for _, patch := range l.Paths {
		// It may be the patch itself.
		if text := string(patch); download.MatchString(strings.ToLower(text)) || !strings.ContainsAny(text, "\n{:") {
			r.add(field, download, text)
		}
	}
	for _, replacement := range l.Replacements {
		r.add(field, download, replacement.Path)
	}
}

func referencesOf(k *types.Kustomization) references {
	var r references
	r.add("resources", clone, k.Resources...)
	r.add("components", clone, k.Components...)
	r.add("crds", download, k.Crds...)
	r.add("configurations", download, k.Configurations...)
	r.add("openapi", download, k.OpenAPI["path"])
	r.addLoads("replacements", loads{Replacements: k.Replacements})
	r.addLoads("patchesStrategicMerge", loads{Paths: k.PatchesStrategicMerge}) //nolint:staticcheck // Deprecated, but still built.
	for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) {        //nolint:staticcheck // Deprecated, but still built.
		r.add("patches", download, patch.Path)
	}
	for _, generator := range k.ConfigMapGenerator {
		r.addLoads("configMapGenerator", loads{KvPairSources: generator.KvPairSources})
	}
	for _, generator := range k.SecretGenerator {
		r.addLoads("secretGenerator", loads{KvPairSources: generator.KvPairSources})
	}
	return r
}

func (s *sourceFS) checkKustomization(name string, text []byte) error {
	if s.bases++; s.bases > maxBases {
		return fmt.Errorf("the build includes more than %d kustomizations: split it among several Deliveries", maxBases)
	}
	var k types.Kustomization
	if k.Unmarshal(text) != nil {
		// kustomize will say so, unless it reads the file as something else.
		return nil
	}
	k.FixKustomization()
	if len(k.HelmCharts) > 0 {
		return fmt.Errorf("%s: helmCharts: %s", name, noHelm)
	}
	if len(k.OpenAPI) > 0 && !s.ownSchema {
		s.ownSchema = true
		openapi.ResetOpenAPI()
	}
	dir, found := path.Dir(name), referencesOf(&k)
	for i, entries := range [][]string{k.Generators, k.Transformers, k.Validators} {
		field := []string{"generators", "transformers", "validators"}[i]
		for _, entry := range entries {
			configs, err := parseResources([]byte(entry))
			if err == nil {
				err = found.addPlugins(field, configs)
			} else {
				err = s.addPluginFiles(&found, dir, reference{field, entry, clone}, 0)
			}
			if err != nil {
				return fmt.Errorf("%s: %s: %w", name, field, err)
			}
		}
	}
	for _, ref := range found {
		if err := s.checkReference(dir, ref); err != nil {
			return fmt.Errorf("%s: %s: %w", name, ref.field, err)
		}
	}
	return nil
}

func (s *sourceFS) checkReference(dir string, ref reference) error {
	name := path.Join(dir, ref.path)
	switch {
	case ref.remote.MatchString(strings.ToLower(ref.path)):
		return fmt.Errorf("%q is remote, and a render reads only its source: copy it in, as `kustomize localize` does", withoutCredentials.ReplaceAllString(ref.path, "$1"))
	case path.IsAbs(ref.path) || leaves(name):
		return fmt.Errorf("%q leaves the source: copy it in", ref.path)
	case s.source.isFolder(name):
		return nil
	}
	_, err := s.source.files.Read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the source has no %q: add it, or correct the path", name)
	}
	return err
}

var withoutCredentials = regexp.MustCompile(`(//)[^/]*@|\?.*`)

func parseResources(text []byte) (resmap.ResMap, error) {
	return resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory()).NewResMapFromBytes(text)
}

// addPluginFiles adds what the configurations in a file or a folder would read.
func (s *sourceFS) addPluginFiles(found *references, dir string, ref reference, depth int) error {
	if err := s.checkReference(dir, ref); err != nil {
		return err
	}
	name := path.Join(dir, ref.path)
	if !s.source.isFolder(name) {
		text, err := s.read(name)
		if err != nil {
			return err
		}
		configs, err := parseResources(text)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return found.addPlugins(ref.field, configs)
	}
	// A folder that did more than list files could patch a URL into a configuration after this check.
	errFolder := fmt.Errorf("the folder %q must have a kustomization with resources and nothing else: list its files here", name)
	file := s.source.kustomization(name)
	if file == "" || depth == maxPluginFolders {
		return errFolder
	}
	text, err := s.read(file)
	if err != nil {
		return err
	}
	var k types.Kustomization
	if k.Unmarshal(text) != nil || !reflect.DeepEqual(k, types.Kustomization{TypeMeta: k.TypeMeta, Resources: k.Resources}) {
		return errFolder
	}
	for _, entry := range k.Resources {
		if err := s.addPluginFiles(found, name, reference{ref.field, entry, clone}, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (r *references) addPlugins(field string, configs resmap.ResMap) error {
	for _, plugin := range configs.Resources() {
		switch {
		case plugin.GetApiVersion() != "builtin":
			return fmt.Errorf("%s is a plugin, and Perch runs no programs: use a built-in one, or build in CI and publish the result with `perch push`", plugin.GetKind())
		case plugin.GetKind() == "HelmChartInflationGenerator":
			return errors.New(noHelm)
		}
		var l loads
		text, err := plugin.AsYAML()
		if err == nil {
			err = yaml.Unmarshal(text, &l)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", plugin.GetKind(), plugin.GetName(), err)
		}
		r.addLoads(field, l)
	}
	return nil
}

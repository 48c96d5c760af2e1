// Package crds parses the definitions of Perch's kinds that are built into the program.
package crds

import (
	"io/fs"
	"maps"
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/deploy"
)

// All returns the definitions, in order of file name. Callers share them.
var All = sync.OnceValues(func() ([]apiextensionsv1.CustomResourceDefinition, error) {
	files, err := fs.Glob(deploy.Chart, "chart/crds/*.yaml")
	if err != nil {
		return nil, err
	}
	all := make([]apiextensionsv1.CustomResourceDefinition, len(files))
	for i, file := range files {
		text, err := deploy.Chart.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if err := yaml.Unmarshal(text, &all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
})

// Lacking names the first version or field that want has and have lacks. It returns an empty string if there is none.
func Lacking(want, have apiextensionsv1.CustomResourceDefinition) string {
	for _, w := range want.Spec.Versions {
		i := slices.IndexFunc(have.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == w.Name })
		if i < 0 {
			return "version " + w.Name
		}
		if path := lackingField(w.Schema.OpenAPIV3Schema, have.Spec.Versions[i].Schema.OpenAPIV3Schema); path != "" {
			return path
		}
	}
	return ""
}

// lackingField returns the path of the first field that only want has.
func lackingField(want, have *apiextensionsv1.JSONSchemaProps) string {
	if want.Items != nil && have.Items != nil {
		return lackingField(want.Items.Schema, have.Items.Schema)
	}
	for _, name := range slices.Sorted(maps.Keys(want.Properties)) {
		field, found := have.Properties[name]
		if !found {
			return "." + name
		}
		if path := lackingField(new(want.Properties[name]), &field); path != "" {
			return "." + name + path
		}
	}
	return ""
}

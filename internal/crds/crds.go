// Package crds parses the definitions of Perch's kinds that are built into the program.
package crds

import (
	"io/fs"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/deploy"
)

// All returns the definitions, in order of file name. Callers share them.
var All = sync.OnceValues(func() ([]apiextensionsv1.CustomResourceDefinition, error) {
	files, err := fs.Glob(deploy.CRDs, "chart/crds/*.yaml")
	if err != nil {
		return nil, err
	}
	all := make([]apiextensionsv1.CustomResourceDefinition, len(files))
	for i, file := range files {
		text, err := deploy.CRDs.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if err := yaml.Unmarshal(text, &all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
})

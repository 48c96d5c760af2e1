package config

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const maxManifestBytes = 8 << 20

// Manifests are the policies and metric sources of a file.
//
// +kubebuilder:object:generate=false
type Manifests struct {
	Policies []RolloutPolicy
	Sources  []MetricSource
}

// Load reads and validates the policies and metric sources in a stream of YAML documents,
// such as a rendered chart or the output of kubectl get. It passes over other kinds.
func Load(r io.Reader) (*Manifests, error) {
	limited := &io.LimitedReader{R: r, N: maxManifestBytes + 1}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(transform.NewReader(limited, unicode.BOMOverride(transform.Nop))))
	m := &Manifests{}
	for number := 1; ; number++ {
		document, err := documents.Read()
		switch {
		case limited.N == 0:
			return nil, fmt.Errorf("the file is larger than %d MiB; keep only the policy in it", maxManifestBytes>>20)
		case errors.Is(err, io.EOF):
			return m, nil
		case err == nil:
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err == nil {
			err = m.add(document)
		}
		if err != nil && number > 1 {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (m *Manifests) add(document []byte) error {
	var head struct {
		metav1.TypeMeta
		Items []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(document, &head); err != nil {
		return errors.New("this is not a Kubernetes manifest, which has apiVersion and kind")
	}
	switch head.Kind {
	case "List":
		for _, item := range head.Items {
			if err := m.add(item); err != nil {
				return err
			}
		}
	case "RolloutPolicy":
		var p RolloutPolicy
		err := decodeManifest(document, head.TypeMeta, &p, func() field.ErrorList { return p.Spec.Validate(field.NewPath("spec")) })
		m.Policies = append(m.Policies, p)
		return err
	case "MetricSource":
		var s MetricSource
		err := decodeManifest(document, head.TypeMeta, &s, s.Validate)
		m.Sources = append(m.Sources, s)
		return err
	}
	return nil
}

func decodeManifest(document []byte, kind metav1.TypeMeta, into any, validate func() field.ErrorList) error {
	if kind.APIVersion != GroupVersion.String() {
		return fmt.Errorf("%s has apiVersion %q; write %s", kind.Kind, kind.APIVersion, GroupVersion)
	}
	unknown, err := strictjson.UnmarshalStrict(document, into)
	if err != nil {
		return fmt.Errorf("%s: %w; write numbers bare, as in 0.01, and durations with a unit, as in 30s", kind.Kind, err)
	}
	if len(unknown) > 0 {
		return fmt.Errorf("%s: %w; check its spelling and indentation", kind.Kind, errors.Join(unknown...))
	}
	if errs := validate(); len(errs) > 0 {
		return fmt.Errorf("%s: %w", kind.Kind, errs.ToAggregate())
	}
	return nil
}

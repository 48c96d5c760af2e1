package cli

import (
	"encoding/json"
	"io"

	"sigs.k8s.io/yaml"
)

// Print writes a report that is not a Kubernetes object.
func (f Format) Print(out io.Writer, report any) error {
	if f == "yaml" {
		text, err := yaml.Marshal(report)
		if err == nil {
			_, err = out.Write(text)
		}
		return err
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

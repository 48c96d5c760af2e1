package install

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/perch-delivery/perch/internal/text/suggest"
)

// valueSchema is the part of the chart's schema that says which keys exist.
type valueSchema struct {
	Properties map[string]valueSchema `json:"properties"`
	// Additional is false, true or a schema.
	Additional json.RawMessage `json:"additionalProperties"`
}

// checkKeys finds a misspelt value. Helm would refuse it too, but with no word on what was meant.
func checkKeys(schema []byte, values Values) error {
	var root valueSchema
	if err := json.Unmarshal(schema, &root); err != nil {
		return err
	}
	return root.check("", values)
}

func (s valueSchema) check(prefix string, values Values) error {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		inner, known := s.Properties[key]
		// Null removes a value, which may be one that only an older chart had.
		if !known && string(s.Additional) == "false" && values[key] != nil {
			return fmt.Errorf("the chart has no value %s%s; %s", prefix, key, suggest.Fix(key, slices.Collect(maps.Keys(s.Properties))))
		}
		if err := inner.check(prefix+key+".", section(values, key)); err != nil {
			return err
		}
	}
	return nil
}

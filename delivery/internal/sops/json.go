package sops

import (
	"bytes"
	"encoding/json"
	"strings"
)

// jsonFile is also the form of a binary file, whose whole content is the value of data.
type jsonFile struct {
	meta   metadata
	text   []byte
	binary *string
}

func parseJSON(name string, text []byte) (document, error) {
	var top map[string]json.RawMessage
	if json.Unmarshal(text, &top) != nil {
		return parseYAML(text)
	}
	file := &jsonFile{text: text}
	if json.Unmarshal(top["sops"], &file.meta) != nil || file.meta.MAC == "" {
		return nil, errNoMetadata
	}
	var data string
	if len(top) == 2 && !strings.HasSuffix(name, ".json") && json.Unmarshal(top["data"], &data) == nil {
		file.binary = &data
	}
	return file, nil
}

func (f *jsonFile) metadata() metadata { return f.meta }

func (f *jsonFile) open(o *opener) ([]byte, error) {
	if f.binary != nil {
		value, _, err := o.value(*f.binary, []string{"data"})
		return []byte(macText(value)), err
	}
	// The MAC depends on the order of keys, which only a stream of tokens keeps.
	stream := jsonStream{opener: o, in: json.NewDecoder(bytes.NewReader(f.text))}
	stream.in.UseNumber()
	compact, err := stream.next(nil)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if json.Indent(&text, append(compact, '\n'), "", "\t") != nil {
		return nil, errMalformed
	}
	return text.Bytes(), nil
}

type jsonStream struct {
	*opener
	in    *json.Decoder
	depth int
}

// next opens one value. It gives nothing for a comment, which a file that came from YAML may hold.
func (s *jsonStream) next(path []string) ([]byte, error) {
	token, err := s.in.Token()
	if err != nil || s.depth > maxDepth {
		return nil, errMalformed
	}
	if start, is := token.(json.Delim); is {
		return s.members(start, path)
	}
	if number, is := token.(json.Number); is {
		if token, err = number.Int64(); err != nil {
			token, _ = number.Float64()
		}
	}
	value, _, err := s.value(token, path)
	if _, is := value.(comment); is || err != nil {
		return nil, err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return nil, errMalformed
	}
	return text, nil
}

func (s *jsonStream) members(start json.Delim, path []string) ([]byte, error) {
	s.depth++
	defer func() { s.depth-- }()
	var members [][]byte
	for s.in.More() {
		var label []byte
		within := path
		if start == '{' {
			token, _ := s.in.Token()
			key, _ := token.(string)
			if s.depth == 1 && key == "sops" {
				_ = s.in.Decode(new(json.RawMessage))
				continue
			}
			label, _ = json.Marshal(key)
			label, within = append(label, ':'), append(path, key)
		}
		member, err := s.next(within)
		if err != nil {
			return nil, err
		} else if member != nil {
			members = append(members, append(label, member...))
		}
	}
	token, _ := s.in.Token()
	end, _ := token.(json.Delim)
	return append(append([]byte{byte(start)}, bytes.Join(members, []byte(","))...), byte(end)), nil
}

package sops

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlFile holds documents without their sops sections. Each repeats the same one, and one MAC covers them all.
type yamlFile struct {
	meta      metadata
	documents []*yaml.Node
}

func parseYAML(text []byte) (document, error) {
	var file yamlFile
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, errMalformed
		}
		file.documents = append(file.documents, &doc)
		root := doc.Content[0]
		for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
			if root.Content[i].Value != "sops" {
				continue
			}
			if file.meta.MAC == "" && root.Content[i+1].Decode(&file.meta) != nil {
				return nil, errMalformed
			}
			doc.FootComment = strings.TrimSpace(root.Content[i].HeadComment + "\n" + doc.FootComment)
			root.Content = slices.Delete(root.Content, i, i+2)
			break
		}
	}
	if file.meta.MAC == "" {
		return nil, errNoMetadata
	}
	return &file, nil
}

func (f *yamlFile) metadata() metadata { return f.meta }

func (f *yamlFile) open(o *opener) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	for _, doc := range f.documents {
		if err := o.node(doc, nil); err != nil {
			return nil, err
		}
		if encoder.Encode(doc) != nil {
			return nil, errMalformed
		}
	}
	if encoder.Close() != nil {
		return nil, errMalformed
	}
	return text.Bytes(), nil
}

func (o *opener) node(node *yaml.Node, path []string) error {
	o.comments(node, path)
	switch {
	case node.Kind == yaml.AliasNode || len(path) > maxDepth:
		// SOPS writes aliases out.
		return errChanged
	case node.Kind == yaml.ScalarNode:
		return o.scalar(node, path)
	case node.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			if IsCiphertext(strings.TrimPrefix(pair[1].LineComment, "#")) {
				// sops prints it above the key, and a generator's hash depends on every byte.
				pair[0].HeadComment, pair[1].LineComment = pair[0].HeadComment+"\n"+pair[1].LineComment, ""
			}
			o.comments(pair[0], path)
			if err := o.node(pair[1], append(path, pair[0].Value)); err != nil {
				return err
			}
		}
		return nil
	}
	return o.items(node, path)
}

// items opens a list. SOPS writes an encrypted comment in a list as an item.
func (o *opener) items(list *yaml.Node, path []string) error {
	var kept []*yaml.Node
	var notes string
	for _, item := range list.Content {
		if s, is := parseSealed(item.Value); is && s.kind == "comment" {
			notes += commentLine(o.comment(item.Value, path))
			continue
		}
		if err := o.node(item, path); err != nil {
			return err
		}
		item.HeadComment, notes = strings.TrimSuffix(notes+item.HeadComment, "\n"), ""
		kept = append(kept, item)
	}
	if len(kept) > 0 && notes != "" {
		kept[len(kept)-1].FootComment = strings.TrimSuffix(notes, "\n")
	}
	list.Content = kept
	return nil
}

func (o *opener) scalar(node *yaml.Node, path []string) error {
	var value any
	if node.Decode(&value) != nil {
		return errMalformed
	}
	value, wasSealed, err := o.value(value, path)
	if err != nil || !wasSealed {
		return err
	}
	var opened yaml.Node
	if _, misplaced := value.(comment); misplaced {
		return errChanged
	} else if opened.Encode(value) != nil {
		// The encoder cannot read back some block texts of its own, such as one that starts with a tab.
		opened = yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: macText(value)}
	}
	opened.HeadComment, opened.LineComment, opened.FootComment = node.HeadComment, node.LineComment, node.FootComment
	*node = opened
	return nil
}

func (o *opener) comments(node *yaml.Node, path []string) {
	for _, field := range []*string{&node.HeadComment, &node.LineComment, &node.FootComment} {
		var opened strings.Builder
		for line := range strings.Lines(*field) {
			opened.WriteString(commentLine(o.comment(strings.TrimPrefix(strings.TrimRight(line, "\r\n"), "#"), path)))
		}
		*field = strings.TrimSuffix(opened.String(), "\n")
	}
}

func commentLine(text string) string {
	if text == "" {
		return ""
	}
	return "#" + strings.ReplaceAll(text, "\n", " ") + "\n"
}

package render

import (
	"bytes"
	"errors"

	"go.yaml.in/yaml/v3"
)

const (
	// nodeCost is roughly what a node takes in memory, apart from its text.
	nodeCost = 160
	// maxNesting is how deep YAML within a YAML text is looked at: a patch in a transformer in a kustomization is two.
	maxNesting = 3
)

var errAliases = errors.New("its YAML aliases refer to themselves, or repeat too much: write the values out")

// checkAliases refuses YAML that would exhaust memory or the stack when its aliases are written out, which no recover can catch.
// What is not YAML passes.
func checkAliases(text []byte) error {
	e := expansion{sizes: map[*yaml.Node]int{}}
	if e.text(text, 0); e.repeated > MaxSize {
		return errAliases
	}
	return nil
}

type expansion struct {
	// sizes has each anchored node once it is complete.
	sizes    map[*yaml.Node]int
	repeated int
}

func (e *expansion) text(text []byte, nesting int) {
	// An escape can spell an alias within a quoted text.
	if nesting > maxNesting || !bytes.ContainsAny(text, `*\!`) {
		return
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); e.repeated <= MaxSize; {
		var doc yaml.Node
		if decoder.Decode(&doc) != nil {
			return
		}
		e.size(&doc, nesting)
	}
}

func (e *expansion) size(node *yaml.Node, nesting int) int {
	if e.repeated > MaxSize {
		return 0
	}
	if node.Kind == yaml.AliasNode {
		size, complete := e.sizes[node.Alias]
		if !complete {
			size = MaxSize + 1
		}
		e.repeated += size
		return size
	}
	size := nodeCost + len(node.Value)
	if inner := node.Value; node.Kind == yaml.ScalarNode && (node.Tag != "!!binary" || node.Decode(&inner) == nil) {
		e.text([]byte(inner), nesting+1)
	}
	for _, child := range node.Content {
		size += e.size(child, nesting)
	}
	if node.Anchor != "" {
		e.sizes[node] = size
	}
	return size
}

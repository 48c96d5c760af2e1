package traffic

import (
	"regexp"
	"slices"
	"strings"

	"github.com/perch-delivery/perch/config"
)

// addMatches appends, for each rule that sends to a split Service, a copy that also
// asks for the split's match and sends to the twin. Being more specific, the copy wins.
func (e *editor) addMatches(splits []Split) {
	for _, split := range splits {
		if split.Match == nil || !e.carriesRequests() || e.kind == "GRPCRoute" && len(split.Match.QueryParams) > 0 {
			continue
		}
		for _, rule := range e.rules {
			// Each split can double the rules. Far past the limit, the exact number helps nobody.
			if !e.sendsTo(rule, split.service()) || len(e.rules) > 4*maxListLength {
				continue
			}
			narrowed := rule.clone()
			if !narrow(narrowed, split.Match) {
				continue
			}
			delete(narrowed, "name") // Names must be unique.
			for _, ref := range narrowed.list("backendRefs") {
				if ref.service(e.namespace) == split.service() {
					ref["name"] = split.Twin
				}
			}
			e.rules = append(e.rules, narrowed)
			e.touch(split)
		}
	}
}

func (e *editor) removeMatches(splits []Split) {
	e.rules = slices.DeleteFunc(e.rules, func(rule node) bool {
		return slices.ContainsFunc(rule.list("backendRefs"), func(ref node) bool {
			return slices.ContainsFunc(splits, func(s Split) bool { return s.Match != nil && s.twin() == ref.service(e.namespace) })
		})
	})
}

// narrow adds want to each of the rule's matches, since they are alternatives, and reports
// whether any is left. One that already asks about the same name cannot take it, and is dropped.
func narrow(rule node, want *config.Match) bool {
	headers := exactly(want.Headers)
	if c := want.Cookie; c != nil {
		// Written to hold whether the gateway matches the whole header or searches it.
		pattern := `^(.*;\s*)?` + regexp.QuoteMeta(c.Name+"="+c.Value) + `(;.*)?$`
		headers = append(headers, node{"type": "RegularExpression", "name": "Cookie", "value": pattern})
	}
	matches := rule.list("matches")
	if len(matches) == 0 {
		matches = []node{{}}
	}
	matches = slices.DeleteFunc(matches, func(match node) bool {
		return !extend(match, "headers", headers) || !extend(match, "queryParams", exactly(want.QueryParams))
	})
	rule.setList("matches", matches)
	return len(matches) > 0
}

func exactly(pairs []config.NameValue) []node {
	nodes := make([]node, len(pairs))
	for i, pair := range pairs {
		nodes[i] = node{"type": "Exact", "name": pair.Name, "value": pair.Value}
	}
	return nodes
}

func extend(match node, key string, extra []node) bool {
	all := match.list(key)
	for _, add := range extra {
		if slices.ContainsFunc(all, func(has node) bool { return strings.EqualFold(has.text("name"), add.text("name")) }) {
			return false
		}
		all = append(all, add.clone())
	}
	if len(extra) > 0 {
		match.setList(key, all)
	}
	return true
}

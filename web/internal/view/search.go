package view

import (
	"slices"
	"strings"
	"unicode"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/workloads"
)

// Search is the words that a person has typed, in lower case as all names are. With no words it finds everything.
type Search []string

// SearchFor splits a text at spaces and slashes, so that NAMESPACE/NAME works too.
func SearchFor(text string) Search {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == '/' || unicode.IsSpace(r) })
}

// Finds reports whether each word is a part of one of the names.
func (s Search) Finds(names ...string) bool {
	for _, word := range s {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, word) }) {
			return false
		}
	}
	return true
}

// namesOf lists what people call a policy by.
func namesOf(policy *config.RolloutPolicy) []string {
	return []string{policy.Namespace, policy.Name, policy.Spec.Service, workloads.OfPolicy(policy).Name}
}

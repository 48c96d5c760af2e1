package traffic

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// Gateways returns the Gateways that a route asks to be attached to.
func Gateways(route *unstructured.Unstructured) []types.NamespacedName {
	var gateways []types.NamespacedName
	for _, ref := range specOf(route).list("parentRefs") {
		if cmp.Or(ref.text("kind"), "Gateway") == "Gateway" {
			gateways = append(gateways, parentName(route, ref))
		}
	}
	return gateways
}

// Seen reports whether each parent that reports on the route has seen its current
// generation. That does not prove that traffic has moved, only that it will soon.
func Seen(route *unstructured.Unstructured) bool {
	for _, ref := range specOf(route).list("parentRefs") {
		reports := conditions(route, "Accepted", ref)
		if len(reports) > 0 && !slices.ContainsFunc(reports, func(c node) bool { return observed(c) >= route.GetGeneration() }) {
			return false
		}
	}
	return true
}

// Refusal says why the gateway cannot resolve an edited route that it could resolve before, or is empty.
func Refusal(route *unstructured.Unstructured) string {
	if r := readRecord(route); len(r.Splits) == 0 || r.Unresolved {
		return ""
	}
	return unresolved(route, route.GetGeneration())
}

func unresolved(route *unstructured.Unstructured, sinceGeneration int64) string {
	for _, ref := range specOf(route).list("parentRefs") {
		for _, c := range conditions(route, "ResolvedRefs", ref) {
			if c.text("status") == "False" && observed(c) >= sinceGeneration {
				return fmt.Sprintf("%s: %s", c.text("reason"), c.text("message"))
			}
		}
	}
	return ""
}

// conditions returns what the controllers of one parent say under one type.
func conditions(route *unstructured.Unstructured, conditionType string, parentRef node) []node {
	var found []node
	for _, parent := range node(route.Object).child("status").list("parents") {
		reported := parent.child("parentRef")
		if parentName(route, reported) != parentName(route, parentRef) || reported.text("sectionName") != parentRef.text("sectionName") {
			continue
		}
		for _, c := range parent.list("conditions") {
			if c.text("type") == conditionType {
				found = append(found, c)
			}
		}
	}
	return found
}

func parentName(route *unstructured.Unstructured, ref node) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(ref.text("namespace"), route.GetNamespace()), Name: ref.text("name")}
}

func observed(condition node) int64 {
	generation, _ := condition["observedGeneration"].(int64)
	return generation
}

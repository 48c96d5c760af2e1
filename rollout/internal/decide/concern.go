package decide

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/traffic"
)

// Concerns reports whether a route that names the policy's Service belongs among its Routes, given its Grants.
// Anyone can name a Service. Without a grant, their route must not be able to hold up its releases.
func (w *World) Concerns(route *unstructured.Unstructured) bool {
	d := decision{World: w, policy: w.Policy}
	return d.granted(route, w.Spec().Service) || w.edited(route)
}

func (w *World) edited(route *unstructured.Unstructured) bool {
	return slices.Contains(traffic.Editors(route), w.key())
}

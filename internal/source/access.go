package source

import (
	"fmt"
	"slices"

	"github.com/perch-delivery/perch/config"
)

// The reasons for which a source is closed to a policy.
const (
	ReasonNotAllowed        = "MetricSourceNotAllowed"
	ReasonQueriesNotAllowed = "QueriesNotAllowed"
)

// Refusal says why a namespace may not use the source for that analysis, or is nil. It does not name those that may.
func Refusal(spec config.MetricSourceSpec, namespace string, analysis config.Analysis) *Problem {
	switch {
	case len(spec.AllowedNamespaces) > 0 && !slices.Contains(spec.AllowedNamespaces, namespace):
		return &Problem{ReasonNotAllowed, fmt.Sprintf("namespace %s may not use MetricSource %s: ask its administrator to add it to spec.allowedNamespaces, or name another source in analysis.source",
			namespace, analysis.Source)}
	case spec.PolicyQueries == config.PolicyQueriesRefused && len(analysis.Queries) > 0:
		return &Problem{ReasonQueriesNotAllowed, fmt.Sprintf("MetricSource %s runs no queries of a policy's own: remove analysis.queries, or name another source in analysis.source",
			analysis.Source)}
	}
	return nil
}

// SecretNames lists the Secrets that a source sends to its address, or reads to reach it.
func SecretNames(auth config.MetricSourceAuth) []string {
	refs := []*config.MetricSourceSecret{auth.BearerToken}
	if auth.Basic != nil {
		refs = append(refs, &auth.Basic.Password)
	}
	if auth.OAuth2 != nil {
		refs = append(refs, &auth.OAuth2.ClientSecret)
	}
	if auth.TLS != nil {
		refs = append(refs, auth.TLS.CA, auth.TLS.Cert, auth.TLS.Key)
	}
	for _, header := range auth.Headers {
		refs = append(refs, header.ValueFrom)
	}
	var names []string
	for _, ref := range refs {
		if ref != nil && !slices.Contains(names, ref.Name) {
			names = append(names, ref.Name)
		}
	}
	return names
}

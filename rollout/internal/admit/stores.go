package admit

import (
	"context"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
	"github.com/perch-delivery/perch/internal/text/queryvar"
)

func checkStores(ctx context.Context, guard egress.Guard, analysis config.Analysis) (errs field.ErrorList) {
	for i, q := range analysis.JSONQueries {
		address := queryvar.ExpandRequest(q.URL, func(string) string { return "x" })
		errs = append(errs, checkDestination(ctx, guard, "queries", specPath.Child("analysis", "jsonQueries").Index(i).Child("url"), address)...)
	}
	return errs
}

// queryRights are those of reading the JSON queries' Secrets. A shared policy has no namespace, and needs them in every one.
func queryRights(spec *field.Path, namespace string, analysis config.Analysis) (needs []neededRight) {
	for i, q := range analysis.JSONQueries {
		if q.Secret == "" {
			continue
		}
		need := secretRight(spec.Child("analysis", "jsonQueries").Index(i).Child("secret"), namespace, q.Secret)
		if namespace == "" {
			need.what = "read Secret " + q.Secret + " in every namespace"
		}
		needs = append(needs, need)
	}
	return needs
}

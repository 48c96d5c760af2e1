package admit

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// loan is a right of the controller's that a field uses on its author's behalf.
type loan struct {
	path *field.Path
	// what completes "USER may not".
	what   string
	action authorizationv1.ResourceAttributes
}

func secretLoan(path *field.Path, namespace, name string) loan {
	return loan{path, fmt.Sprintf("read Secret %s in namespace %s", name, namespace),
		authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "get", Resource: "secrets", Name: name}}
}

// lend admits a spec without faults, if its author has each right that it borrows. All are checked
// at every change of the spec, since any other field can change what the borrowed right is used for.
func (w *Webhooks) lend(ctx context.Context, req admission.Request, errs field.ErrorList, loans []loan) admission.Response {
	if len(errs) > 0 {
		return invalid(req, errs)
	}
	answers := map[authorizationv1.ResourceAttributes]bool{}
	for _, l := range loans {
		if _, asked := answers[l.action]; !asked {
			allowed, err := w.may(ctx, req, l.action)
			if err != nil {
				return failed(err)
			}
			answers[l.action] = allowed
		}
		if !answers[l.action] {
			errs = append(errs, field.Forbidden(l.path, fmt.Sprintf("%s may not %s, so may not have Perch do it: ask for that right, or leave this out",
				req.UserInfo.Username, l.what)))
		}
	}
	return invalid(req, errs)
}

package admit

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/perch-delivery/perch/config"
)

// validateChannel checks the author's rights at every change of the spec, since a new address
// would send the same Secrets and logs to someone else.
func (w *Webhooks) validateChannel(ctx context.Context, req admission.Request) admission.Response {
	_, channel, err := decode[config.AlertChannel](req)
	if err != nil {
		return malformed(err)
	}
	if errs := channel.Validate(); len(errs) > 0 {
		return invalid(req, errs)
	}
	type need struct {
		path   *field.Path
		what   string
		action authorizationv1.ResourceAttributes
	}
	var needs []need
	for _, ref := range channel.Spec.SecretKeys() {
		needs = append(needs, need{field.NewPath("spec"), "Secret " + ref.Name,
			authorizationv1.ResourceAttributes{Namespace: req.Namespace, Verb: "get", Resource: "secrets", Name: ref.Name}})
	}
	if channel.Spec.LogLines > 0 {
		logs := need{field.NewPath("spec", "logLines"), "pods' logs in namespace " + req.Namespace,
			authorizationv1.ResourceAttributes{Namespace: req.Namespace, Verb: "get", Resource: "pods", Subresource: "log"}}
		if req.Namespace == w.Namespace {
			logs.what, logs.action.Namespace = "pods' logs in every namespace", ""
		}
		needs = append(needs, logs)
	}
	var errs field.ErrorList
	for _, n := range needs {
		allowed, err := w.may(ctx, req, n.action)
		if err != nil {
			return failed(err)
		}
		if !allowed {
			errs = append(errs, field.Forbidden(n.path, fmt.Sprintf("%s may not read %s, so may not have Perch do it: ask for that right, or leave it out",
				req.UserInfo.Username, n.what)))
		}
	}
	return invalid(req, errs)
}

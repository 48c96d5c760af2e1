package admit

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
)

func (w *Webhooks) validateChannel(ctx context.Context, req admission.Request) admission.Response {
	_, channel, err := decode[config.AlertChannel](req)
	if err != nil {
		return malformed(err)
	}
	errs := channel.Validate()
	if len(errs) == 0 {
		errs = checkReceivers(ctx, w.Destinations.Alerts.For(req.Namespace), channel.Spec)
	}
	var needs []neededRight
	for _, ref := range channel.Spec.SecretKeys() {
		needs = append(needs, secretRight(specPath, req.Namespace, ref.Name))
	}
	if channel.Spec.LogLines > 0 {
		logs := neededRight{specPath.Child("logLines"), "read pods' logs in namespace " + req.Namespace,
			authorizationv1.ResourceAttributes{Namespace: req.Namespace, Verb: "get", Resource: "pods", Subresource: "log"}}
		if req.Namespace == w.Namespace {
			logs.what, logs.action.Namespace = "read pods' logs in every namespace", ""
		}
		needs = append(needs, logs)
	}
	return w.admitWithRights(ctx, req, errs, needs)
}

// checkReceivers checks the addresses that are written in the spec. Those in Secrets are checked when they are used.
func checkReceivers(ctx context.Context, guard egress.Guard, spec config.AlertChannelSpec) (errs field.ErrorList) {
	switch {
	case spec.Alertmanager != nil:
		for i, address := range spec.Alertmanager.URLs {
			errs = append(errs, checkDestination(ctx, guard, "alerts", specPath.Child("alertmanager", "urls").Index(i), address)...)
		}
	case spec.PagerDuty != nil && spec.PagerDuty.URL != "":
		return checkDestination(ctx, guard, "alerts", specPath.Child("pagerDuty", "url"), spec.PagerDuty.URL)
	case spec.Webhook != nil && spec.Webhook.URL != "":
		return checkDestination(ctx, guard, "alerts", specPath.Child("webhook", "url"), spec.Webhook.URL)
	}
	return errs
}

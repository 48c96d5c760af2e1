package admit

import (
	"context"
	"encoding/json"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	strictjson "sigs.k8s.io/json"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/podconfig"
	"github.com/perch-delivery/perch/internal/kube/shared"
	"github.com/perch-delivery/perch/internal/runtime/egress"
	"github.com/perch-delivery/perch/metrics/source"
)

var specPath = field.NewPath("spec")

// Destinations are where the administrator lets each kind of request go.
type Destinations struct{ Hooks, Alerts, Metrics, Queries egress.Guard }

// validate refuses what the CRDs' schemas cannot see.
func (w *Webhooks) validate(ctx context.Context, req admission.Request) admission.Response {
	switch req.Kind.Kind {
	case "MetricSource":
		return w.validateSource(ctx, req)
	case "AlertChannel":
		return w.validateChannel(ctx, req)
	case "SharedPolicy":
		return w.validateShared(ctx, req)
	default:
		return w.validatePolicy(ctx, req)
	}
}

func (w *Webhooks) validatePolicy(ctx context.Context, req admission.Request) admission.Response {
	var raw struct{ Spec rawHooks }
	_ = json.Unmarshal(req.Object.Raw, &raw) // The schema has checked this much.
	if errs := raw.Spec.strictJobs(specPath); len(errs) > 0 {
		return invalid(req, errs)
	}
	_, policy, err := decode[config.RolloutPolicy](req)
	if err != nil {
		return malformed(err)
	}
	if errs := policy.Spec.Validate(specPath); len(errs) > 0 {
		return invalid(req, errs)
	}
	policy.Namespace = req.Namespace
	effective, err := shared.Effective(ctx, w.Live, policy)
	if err != nil {
		return failed(err)
	}
	errs, err := w.checkSourceAccess(ctx, client.ObjectKey{Namespace: req.Namespace, Name: policy.Spec.Service}, effective.Spec.Analysis)
	if err != nil {
		return failed(err)
	}
	for i, hook := range policy.Spec.Hooks {
		if hook.HTTP != nil {
			errs = append(errs, checkDestination(ctx, w.Destinations.Hooks.For(req.Namespace), "hooks", specPath.Child("hooks").Index(i).Child("http", "url"), hook.HTTP.URL)...)
		}
	}
	errs = append(errs, checkStores(ctx, w.Destinations.Queries.For(req.Namespace), policy.Spec.Analysis)...)
	return w.admitWithRights(ctx, req, errs, policyRights(req.Namespace, policy.Spec)).WithWarnings(sharedWarnings(effective)...)
}

func policyRights(namespace string, spec config.RolloutPolicySpec) (needs []neededRight) {
	needs = queryRights(specPath, namespace, spec.Analysis)
	for i, hook := range spec.Hooks {
		switch path := specPath.Child("hooks").Index(i); {
		case hook.Job != nil:
			needs = append(needs, neededRight{path.Child("job"), "create Jobs in namespace " + namespace,
				authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "create", Group: "batch", Resource: "jobs"}})
		case hook.HTTP != nil && hook.HTTP.HeadersFrom != "":
			needs = append(needs, secretRight(path.Child("http", "headersFrom"), namespace, hook.HTTP.HeadersFrom))
		}
	}
	if spec.Tracks(podconfig.Secret) {
		// A later template may name any of them.
		for _, kind := range []string{"Secret", "ConfigMap"} {
			needs = append(needs, neededRight{specPath.Child("trackConfig"), "read every " + kind + " in namespace " + namespace,
				authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "get", Resource: strings.ToLower(kind) + "s"}})
		}
	}
	return needs
}

// checkSourceAccess lets a source that does not exist pass: it may come later in the same apply, and each use is checked again.
func (w *Webhooks) checkSourceAccess(ctx context.Context, service client.ObjectKey, analysis config.Analysis) (field.ErrorList, error) {
	var refusal *source.Problem
	// The cache may be behind the very change that gives access, so a refusal is confirmed.
	for _, from := range []client.Reader{w.Client, w.Live} {
		var s config.MetricSource
		if err := from.Get(ctx, client.ObjectKey{Name: analysis.Source}, &s); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		if refusal = (source.Use{Source: s.Spec, Service: service, Analysis: analysis}).Refusal(); refusal == nil {
			return nil, nil
		}
	}
	return field.ErrorList{field.Forbidden(specPath.Child("analysis"), refusal.Message)}, nil
}

func (w *Webhooks) validateSource(ctx context.Context, req admission.Request) admission.Response {
	_, s, err := decode[config.MetricSource](req)
	if err != nil {
		return malformed(err)
	}
	errs := s.Validate()
	if len(errs) > 0 {
		return invalid(req, errs)
	}
	if s.Spec.Address != "" {
		errs = checkDestination(ctx, w.Destinations.Metrics, "metrics", specPath.Child("address"), s.Spec.Address)
	}
	for i, target := range s.Spec.Targets {
		if target.URL != "" {
			errs = append(errs, checkDestination(ctx, w.Destinations.Metrics, "metrics", specPath.Child("targets").Index(i).Child("url"), target.URL)...)
		}
	}
	if oauth := s.Spec.Auth.OAuth2; oauth != nil {
		errs = append(errs, checkDestination(ctx, w.Destinations.Metrics, "metrics", specPath.Child("auth", "oauth2", "tokenURL"), oauth.TokenURL)...)
	}
	var needs []neededRight
	for _, name := range source.SecretNames(s.Spec.Auth) {
		needs = append(needs, secretRight(specPath.Child("auth"), w.Namespace, name))
	}
	return w.admitWithRights(ctx, req, errs, needs)
}

// checkDestination never repeats the address, which may contain a token. list is the key of the chart's destinations that would allow it.
func checkDestination(ctx context.Context, guard egress.Guard, list string, path *field.Path, address string) field.ErrorList {
	if err := guard.CheckURL(ctx, address); err != nil {
		return field.ErrorList{field.Forbidden(path, err.Error()+": give another address, or ask the administrator to list this one in destinations."+list)}
	}
	return nil
}

type rawHooks struct {
	Hooks []struct{ Job json.RawMessage }
}

// strictJobs finds misspelt fields in hooks' Jobs, for which the CRD has no schema.
func (raw rawHooks) strictJobs(path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, hook := range raw.Hooks {
		if hook.Job == nil {
			continue
		}
		faults, err := strictjson.UnmarshalStrict(hook.Job, &batchv1.JobSpec{})
		if err != nil {
			faults = append(faults, err)
		}
		for _, fault := range faults {
			errs = append(errs, field.Invalid(path.Child("hooks").Index(i).Child("job"), field.OmitValueType{},
				fault.Error()+": `kubectl explain job.spec` lists the fields"))
		}
	}
	return errs
}

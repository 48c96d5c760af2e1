package admit

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	strictjson "sigs.k8s.io/json"

	"github.com/perch-delivery/perch/config"
)

// validate refuses what the CRDs' schemas cannot see.
func (w *Webhooks) validate(ctx context.Context, req admission.Request) admission.Response {
	switch req.Kind.Kind {
	case "MetricSource":
		_, source, err := decode[config.MetricSource](req)
		if err != nil {
			return malformed(err)
		}
		return invalid(req, source.Validate())
	case "AlertChannel":
		return w.validateChannel(ctx, req)
	default:
		return w.validatePolicy(ctx, req)
	}
}

func (w *Webhooks) validatePolicy(ctx context.Context, req admission.Request) admission.Response {
	if errs := strictJobs(req.Object.Raw); len(errs) > 0 {
		return invalid(req, errs)
	}
	stored, policy, err := decode[config.RolloutPolicy](req)
	if err != nil {
		return malformed(err)
	}
	errs := policy.Spec.Validate(field.NewPath("spec"))
	// A hook acts with the controller's rights, so its author must have those that it uses.
	for i, hook := range policy.Spec.Hooks {
		if slices.ContainsFunc(stored.Spec.Hooks, func(h config.Hook) bool { return equality.Semantic.DeepEqual(h, hook) }) {
			continue
		}
		path := field.NewPath("spec", "hooks").Index(i)
		action := authorizationv1.ResourceAttributes{Namespace: req.Namespace}
		switch {
		case hook.Job != nil:
			path, action.Verb, action.Group, action.Resource = path.Child("job"), "create", "batch", "jobs"
		case hook.HTTP != nil && hook.HTTP.HeadersFrom != "":
			path, action.Verb, action.Resource, action.Name = path.Child("http", "headersFrom"), "get", "secrets", hook.HTTP.HeadersFrom
		default:
			continue
		}
		allowed, err := w.may(ctx, req, action)
		if err != nil {
			return failed(err)
		}
		if !allowed {
			errs = append(errs, field.Forbidden(path, fmt.Sprintf("%s may not %s %s in namespace %s, so may not have Perch do it: ask for that right, or remove the hook",
				req.UserInfo.Username, action.Verb, action.Resource, req.Namespace)))
		}
	}
	return invalid(req, errs)
}

// strictJobs finds misspelt fields in hooks' Jobs, for which the CRD has no schema.
func strictJobs(raw []byte) field.ErrorList {
	var policy struct {
		Spec struct {
			Hooks []struct{ Job json.RawMessage }
		}
	}
	_ = json.Unmarshal(raw, &policy) // The schema has checked this much.
	var errs field.ErrorList
	for i, hook := range policy.Spec.Hooks {
		if hook.Job == nil {
			continue
		}
		faults, err := strictjson.UnmarshalStrict(hook.Job, &batchv1.JobSpec{})
		if err != nil {
			faults = append(faults, err)
		}
		for _, fault := range faults {
			errs = append(errs, field.Invalid(field.NewPath("spec", "hooks").Index(i).Child("job"), field.OmitValueType{},
				fault.Error()+": `kubectl explain job.spec` lists the fields"))
		}
	}
	return errs
}

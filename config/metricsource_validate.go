package config

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/perch-delivery/perch/internal/text/queryvar"
)

var (
	metricNamePattern = regexp.MustCompile(`^[A-Za-z_:][A-Za-z0-9_:]*$`)
	labelNamePattern  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// Validate reports what is wrong with the source, beyond what its schema checks.
func (s *MetricSource) Validate() field.ErrorList {
	path := field.NewPath("spec")
	var errs field.ErrorList
	if s.Spec.Address != "" || len(s.Spec.Targets) == 0 {
		errs = validateMetricURL(path.Child("address"), s.Spec.Address)
	}
	for i, target := range s.Spec.Targets {
		errs = append(errs, target.validate(path.Child("targets").Index(i))...)
	}
	if s.Spec.PrometheusOnly && len(s.Spec.Targets) > 0 {
		errs = append(errs, field.Forbidden(path.Child("prometheusOnly"), "the targets would never be read: remove prometheusOnly or targets"))
	}
	if (s.Spec.Preset == "") == (len(s.Spec.Selectors) == 0) {
		errs = append(errs, field.Invalid(path.Child("preset"), s.Spec.Preset, "set either preset or selectors"))
	}
	if d := s.Spec.ScrapeInterval; d != nil && (d.Duration < 100*time.Millisecond || d.Duration > 2*time.Minute) {
		errs = append(errs, field.Invalid(path.Child("scrapeInterval"), d.Duration.String(), "must be from 100ms to 2m; leave it out to have it found from the samples"))
	}
	for i, selector := range s.Spec.Selectors {
		errs = append(errs, selector.validate(path.Child("selectors").Index(i))...)
	}
	return append(errs, s.Spec.Auth.validate(path.Child("auth"))...)
}

// validateMetricURL leaves the value out of its errors, since it may contain a password.
func validateMetricURL(path *field.Path, address string) field.ErrorList {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https"):
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, "must be an http or https URL, such as http://prometheus.monitoring:9090")}
	case u.User != nil:
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, "must not contain credentials; put them in a Secret and name it under spec.auth")}
	}
	return nil
}

func (s MetricSelector) validate(path *field.Path) field.ErrorList {
	var errs field.ErrorList
	if s.Requests == "" && s.Latency == "" {
		errs = append(errs, field.Required(path.Child("requests"), "name a counter of requests, a latency histogram, or both"))
	}
	if s.Requests != "" && !metricNamePattern.MatchString(s.Requests) {
		errs = append(errs, field.Invalid(path.Child("requests"), s.Requests, "must be a metric's bare name; matchers go under labels"))
	}
	if s.Latency != "" && (!metricNamePattern.MatchString(s.Latency) || strings.HasSuffix(s.Latency, "_bucket")) {
		errs = append(errs, field.Invalid(path.Child("latency"), s.Latency, "must be a histogram's bare name, without _bucket; matchers go under labels"))
	}
	labelErrs := s.Labels.validate(path.Child("labels"), queryvar.InSelectors)
	if len(labelErrs) == 0 && !s.Labels.tellVersionsApart() {
		labelErrs = append(labelErrs, field.Required(path.Child("labels"), "use $service, $pods or $hash in a pattern, to tell the candidate from stable"))
	}
	errs = append(errs, labelErrs...)
	if len(s.Errors) == 0 {
		errs = append(errs, field.Required(path.Child("errors"), `say which series count failures, as in [{code: "5.."}]`))
	}
	if _, err := regexp.Compile(s.Statuses); err != nil {
		errs = append(errs, field.Invalid(path.Child("statuses"), s.Statuses, err.Error()))
	}
	lists := map[string][]LabelPatterns{"errors": s.Errors, "unavailable": s.Unavailable, "abandoned": s.Abandoned, "clientErrors": s.ClientErrors, "redirects": s.Redirects, "ignore": s.Ignore}
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		for i, patterns := range lists[name] {
			errs = append(errs, patterns.validate(path.Child(name).Index(i), nil)...)
		}
	}
	return errs
}

func (p LabelPatterns) validate(path *field.Path, variables []string) field.ErrorList {
	if len(p) == 0 {
		return field.ErrorList{field.Required(path, "name at least one label, or every series would match")}
	}
	var errs field.ErrorList
	for _, label := range slices.Sorted(maps.Keys(p)) {
		if !labelNamePattern.MatchString(label) {
			errs = append(errs, field.Invalid(path.Key(label), label, "must be a label name: letters, digits and underscores"))
		}
		if err := queryvar.Check(p[label], variables); err != nil && variables == nil {
			errs = append(errs, field.Invalid(path.Key(label), p[label], "variables work only under labels"))
		} else if err != nil {
			errs = append(errs, field.Invalid(path.Key(label), p[label], err.Error()))
		} else if _, err := regexp.Compile(queryvar.Expand(p[label], func(string) string { return "x" })); err != nil {
			errs = append(errs, field.Invalid(path.Key(label), p[label], err.Error()))
		}
	}
	return errs
}

func (p LabelPatterns) tellVersionsApart() bool {
	found := false
	for _, pattern := range p {
		queryvar.Expand(pattern, func(name string) string {
			found = found || name == "$service" || name == "$pods" || name == "$hash"
			return ""
		})
	}
	return found
}

func (a MetricSourceAuth) validate(path *field.Path) field.ErrorList {
	var errs field.ErrorList
	if (a.BearerToken != nil && a.Basic != nil) || (a.OAuth2 != nil && (a.BearerToken != nil || a.Basic != nil)) {
		errs = append(errs, field.Forbidden(path, "use only one of bearerToken, basic and oauth2"))
	}
	if a.OAuth2 != nil {
		errs = append(errs, validateMetricURL(path.Child("oauth2", "tokenURL"), a.OAuth2.TokenURL)...)
	}
	if a.TLS != nil && (a.TLS.Cert == nil) != (a.TLS.Key == nil) {
		errs = append(errs, field.Required(path.Child("tls"), "a client certificate needs both cert and key"))
	}
	for i, header := range a.Headers {
		at := path.Child("headers").Index(i)
		if !httpguts.ValidHeaderFieldName(header.Name) {
			errs = append(errs, field.Invalid(at.Child("name"), header.Name, "must be an HTTP header name"))
		}
		if (header.Value == "") == (header.ValueFrom == nil) {
			errs = append(errs, field.Required(at, "set either value or valueFrom"))
		}
	}
	return errs
}

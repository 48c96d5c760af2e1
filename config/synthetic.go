package config

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// The limits of Synthetic. The schema repeats them.
const (
	MaxSyntheticRequests  = 16
	MaxSyntheticPerSecond = 100
	maxSyntheticHeaders   = 16
	maxSyntheticPath      = 2048
	maxSyntheticHeader    = 1024
	maxSyntheticBody      = 4096
	maxSyntheticTimeout   = 30 * time.Second
)

// Synthetic lists requests that Perch sends to both versions' pods, for a Service with too little traffic of its own.
type Synthetic struct {
	// Requests are sent in turn, from the first step until the watch after promotion ends.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Requests []SyntheticRequest `json:"requests"`

	// PerSecond is how many are sent each second, to both versions together.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	PerSecond int32 `json:"perSecond,omitempty"`

	// Timeout is how long Perch waits for a whole answer, at most 30s. A request that takes longer counts against availability.
	// +kubebuilder:default="10s"
	// +optional
	Timeout *Duration `json:"timeout,omitempty"`
}

// SyntheticRequest is one HTTP request.
type SyntheticRequest struct {
	// Path starts with a slash, and may have a query.
	// +kubebuilder:validation:MaxLength=2048
	Path string `json:"path"`

	// Method is the HTTP method.
	// +kubebuilder:default=GET
	// +kubebuilder:validation:Enum=GET;HEAD;POST;PUT;PATCH;DELETE;OPTIONS
	// +optional
	Method string `json:"method,omitempty"`

	// Port is the name or number of one of the Service's ports. The default is its first.
	// +optional
	Port *intstr.IntOrString `json:"port,omitempty"`

	// Scheme is https if the pods end TLS themselves. As in a readiness probe, their certificates are not checked.
	// +kubebuilder:default=http
	// +kubebuilder:validation:Enum=http;https
	// +optional
	Scheme string `json:"scheme,omitempty"`

	// Headers are sent with the request, and may include Host. Whoever can read the policy can read them.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	Headers []NameValue `json:"headers,omitempty"`

	// Body is sent as it is.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	Body string `json:"body,omitempty"`
}

var syntheticMethods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions}

// TargetPorts returns the pods' port for each request. The error names one whose port the Service lacks.
func (s *Synthetic) TargetPorts(service *corev1.Service) ([]intstr.IntOrString, error) {
	if s == nil {
		return nil, nil
	}
	targets := make([]intstr.IntOrString, len(s.Requests))
	for i, r := range s.Requests {
		found := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
			return r.Port == nil || r.Port.String() == p.Name || r.Port.IntValue() == int(p.Port)
		})
		if found < 0 {
			return nil, fmt.Errorf("analysis.synthetic.requests[%d].port is %s, and Service %s has no such port: give the name or number of one of the Service's own ports", i, r.Port, service.Name)
		}
		targets[i] = service.Spec.Ports[found].TargetPort
	}
	return targets, nil
}

func (s *Synthetic) setDefaults() {
	setDefault(&s.PerSecond, 10)
	setDefault(&s.Timeout, NewDuration(10*time.Second))
	for i := range s.Requests {
		setDefault(&s.Requests[i].Method, http.MethodGet)
		setDefault(&s.Requests[i].Scheme, "http")
	}
}

func (s *Synthetic) validate(path *field.Path) (errs field.ErrorList) {
	switch {
	case s == nil:
		return nil
	case len(s.Requests) == 0:
		return field.ErrorList{field.Required(path.Child("requests"), "list at least one, such as {path: /}")}
	case len(s.Requests) > MaxSyntheticRequests:
		return field.ErrorList{field.TooMany(path.Child("requests"), len(s.Requests), MaxSyntheticRequests)}
	}
	if s.PerSecond < 1 || s.PerSecond > MaxSyntheticPerSecond {
		errs = append(errs, field.Invalid(path.Child("perSecond"), s.PerSecond, fmt.Sprintf("must be from 1 to %d", MaxSyntheticPerSecond)))
	}
	if timeout := s.Timeout.Get(); timeout <= 0 || timeout > maxSyntheticTimeout {
		errs = append(errs, field.Invalid(path.Child("timeout"), timeout.String(), fmt.Sprintf("must be more than 0s and at most %s", maxSyntheticTimeout)))
	}
	for i, request := range s.Requests {
		errs = append(errs, request.Validate(path.Child("requests").Index(i))...)
	}
	return errs
}

// Validate reports what is wrong with a request. It does not repeat a path or a header's value, which may contain a token.
func (r SyntheticRequest) Validate(path *field.Path) (errs field.ErrorList) {
	if _, err := url.ParseRequestURI(r.Path); err != nil || !strings.HasPrefix(r.Path, "/") || strings.ContainsAny(r.Path, " #") {
		errs = append(errs, field.Invalid(path.Child("path"), field.OmitValueType{}, "must be a path such as /cart?id=1, with no host, and with %20 for a space; Perch sends it to each version's pods"))
	} else if len(r.Path) > maxSyntheticPath {
		errs = append(errs, field.TooLong(path.Child("path"), "", maxSyntheticPath))
	}
	if r.Method != "" && !slices.Contains(syntheticMethods, r.Method) {
		errs = append(errs, field.NotSupported(path.Child("method"), r.Method, syntheticMethods))
	}
	if schemes := []string{"http", "https"}; r.Scheme != "" && !slices.Contains(schemes, r.Scheme) {
		errs = append(errs, field.NotSupported(path.Child("scheme"), r.Scheme, schemes))
	}
	if port := r.Port; port != nil && len(validation.IsValidPortNum(int(port.IntVal))) > 0 && len(validation.IsDNS1123Label(port.StrVal)) > 0 {
		errs = append(errs, field.Invalid(path.Child("port"), port.String(), "must be the name of one of the Service's ports, or its number, from 1 to 65535"))
	}
	if len(r.Body) > maxSyntheticBody {
		errs = append(errs, field.TooLong(path.Child("body"), "", maxSyntheticBody))
	}
	if len(r.Headers) > maxSyntheticHeaders {
		return append(errs, field.TooMany(path.Child("headers"), len(r.Headers), maxSyntheticHeaders))
	}
	for i, header := range r.Headers {
		errs = append(errs, validateHeader(header, path.Child("headers").Index(i))...)
	}
	return errs
}

func validateHeader(h NameValue, path *field.Path) field.ErrorList {
	switch {
	case !httpguts.ValidHeaderFieldName(h.Name):
		return field.ErrorList{field.Invalid(path.Child("name"), field.OmitValueType{}, "must be a header's name, such as Accept, with no colon or space")}
	case h.Value == "" || len(h.Value) > maxSyntheticHeader:
		return field.ErrorList{field.Invalid(path.Child("value"), field.OmitValueType{}, fmt.Sprintf("must have 1 to %d characters", maxSyntheticHeader))}
	case !httpguts.ValidHeaderFieldValue(h.Value):
		return field.ErrorList{field.Invalid(path.Child("value"), field.OmitValueType{}, "must be one line of text")}
	case strings.EqualFold(h.Name, "Host") && !httpguts.ValidHostHeader(h.Value):
		return field.ErrorList{field.Invalid(path.Child("value"), h.Value, "must be a host name, such as shop.example.com")}
	}
	return nil
}

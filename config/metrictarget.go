package config

import (
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// MetricTarget is one page of metrics, or that of each of some pods. It has either url, or selector and port.
type MetricTarget struct {
	// URL is the address of one process's page. Do not give that of a Service with several pods, since each has its own counters.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	URL string `json:"url,omitempty"`

	// Namespace is that of the pods. If left out, it is the namespace of the policy that is being judged.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// Selector picks the pods. Their series get the labels namespace and pod, unless they have them.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`

	// Port is the name or number of the pods' port.
	// +optional
	Port *intstr.IntOrString `json:"port,omitempty"`

	// Path is that of the pods' page. The default is /metrics.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Path string `json:"path,omitempty"`

	// Scheme is http, the default, or https.
	// +kubebuilder:validation:Enum=http;https
	// +optional
	Scheme string `json:"scheme,omitempty"`
}

func (t MetricTarget) validate(path *field.Path) (errs field.ErrorList) {
	switch {
	case t.URL != "" && t != MetricTarget{URL: t.URL}:
		return field.ErrorList{field.Forbidden(path, "url says it all: remove namespace, selector, port, path and scheme, or give them an entry of their own")}
	case t.URL != "":
		return validateMetricURL(path.Child("url"), t.URL)
	case t.Selector == nil || t.Port == nil:
		return field.ErrorList{field.Required(path, "give either url, or selector and port, as in {selector: {matchLabels: {app: traefik}}, port: metrics}")}
	}
	errs = metavalidation.ValidateLabelSelector(t.Selector, metavalidation.LabelSelectorValidationOptions{}, path.Child("selector"))
	if len(t.Selector.MatchLabels)+len(t.Selector.MatchExpressions) == 0 {
		errs = append(errs, field.Required(path.Child("selector", "matchLabels"), "name at least one label under matchLabels, or every pod would be read"))
	}
	if len(validation.IsValidPortName(t.Port.StrVal)) > 0 && len(validation.IsValidPortNum(int(t.Port.IntVal))) > 0 {
		errs = append(errs, field.Invalid(path.Child("port"), t.Port.String(), "give a container port's name, or a number from 1 to 65535 without quotes"))
	}
	if t.Namespace != "" && len(validation.IsDNS1123Label(t.Namespace)) > 0 {
		errs = append(errs, field.Invalid(path.Child("namespace"), t.Namespace, "give the name of a namespace"))
	}
	if _, err := url.ParseRequestURI(t.Path); t.Path != "" && (err != nil || !strings.HasPrefix(t.Path, "/")) {
		errs = append(errs, field.Invalid(path.Child("path"), field.OmitValueType{}, "give a path that starts with /, such as /metrics"))
	}
	return errs
}

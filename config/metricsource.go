package config

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

func init() { kinds = append(kinds, &MetricSource{}, &MetricSourceList{}) }

// MetricSource says where request metrics are, in a Prometheus or on the targets themselves, and how to find a version's.
// Policies use the one named "default" unless they name another.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=perch
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.spec.address`
// +kubebuilder:printcolumn:name="Preset",type=string,JSONPath=`.spec.preset`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type MetricSource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec MetricSourceSpec `json:"spec"`

	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status MetricSourceStatus `json:"status,omitzero"`
}

// MetricSourceList is a list of MetricSources.
//
// +kubebuilder:object:root=true
type MetricSourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []MetricSource `json:"items"`
}

// MetricSourceSpec says where request metrics are, and which to read.
//
// +kubebuilder:validation:XValidation:rule="has(self.preset) != has(self.selectors)",message="set either preset or selectors"
// +kubebuilder:validation:XValidation:rule="has(self.address) || has(self.targets)",message="set address to your Prometheus, or list targets"
type MetricSourceSpec struct {
	// Address is the base URL of Prometheus, or of anything that serves its query API. It may be left out if there are targets.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	Address string `json:"address,omitempty"`

	// Targets are the pages of metrics that Perch reads during a run. If left out, it asks Prometheus which they are.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Targets []MetricTarget `json:"targets,omitempty"`

	// PrometheusOnly keeps Perch from reading the targets itself. A bad release then fails more requests, the slower Prometheus scrapes.
	// +optional
	PrometheusOnly bool `json:"prometheusOnly,omitempty"`

	// Preset names the built-in selectors for a gateway, a mesh or an instrumentation library.
	// +kubebuilder:validation:Enum=traefik;istio;linkerd;envoy-gateway;opentelemetry;client-golang
	// +optional
	Preset string `json:"preset,omitempty"`

	// Selectors describe request metrics that no preset covers. What they find is added up.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	Selectors []MetricSelector `json:"selectors,omitempty"`

	// ScrapeInterval is how often Prometheus scrapes these metrics. If unset, it is found from the samples.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]{1,9})?(ms|s|m|h)){1,4}$')",message="must be a duration such as 30s, 10m or 1h30m"
	// +optional
	ScrapeInterval *metav1.Duration `json:"scrapeInterval,omitempty"`

	// ReplicaLabels are the labels that tell the members of a Prometheus pair apart. Series that differ
	// only in these are counted once. The default is prometheus_replica, replica and __replica__.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	ReplicaLabels []string `json:"replicaLabels,omitempty"`

	// Auth says how to authenticate to Prometheus, or without an address to the targets. Its Secrets are in the controller's namespace.
	// +optional
	Auth MetricSourceAuth `json:"auth,omitzero"`

	// AllowedNamespaces are the namespaces whose policies may use the source. If unset, all may.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=4096
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +listType=set
	// +optional
	AllowedNamespaces []string `json:"allowedNamespaces,omitempty"`

	// PolicyQueries says what a policy's own queries may read. With Confined, the default, they read only the series of the
	// policy's namespace and Service. With Allowed, they may read every series in this Prometheus. With Refused, they are not run.
	// +optional
	PolicyQueries PolicyQueries `json:"policyQueries,omitempty"`
}

// PolicyQueries says whether a source runs the policies' own queries.
// +kubebuilder:validation:Enum=Confined;Allowed;Refused
type PolicyQueries string

// What a source does with a policy's own queries.
const (
	PolicyQueriesConfined PolicyQueries = "Confined"
	PolicyQueriesAllowed  PolicyQueries = "Allowed"
	PolicyQueriesRefused  PolicyQueries = "Refused"
)

// LabelPatterns maps label names to regular expressions. A series matches if each expression matches its label's whole value.
type LabelPatterns map[string]string

// MetricSelector describes one family of request metrics.
type MetricSelector struct {
	// Requests is the name of the counter of requests. If unset, the latency histogram's count is used.
	// +optional
	Requests string `json:"requests,omitempty"`

	// Latency is the name of the classic or native histogram of request durations, without _bucket.
	// +optional
	Latency string `json:"latency,omitempty"`

	// LatencyUnit is the histogram's unit. The default is Seconds.
	// +kubebuilder:validation:Enum=Seconds;Milliseconds
	// +optional
	LatencyUnit string `json:"latencyUnit,omitempty"`

	// Labels picks the series of one version. It must use $service, $pods or $hash, and may use $workload and $port.
	// It must also use $namespace, unless the source allows only one namespace or policyQueries is Allowed.
	Labels LabelPatterns `json:"labels"`

	// Errors says which series count failed requests: those that match any entry.
	// +kubebuilder:validation:MinItems=1
	// +listType=atomic
	Errors []LabelPatterns `json:"errors"`

	// Unavailable says which series count requests that no backend answered. They are errors too.
	// +listType=atomic
	// +optional
	Unavailable []LabelPatterns `json:"unavailable,omitempty"`

	// Abandoned says which series count requests that the client gave up. If unset, it is inferred from the statuses
	// under errors: 499 for HTTP, and Canceled for gRPC.
	// +listType=atomic
	// +optional
	Abandoned []LabelPatterns `json:"abandoned,omitempty"`

	// ClientErrors says which series count answers such as 404. If unset, it is inferred from the statuses under errors.
	// +listType=atomic
	// +optional
	ClientErrors []LabelPatterns `json:"clientErrors,omitempty"`

	// Redirects says which series count answers such as 302. If unset, it is inferred from the statuses under errors.
	// +listType=atomic
	// +optional
	Redirects []LabelPatterns `json:"redirects,omitempty"`

	// Statuses is a regular expression for the names of extra counters. They give the outcome of requests that are
	// already counted, and add no requests. Match them by the label __name__ in errors and the other lists.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Statuses string `json:"statuses,omitempty"`

	// CountsUnrouted says that the series also count requests that do not come through the Service's routes, as a mesh's do.
	// It is implied for metrics by pod, and for Istio's.
	// +optional
	CountsUnrouted bool `json:"countsUnrouted,omitempty"`

	// Ignore says which series to leave out, such as those of health probes.
	// +listType=atomic
	// +optional
	Ignore []LabelPatterns `json:"ignore,omitempty"`
}

// MetricSourceAuth says how to authenticate to Prometheus. Use at most one of bearerToken, basic and oauth2.
type MetricSourceAuth struct {
	// BearerToken is sent in the Authorization header.
	// +optional
	BearerToken *MetricSourceSecret `json:"bearerToken,omitempty"`

	// Basic is HTTP basic authentication.
	// +optional
	Basic *MetricSourceBasicAuth `json:"basic,omitempty"`

	// OAuth2 gets tokens with the client credentials grant.
	// +optional
	OAuth2 *MetricSourceOAuth2 `json:"oauth2,omitempty"`

	// TLS sets the authority to trust and the client certificate.
	// +optional
	TLS *MetricSourceTLS `json:"tls,omitempty"`

	// Headers are added to every request, such as X-Scope-OrgID for Mimir.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	// +optional
	Headers []MetricSourceHeader `json:"headers,omitempty"`
}

// MetricSourceSecret is one key of a Secret in the controller's namespace.
type MetricSourceSecret struct {
	// Name is the Secret's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`

	// Key is the key within the Secret.
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
}

// MetricSourceBasicAuth is HTTP basic authentication.
type MetricSourceBasicAuth struct {
	// Username is the user's name.
	Username string `json:"username"`

	// Password is the Secret key with the password.
	Password MetricSourceSecret `json:"password"`
}

// MetricSourceOAuth2 is the OAuth2 client credentials grant.
type MetricSourceOAuth2 struct {
	// TokenURL is the token endpoint.
	TokenURL string `json:"tokenURL"`

	// ClientID is the client's identifier.
	ClientID string `json:"clientID"`

	// ClientSecret is the Secret key with the client's secret.
	ClientSecret MetricSourceSecret `json:"clientSecret"`

	// Scopes are the scopes to ask for.
	// +listType=atomic
	// +optional
	Scopes []string `json:"scopes,omitempty"`
}

// MetricSourceTLS configures TLS. Certificates and keys are in PEM.
type MetricSourceTLS struct {
	// CA is the Secret key with the authorities to trust in place of the system's.
	// +optional
	CA *MetricSourceSecret `json:"ca,omitempty"`

	// Cert is the Secret key with the client certificate.
	// +optional
	Cert *MetricSourceSecret `json:"cert,omitempty"`

	// Key is the Secret key with the client certificate's private key.
	// +optional
	Key *MetricSourceSecret `json:"key,omitempty"`

	// ServerName is the name to expect in the server's certificate, if not the address's host.
	// +optional
	ServerName string `json:"serverName,omitempty"`
}

// MetricSourceHeader is one HTTP header, with either a value or a Secret that contains it.
type MetricSourceHeader struct {
	// Name is the header's name.
	Name string `json:"name"`

	// Value is the header's value.
	// +optional
	Value string `json:"value,omitempty"`

	// ValueFrom is the Secret key with the header's value.
	// +optional
	ValueFrom *MetricSourceSecret `json:"valueFrom,omitempty"`
}

// MetricSourceStatus says whether the source works.
type MetricSourceStatus struct {
	// ObservedGeneration is the generation that the conditions describe.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions has Ready, which is true when Prometheus answers, or without an address the targets do. Its reason, SeriesFound or NoSeries, says whether
	// the selectors match anything.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

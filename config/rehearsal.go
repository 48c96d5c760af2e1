package config

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RehearsalName is the name of the run in which a policy is rehearsed.
func RehearsalName(policy string) string { return policy + "-rehearsal" }

// Rehearsal makes a run try a copy of the running version. Such a run has no number, promotes nothing and sends no alert.
type Rehearsal struct {
	// Limit is how long it waits for the first requests, and then for enough of them.
	Limit Duration `json:"limit"`
}

// RehearsalStatus is what a rehearsal has seen. `perch rehearse` explains it.
type RehearsalStatus struct {
	// Survey is what the metrics showed of the running version, before the copy had traffic.
	// +optional
	Survey *Survey `json:"survey,omitempty"`
	// PerSecond is the rate of requests then.
	// +optional
	PerSecond float64 `json:"perSecond,omitempty"`
	// IntervalSeconds is the time between two counts of requests.
	// +optional
	IntervalSeconds float64 `json:"intervalSeconds,omitempty"`
	// ConfirmedAt is when the gateway reported on the weights.
	// +optional
	ConfirmedAt *metav1.MicroTime `json:"confirmedAt,omitempty"`
	// FirstRequestAt is when the copy's first request was counted.
	// +optional
	FirstRequestAt *metav1.MicroTime `json:"firstRequestAt,omitempty"`
	// Settled is the step's count from which the weight was in force. The share is measured from there.
	// +optional
	Settled *RequestCount `json:"settled,omitempty"`
	// Weight is the percentage of traffic that the copy was last meant to have.
	// +optional
	Weight float64 `json:"weight,omitempty"`
}

// RequestCount is how many requests each version had served in a step, at one moment.
type RequestCount struct {
	// At is that moment.
	At metav1.MicroTime `json:"at"`
	// Candidate is the new version's count.
	Candidate int64 `json:"candidate"`
	// Stable is the running version's count.
	Stable int64 `json:"stable"`
}

// Survey is what a MetricSource has of one version, with its own selectors and with each other preset.
type Survey struct {
	// Own is what the source's own preset or selectors find.
	Own Sighting `json:"own"`
	// Others are the other presets that find requests, best first.
	// +listType=atomic
	// +optional
	Others []Sighting `json:"others,omitempty"`
	// SeriesExist says that the source's own selectors match series of some workload.
	// +optional
	SeriesExist bool `json:"seriesExist,omitempty"`
	// ErrorsVisible says that a failed request would match the selectors' errors.
	// +optional
	ErrorsVisible bool `json:"errorsVisible,omitempty"`
	// StatusLabel is the label in which the series seem to have a request's status.
	// +optional
	StatusLabel string `json:"statusLabel,omitempty"`
	// GRPC says that the series are marked as those of gRPC calls.
	// +optional
	GRPC bool `json:"grpc,omitempty"`
	// Latency is the histogram of the requests' durations, if there is one.
	// +optional
	Latency *Buckets `json:"latency,omitempty"`
}

// Sighting is what one preset finds of a version.
type Sighting struct {
	// Preset is its name. It is empty for a source's own selectors.
	// +optional
	Preset string `json:"preset,omitempty"`
	// Requests is how many it finds.
	Requests int64 `json:"requests"`
	// PerSecond is their rate, if that is known.
	// +optional
	PerSecond float64 `json:"perSecond,omitempty"`
	// ByPod says that it tells the versions apart by pod, and not by Service.
	// +optional
	ByPod bool `json:"byPod,omitempty"`
	// Unrouted says that it also counts requests that bypass the routes.
	// +optional
	Unrouted bool `json:"unrouted,omitempty"`
}

// Buckets is a histogram of durations.
type Buckets struct {
	// Bounds are the buckets' upper bounds, in seconds.
	// +listType=atomic
	Bounds []float64 `json:"bounds"`
	// Within has, for each bound, the share of requests that took no longer.
	// +listType=atomic
	Within []float64 `json:"within"`
}

package config

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ConditionDelivering says whether a channel's latest attempt succeeded. It is apart from Ready so that
// a receiver's outage cannot hold up `helm --wait` on a chart that has a channel in it.
const ConditionDelivering = "Delivering"

// AlertChannelStatus is the record of a channel's deliveries.
type AlertChannelStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Ready (the spec and its Secrets are usable) and Delivering (the latest attempt succeeded).
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Pending is how many alerts have yet to arrive.
	// +optional
	Pending int32 `json:"pending"`

	// Dropped is how many alerts were given up, because they failed for a day or the outbox was full.
	// +optional
	Dropped int64 `json:"dropped,omitempty"`

	// LastDelivery is when an alert last arrived.
	// +optional
	LastDelivery *metav1.Time `json:"lastDelivery,omitempty"`

	// LastFailure is the latest failed attempt. It stays after the channel has recovered.
	// +optional
	LastFailure *AlertFailure `json:"lastFailure,omitempty"`

	// LastTest is the result of the latest `perch alert test`.
	// +optional
	LastTest *AlertTestResult `json:"lastTest,omitempty"`

	// RetryAt is the time before which the receiver is left alone, after a failure.
	// +optional
	RetryAt *metav1.MicroTime `json:"retryAt,omitempty"`

	// Outbox holds the alerts that are waiting to be sent, or are firing, oldest first.
	// +listType=atomic
	// +optional
	Outbox []OutboxEntry `json:"outbox,omitempty"`

	// Seen lists the events of active runs that have entered the outbox, so that none enters twice.
	// +listType=atomic
	// +optional
	Seen []string `json:"seen,omitempty"`
}

// AlertFailure is a failed attempt.
type AlertFailure struct {
	// At is when it failed.
	At metav1.Time `json:"at"`
	// Message says why.
	Message string `json:"message"`
}

// AlertTestResult is how a test alert fared.
type AlertTestResult struct {
	// Request is the value of the annotation that asked for the test.
	Request string `json:"request"`
	// Error says why the alert did not arrive. It is empty if it did.
	// +optional
	Error string `json:"error,omitempty"`
}

// OutboxEntry is an alert and how far its delivery has come.
type OutboxEntry struct {
	// Alert is what to say. It is complete, because the run may be deleted before it is sent.
	Alert Alert `json:"alert"`
	// Attempts is how many attempts in a row have failed.
	// +optional
	Attempts int32 `json:"attempts,omitempty"`
	// FailingSince is when the first of them did.
	// +optional
	FailingSince *metav1.Time `json:"failingSince,omitempty"`
	// RetryAt is the time before which this alert is not tried again.
	// +optional
	RetryAt *metav1.MicroTime `json:"retryAt,omitempty"`
	// DeliveredAt is when an alert that is still firing arrived.
	// +optional
	DeliveredAt *metav1.Time `json:"deliveredAt,omitempty"`
	// Resolution says why the alert no longer needs anyone.
	// +optional
	Resolution string `json:"resolution,omitempty"`
}

// Alert is one event of a run, as it stood then.
type Alert struct {
	// ID is the same in every attempt and on every channel.
	ID string `json:"id"`
	// Event is what happened.
	Event AlertEvent `json:"event"`
	// Time is when.
	Time metav1.Time `json:"time"`
	// Namespace is the policy's.
	Namespace string `json:"namespace"`
	// Policy is the policy's name.
	// +optional
	Policy string `json:"policy,omitempty"`
	// PolicyUID tells it from a later policy of that name.
	// +optional
	PolicyUID types.UID `json:"policyUID,omitempty"`
	// Service is the guarded Service.
	// +optional
	Service string `json:"service,omitempty"`
	// Run is the run's name.
	// +optional
	Run string `json:"run,omitempty"`
	// RunUID tells it from a later run of that name.
	// +optional
	RunUID types.UID `json:"runUID,omitempty"`
	// RunNumber counts the policy's runs from 1.
	// +optional
	RunNumber int64 `json:"runNumber,omitempty"`
	// Step is the step that the run was in.
	// +optional
	Step int32 `json:"step,omitempty"`
	// Stable is the version that was serving.
	// +optional
	Stable AlertVersion `json:"stable,omitzero"`
	// Candidate is the version on trial.
	// +optional
	Candidate AlertVersion `json:"candidate,omitzero"`
	// Origin is the commit that brought the candidate, if a Delivery applied it.
	// +optional
	Origin *Origin `json:"origin,omitempty"`
	// Reason is one word for the cause.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Check names the criterion, comparison or hook that failed.
	// +optional
	Check string `json:"check,omitempty"`
	// Message gives the cause with its figures.
	Message string `json:"message"`
	// Exposure says how long the candidate had how much traffic.
	// +optional
	Exposure string `json:"exposure,omitempty"`
	// Traffic says where traffic goes now.
	// +optional
	Traffic string `json:"traffic,omitempty"`
	// Critical is true while a candidate that has failed still has traffic.
	// +optional
	Critical bool `json:"critical,omitempty"`
}

// AlertVersion is one version in an alert.
type AlertVersion struct {
	// Hash is the pod-template-hash label of its pods.
	Hash string `json:"hash"`
	// ReplicaSet is the name of its ReplicaSet.
	// +optional
	ReplicaSet string `json:"replicaSet,omitempty"`
	// Images are the first few of its images, with those that the other version lacks ahead.
	// +listType=atomic
	// +optional
	Images []string `json:"images,omitempty"`
	// Measured sums up its requests in the step.
	// +optional
	Measured string `json:"measured,omitempty"`
}

package config

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ProgramStatus says which versions of a program should run, and what runs on each host.
type ProgramStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Hosts is how many hosts are selected.
	// +optional
	Hosts int32 `json:"hosts"`
	// Serving is how many hosts have a ready process, of any version.
	// +optional
	Serving int32 `json:"serving"`
	// OutOfContact names the selected hosts that are Silent, or have stopped accepting connections.
	// +listType=atomic
	// +optional
	OutOfContact []string `json:"outOfContact,omitempty"`

	// Stable is the version for every host. It follows the template, or else the RolloutPolicy that guards the program.
	// +optional
	Stable *ProgramVersion `json:"stable,omitempty"`
	// Exclusive makes older versions leave the Services even where stable is not ready, as after a blue/green switch.
	// +optional
	Exclusive bool `json:"exclusive,omitempty"`
	// Candidate is the version that a run has started beside stable.
	// +optional
	Candidate *ProgramCandidate `json:"candidate,omitempty"`
	// Held says why the template is not being released.
	// +optional
	Held *ProgramHold `json:"held,omitempty"`

	// Instances are the processes, in order of host.
	// +listType=atomic
	// +optional
	Instances []ProgramInstance `json:"instances,omitempty"`
}

// ProgramVersion is a template that runs.
type ProgramVersion struct {
	// Hash tells it from other versions.
	Hash string `json:"hash"`
	// Template is the template.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	Template ProgramTemplate `json:"template"`
	// Config lists the copies from which it reads its ConfigMaps and Secrets, if a policy tracks them.
	// +listType=atomic
	// +optional
	Config []ConfigCopy `json:"config,omitempty"`
}

// ProgramCandidate is a version that runs on some of the hosts.
type ProgramCandidate struct {
	ProgramVersion `json:",inline"`
	// Hosts is on how many it should run.
	Hosts int32 `json:"hosts"`
	// Of is how many there were to choose from.
	Of int32 `json:"of"`
	// Promoted means that it has passed. On its hosts it then takes stable's place in the Services that select both.
	// +optional
	Promoted bool `json:"promoted,omitempty"`
}

// ProgramHold is a template that was rolled back, or cannot be released.
type ProgramHold struct {
	// Hash is the template's.
	Hash string `json:"hash"`
	// Message says why.
	Message string `json:"message"`
}

// ProgramInstance is one version of a program on one host. Its times are by the controller's clock.
type ProgramInstance struct {
	// Host is the host's name.
	Host string `json:"host"`
	// Hash is the version's.
	Hash string `json:"hash"`
	// Port is where it listens.
	// +optional
	Port int32 `json:"port,omitempty"`
	// State is what the agent last said. It is left out until the agent has answered.
	// +optional
	State ProcessState `json:"state,omitempty"`
	// Message says why it is not ready.
	// +optional
	Message string `json:"message,omitempty"`
	// Serving means that it counts as ready, and is among the endpoints of the Services that select it.
	// +optional
	Serving bool `json:"serving,omitempty"`
	// Retiring means that it has left its Services, and is stopped after its drain.
	// +optional
	Retiring bool `json:"retiring,omitempty"`
	// OutOfContact means that its host is Silent, or has stopped accepting connections.
	// +optional
	OutOfContact bool `json:"outOfContact,omitempty"`
	// Reached means that its port has accepted the controller's connections, so that their failure is a sign of trouble.
	// +optional
	Reached bool `json:"reached,omitempty"`
	// Unreachable means that it has left its Services because those connections fail, while other processes accept them.
	// +optional
	Unreachable bool `json:"unreachable,omitempty"`
	// Restarts is how often the process has ended by itself.
	// +optional
	Restarts int32 `json:"restarts,omitempty"`
	// CreatedAt is when it was asked for.
	CreatedAt metav1.Time `json:"createdAt"`
	// ChangedAt is when serving last changed.
	// +optional
	ChangedAt metav1.Time `json:"changedAt,omitzero"`
	// CrashedAt is when restarts last rose.
	// +optional
	CrashedAt metav1.Time `json:"crashedAt,omitzero"`
}

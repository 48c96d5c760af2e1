package config

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func init() { kinds = append(kinds, &RolloutRun{}, &RolloutRunList{}) }

// RolloutRun is one release: a copy of the policy, both versions, the steps taken and the verdict. Perch creates it.
// People control it through the commands in its spec.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=rr,categories=perch
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Step",type=integer,JSONPath=`.status.step`
// +kubebuilder:printcolumn:name="Weight",type=number,JSONPath=`.status.weight`
// +kubebuilder:printcolumn:name="Candidate",type=string,JSONPath=`.spec.candidate.images[0]`
// +kubebuilder:printcolumn:name="Stable",type=string,JSONPath=`.spec.stable.images[0]`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.message`
type RolloutRun struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is fixed when the run starts, except for the commands.
	Spec RolloutRunSpec `json:"spec"`

	// Status is the run's progress and verdict.
	// +optional
	Status RolloutRunStatus `json:"status,omitzero"`
}

// RolloutRunList is a list of runs.
//
// +kubebuilder:object:root=true
type RolloutRunList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RolloutRun `json:"items"`
}

// RolloutRunSpec says what is released, and how.
type RolloutRunSpec struct {
	// PolicyName is the RolloutPolicy that started the run.
	PolicyName string `json:"policyName"`
	// Number counts the policy's runs from 1.
	Number int64 `json:"number"`
	// Policy is the policy's spec at the start, with the workload, the defaults and the minimums filled in.
	Policy RolloutPolicySpec `json:"policy"`
	// Method is PodCount or Recreate, if the candidate gets its share neither by routes nor by blue/green.
	// +optional
	Method Method `json:"method,omitempty"`
	// Shared says which shared policies matched at the start, and what they raised.
	// +optional
	Shared *Shared `json:"shared,omitempty"`
	// DefaultSteps says that the policy lists no steps. Their weights are then fitted to the traffic: see status.weights.
	// +optional
	DefaultSteps bool `json:"defaultSteps,omitempty"`
	// Stable is the version that was serving.
	Stable Revision `json:"stable"`
	// Candidate is the new version.
	Candidate Revision `json:"candidate"`
	// Precedent is set if the candidate has been stable before. It is Earlier if the run goes back to it, and Left if
	// it was given up for an earlier version.
	// +optional
	Precedent Precedent `json:"precedent,omitempty"`
	// Origin is the commit that the candidate came from, if a Delivery applied it.
	// +optional
	Origin *Origin `json:"origin,omitempty"`
	// Fault is set if the candidate had been promoted and has failed since. The run takes no steps, and only goes back to stable.
	// +optional
	Fault *Fault `json:"fault,omitempty"`
	// Rehearsal is set if the candidate is only a copy of stable, which `perch rehearse` has asked for.
	// +optional
	Rehearsal *Rehearsal `json:"rehearsal,omitempty"`

	Commands `json:",inline"`
}

// Precedent says how a candidate that has been stable before stands to the version that is stable now.
type Precedent string

// The precedents.
const (
	PrecedentEarlier Precedent = "Earlier"
	PrecedentLeft    Precedent = "Left"
)

// Restores reports whether the run goes back to a version that was stable, so that no freeze stops it and no minimum keeps it
// from skipping its steps. Undo alone is not enough: anyone who may promote can set it.
func (s *RolloutRunSpec) Restores() bool {
	return s.Precedent == PrecedentEarlier || s.Precedent == PrecedentLeft && s.Undo
}

// Commands are the fields of a run that people may change. Each needs its own RBAC verb on rolloutruns.
type Commands struct {
	// Abort rolls the run back. It needs the verb abort.
	// +optional
	Abort bool `json:"abort,omitempty"`

	// AbortedBy is the authenticated user who set abort. Perch fills it in.
	// +optional
	AbortedBy string `json:"abortedBy,omitempty"`

	// Promote skips the remaining steps and gates. It needs the verb promote.
	// +optional
	Promote bool `json:"promote,omitempty"`

	// PromotedBy is the authenticated user who set promote. Perch fills it in.
	// +optional
	PromotedBy string `json:"promotedBy,omitempty"`

	// Undo says that the run takes back the promotion of its stable version. Once the run is promoted,
	// `perch undo` never goes back to that version. It needs the verb promote.
	// +optional
	Undo bool `json:"undo,omitempty"`

	// Paused keeps the run at its step. It is still judged, and can still roll back. It needs the verb pause.
	// +optional
	Paused bool `json:"paused,omitempty"`

	// Retry starts a new run of a version that was rolled back. It needs the verb retry.
	// +optional
	Retry bool `json:"retry,omitempty"`

	// Approvals let the run past the steps that ask for one. Adding one needs the verb approve.
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=step
	// +optional
	Approvals []Approval `json:"approvals,omitempty"`
}

// Approval lets a run past one step.
type Approval struct {
	// Step is the step's number, from 1. The preview of a blue/green run is step 1.
	// +kubebuilder:validation:Minimum=1
	Step int32 `json:"step"`
	// By is the authenticated user who approved. Perch fills it in.
	// +optional
	By string `json:"by,omitempty"`
	// At is when the approval was given. Perch fills it in.
	// +optional
	At *metav1.Time `json:"at,omitempty"`
}

// Revision is one version of the workload.
type Revision struct {
	// Hash tells it from other versions. For a Deployment, it is the pod-template-hash label of its pods.
	Hash string `json:"hash"`
	// ReplicaSet is the name of its ReplicaSet, if the workload is a Deployment.
	// +optional
	ReplicaSet string `json:"replicaSet,omitempty"`
	// Images are its containers' images.
	// +listType=atomic
	// +optional
	Images []string `json:"images,omitempty"`
	// Template is its pod template.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	Template corev1.PodTemplateSpec `json:"template"`
	// Config lists the copies of its ConfigMaps and Secrets, if the policy tracks them.
	// +listType=atomic
	// +optional
	Config []ConfigCopy `json:"config,omitempty"`
}

// ConfigChangedFrom names the ConfigMaps and Secrets that both versions read, with different contents. It is empty if there are none.
func (r Revision) ConfigChangedFrom(other Revision) string {
	var changed []string
	for _, is := range r.Config {
		if slices.ContainsFunc(other.Config, func(was ConfigCopy) bool { return is.Kind == was.Kind && is.Name == was.Name && is != was }) {
			changed = append(changed, is.Kind+" "+is.Name)
		}
	}
	return strings.Join(changed, ", ")
}

// ConfigCopy names the immutable copy of a ConfigMap's or Secret's contents.
type ConfigCopy struct {
	// Kind is ConfigMap or Secret.
	Kind string `json:"kind"`
	// Name is the original's name.
	Name string `json:"name"`
	// Copy is the copy's name.
	Copy string `json:"copy"`
}

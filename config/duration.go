package config

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Duration is a length of time such as 30s, 5m or 1h30m.
//
// +kubebuilder:validation:Type=string
// +kubebuilder:validation:MaxLength=24
// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a number with a unit (ms, s, m or h), such as 30s or 1h30m"
type Duration struct {
	metav1.Duration `json:",inline"`
}

// NewDuration returns d as the value of an optional field.
func NewDuration(d time.Duration) *Duration {
	return &Duration{metav1.Duration{Duration: d}}
}

// Get returns the length of time, or 0 if it is unset.
func (d *Duration) Get() time.Duration {
	if d == nil {
		return 0
	}
	return d.Duration.Duration
}

package view

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/perch-delivery/perch/config"
)

func TestChangesNameTheLinesAndTheConfigurationThatDiffer(t *testing.T) {
	version := func(image, secret string) config.Revision {
		return config.Revision{
			Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}}},
			Config:   []config.ConfigCopy{{Kind: "ConfigMap", Name: "flags", Copy: "flags-1"}, {Kind: "Secret", Name: "keys", Copy: secret}},
		}
	}
	changes, err := ChangesOf(&config.RolloutRun{Spec: config.RolloutRunSpec{Stable: version("shop:1", "keys-1"), Candidate: version("shop:2", "keys-2")}})
	changes.Lines = slices.DeleteFunc(changes.Lines, func(line DiffLine) bool { return line.Kind == "same" })
	if got, want := fmt.Sprint(changes), "{[{removed   - image: shop:1} {added   - image: shop:2}] [Secret keys]}"; err != nil || got != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}

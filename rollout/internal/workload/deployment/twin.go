package deployment

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// twin is the Deployment's version under another hash, for a rehearsal. It is nil if two versions must never run at once.
func (d *Driver) twin() *config.Revision {
	if d.recreates() {
		return nil
	}
	dep := d.dep.DeepCopy()
	metav1.SetMetaDataAnnotation(&dep.Spec.Template.ObjectMeta, keys.Rehearsal, "true")
	twin := NewRevision(dep)
	twin.Config = d.Policy.Status.Accepted.Config
	return &twin
}

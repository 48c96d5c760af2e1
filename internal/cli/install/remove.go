package install

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/internal/kube/keys"
)

const kept = "The CRDs, policies and history are kept."

// Removal says what to delete once Perch is stopped. CRDs implies Release.
type Removal struct{ Release, CRDs bool }

// Remove is Uninstall, followed by the deletions.
func (i *Installation) Remove(ctx context.Context, what Removal) error {
	if what == (Removal{}) {
		if err := i.Uninstall(ctx); err != nil {
			return err
		}
		i.say(kept)
		// Helm's hook may not read the release, and so says nothing.
		if r, err := i.findRelease(ctx); err == nil && r.exists() {
			i.say("The Helm release %s is kept too. perch install starts it again, and perch uninstall --delete-release deletes it.", r.name)
		}
		return nil
	}
	if what.CRDs && len(i.others()) > 0 {
		return errors.New("other shards use the CRDs: uninstall those first, or give only --delete-release")
	}
	r, err := i.findRelease(ctx)
	if err != nil {
		return err
	}
	if err := i.Uninstall(ctx); err != nil {
		return err
	}
	if r.last == nil {
		i.say("There is no Helm release %s in namespace %s.", r.name, r.namespace)
	} else if err := r.delete(); err != nil {
		return fmt.Errorf("deleting the Helm release %s: %w", r.name, err)
	} else {
		i.say("The Helm release %s is deleted. Its namespace %s stays.", r.name, r.namespace)
	}
	if !what.CRDs {
		i.say(kept)
		return nil
	}
	if err := i.deleteCRDs(ctx); err != nil {
		return err
	}
	i.say("The CRDs are deleted, and with them the policies and history.")
	// This key opened the logs of the runs.
	return client.IgnoreNotFound(i.client.Delete(ctx, &corev1.Secret{ObjectMeta: i.named(keys.Installation + "-logs")}))
}

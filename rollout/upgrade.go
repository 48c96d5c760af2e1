package rollout

import (
	"context"
	"fmt"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/perch-delivery/perch/deploy/crds"
	"github.com/perch-delivery/perch/internal/kube/podlogs"
	"github.com/perch-delivery/perch/internal/runtime/shard"
)

// checkCRDs stops a controller that is newer than the cluster's CRDs, which Helm does not upgrade. The API server would
// drop the new fields of each status silently. In a rolling upgrade, the old replicas go on working meanwhile.
func checkCRDs(ctx context.Context, live client.Reader) error {
	const fix = "run `perch install`, or `kubectl apply --server-side --force-conflicts -f deploy/chart/crds`"
	all, err := crds.All()
	if err != nil {
		return err
	}
	for _, want := range all {
		if want.Spec.Names.Kind == "Delivery" {
			continue // Only the delivery controller needs it.
		}
		var have apiextensionsv1.CustomResourceDefinition
		if err := live.Get(ctx, client.ObjectKey{Name: want.Name}, &have); apierrors.IsNotFound(err) {
			return fmt.Errorf("the cluster lacks Perch's CRD %s: %s", want.Name, fix)
		} else if err != nil {
			return fmt.Errorf("checking Perch's CRDs: %w", err)
		}
		if lacking := crds.Lacking(want, have); lacking != "" {
			return fmt.Errorf("the CRD %s is older than this program, and lacks %s: %s", want.Name, lacking, fix)
		}
	}
	return nil
}

// sealOldLogs has a new leader encrypt the logs that an earlier version kept as plain text.
func sealOldLogs(logs podlogs.Store, scope shard.Scope) manager.Runnable {
	return manager.RunnableFunc(func(ctx context.Context) error {
		// It fails only when the controller stops.
		_ = wait.PollUntilContextCancel(ctx, time.Minute, true, func(ctx context.Context) (bool, error) {
			err := logs.SealAll(ctx, scope.Has)
			if err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "some kept logs may still be plain text")
			}
			return err == nil, nil
		})
		return nil
	})
}

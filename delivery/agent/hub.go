package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/delivery/internal/assignment"
	"github.com/perch-delivery/perch/internal/kube/enrolment"
)

// hub is one connection to the hub.
type hub struct {
	*watched
	lease *coordinationv1.Lease
}

// dial follows some kinds in the namespace of the agent's lease, until ctx ends. It calls end if the hub cannot be watched.
func dial(ctx context.Context, credentials enrolment.Credentials, lease *coordinationv1.Lease, end context.CancelCauseFunc, kinds ...client.Object) (*hub, error) {
	limit := time.AfterFunc(3*requestTimeout, func() { end(errors.New("the hub did not answer in time")) })
	defer limit.Stop()
	w, err := watch(ctx, credentials.Config(), lease.Namespace, func(_ context.Context, _ *toolscache.Reflector, err error) { end(err) }, kinds...)
	return &hub{w, lease}, err
}

// side is a cluster's or a host's part in a connection.
type side struct {
	// exchange takes orders and writes answers. changed says that it has something new.
	exchange func() error
	changed  <-chan struct{}
	// check, if set, must pass before each heartbeat.
	check func() error
	// connected is called after the first heartbeat.
	connected func()
}

// keepInStep exchanges and renews the lease, until either fails or ctx ends.
func (h *hub) keepInStep(ctx context.Context, clock clock.Clock, own side) error {
	var due time.Time
	for {
		// The answers go before the heartbeat, since the hub trusts what it has from an agent that it hears.
		if err := own.exchange(); err != nil {
			return causeOr(ctx, err)
		}
		if now := clock.Now(); !now.Before(due) {
			if err := h.renew(ctx, own, now); err != nil {
				return causeOr(ctx, err)
			}
			if due.IsZero() {
				own.connected()
			}
			due = now.Add(enrolment.Heartbeat)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-h.changed:
		case <-own.changed:
		case <-clock.After(due.Sub(clock.Now())):
		}
	}
}

// causeOr prefers what ended the connection to the error of a request that it cut short.
func causeOr(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

func (h *hub) renew(ctx context.Context, own side, now time.Time) error {
	if own.check != nil {
		if err := own.check(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, now.UTC().Format(metav1.RFC3339Micro))
	return h.client.Patch(ctx, h.lease.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
}

// answer replaces the status whatever the spec has become, since a failure must reach the hub even so. The status says which spec it is about.
func (h *hub) answer(ctx context.Context, obj client.Object) error {
	return h.client.Status().Patch(ctx, obj, assignment.ReplaceStatus(obj.(*config.Assignment).Status))
}

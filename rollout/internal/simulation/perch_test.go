package simulation

import (
	"context"
	"errors"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/decide"
	"github.com/perch-delivery/perch/rollout/internal/loop"
	"github.com/perch-delivery/perch/rollout/internal/workload/deployment"
	"github.com/perch-delivery/perch/rollout/internal/workload/inplace"
)

// A history is the cluster, the analysis and the clock of the controller's own loop.

var (
	policyKey   = types.NamespacedName{Namespace: namespace, Name: name}
	errCrashed  = errors.New("the process has crashed")
	errServer   = errors.New("the API server had an error")
	errExists   = apierrors.NewAlreadyExists(schema.GroupResource{}, name)
	errNotFound = apierrors.NewNotFound(schema.GroupResource{}, name)
	errConflict = apierrors.NewConflict(schema.GroupResource{}, name, errors.New("it has changed"))
)

func (h *history) Now() time.Time                  { return h.now }
func (h *history) Since(t time.Time) time.Duration { return h.now.Sub(t) }

func (h *history) down() bool { return h.now.Before(h.downUntil) }

// runPerch is the work queue. It reconciles when something that Perch watches has changed, or when the loop asked to be called.
func (h *history) runPerch() {
	for range 4 {
		if h.down() || h.watched == h.seen && h.now.Before(h.wakeAt) {
			return
		}
		if h.loop == nil {
			h.loop = &loop.Loop{Cluster: h, Analysis: h, Clock: h}
		}
		h.seen, h.cacheBehind = h.watched, false
		after, err := h.loop.Reconcile(context.Background(), policyKey)
		switch {
		case err != nil || h.loop == nil:
			h.wakeAt = h.now
		case h.cacheBehind:
			h.wakeAt = h.now // The cache catches up later, and that wakes the loop.
			return
		case h.judging:
			h.wakeAt = h.now.Add(tick) // Each scrape wakes it.
		case after > 0:
			h.wakeAt = h.now.Add(after)
		default:
			h.wakeAt = h.now.Add(time.Hour)
		}
	}
}

// Watch is called with each snapshot that the loop has decided on.
func (h *history) Watch(s *decide.Snapshot) error {
	if h.decisions++; h.audited {
		h.audit(s)
	}
	return nil
}

func (h *history) Serves(context.Context, string) (bool, error) { return true, nil }
func (h *history) Emit(context.Context, []change.Event)         {}

func (h *history) WriteStatus(ctx context.Context, obj change.Object) (string, error) {
	err := h.Write(ctx, change.Write{Verb: change.UpdateStatus, Object: obj}, obj.GetResourceVersion())
	return h.lastWritten, err
}

// Write is the API server. Before each write the cluster may move on, and after it the controller may crash.
func (h *history) Write(_ context.Context, write change.Write, version string) error {
	switch {
	case h.loop == nil:
		return errCrashed
	case write.Verb == change.KeepLogs:
		return nil // It writes nothing that a decision reads.
	case h.oneIn(12):
		h.moveOn()
	}
	defer h.dies()
	stored := h.stored(write.Object)
	_, isPod := write.Object.(*corev1.Pod)
	_, isRevision := write.Object.(*appsv1.ControllerRevision)
	switch {
	case h.oneIn(25):
		return errServer
	case isPod:
		return h.writePod(write)
	case isRevision:
		return h.writeRevision(write)
	case write.Verb == change.Create && stored != nil:
		return errExists
	case write.Verb != change.Create && stored == nil:
		return errNotFound
	case stored != nil && stored.GetResourceVersion() != version:
		return errConflict
	}
	h.writes++
	if h.told {
		h.log("perch: %s %T %s %s", write.Verb, write.Object, write.Object.GetName(), write.Why)
	}
	if write.Verb == change.Delete {
		h.delete(stored)
	} else {
		h.store(write.Verb, write.Object, stored)
	}
	h.haveSecondThoughts()
	return nil
}

// moveOn lets someone else act in the middle of a reconcile.
func (h *history) moveOn() {
	[]func(*history){
		(*history).runDeployment, (*history).runPods, (*history).runDeployment, (*history).runPods, (*history).runUser,
	}[h.random.IntN(5)](h)
}

// dies decides whether the process crashes here, with all of its controllers and all that they remember.
func (h *history) dies() bool {
	if !h.faulty || h.random.Float64() >= h.crashRate {
		return false
	}
	h.crashes++
	h.downUntil, h.wakeAt, h.loop, h.alerter = h.now.Add(time.Duration(h.random.IntN(3))*tick), h.now, nil, alerter{}
	return true
}

// store keeps spec and status apart, as the API server does.
func (h *history) store(verb change.Verb, obj, stored client.Object) {
	switch o := obj.(type) {
	case *config.RolloutPolicy:
		if verb != change.UpdateStatus {
			o.Status = h.policy.Status
		}
	case *config.RolloutRun:
		switch was, _ := stored.(*config.RolloutRun); verb {
		case change.Create:
			h.tally.runs++
		case change.Update:
			o.Status = was.Status
		default:
			h.log("  %s %s: %s", o.Status.Phase, o.Status.Reason, o.Status.Message)
			h.checkRun(was, o)
		}
	case *appsv1.Deployment:
		if o.Spec.Paused != h.deployment.Spec.Paused || !maps.Equal(o.Spec.Template.Annotations, h.deployment.Spec.Template.Annotations) {
			o.Generation++
		}
	case *appsv1.StatefulSet, *appsv1.DaemonSet:
		if !change.Same(inplace.Of(o).Template, h.template()) {
			o.SetGeneration(o.GetGeneration() + 1)
		}
	case *appsv1.ReplicaSet:
		if was, _ := stored.(*appsv1.ReplicaSet); deployment.Size(was) != deployment.Size(o) {
			o.Generation++
		}
	}
	h.put(obj)
	h.lastWritten = obj.GetResourceVersion()
}

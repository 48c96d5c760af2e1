package placement

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/program"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

const defaultDrain = 10 * time.Second

// retireUnwanted takes each process that is not wanted one step further: out of its Services, drained, stopped, deleted.
func (d *decision) retireUnwanted() {
	d.Done = d.Program.DeletionTimestamp != nil
	for _, h := range d.hosts {
		for _, p := range h.processes {
			if d.Done = d.Done && p.Spec.Stop; p.wanted {
				d.Wanted = append(d.Wanted, types.NamespacedName{Namespace: p.Namespace, Name: p.Name})
			}
			d.Orders = append(d.Orders, d.next(p).Writes...)
		}
	}
}

func (d *decision) next(p *process) change.Set {
	switch {
	case p.Spec.Stop:
		return Forget(p.HostProcess)
	case p.wanted:
		return change.Edit(p.HostProcess, "it is wanted", func(o *config.HostProcess) { o.Spec.RetiredAt = nil })
	case p.Spec.RetiredAt == nil:
		return change.Edit(p.HostProcess, "it has left its Services", func(o *config.HostProcess) {
			o.Spec.RetiredAt = &metav1.MicroTime{Time: d.Now.Truncate(time.Microsecond)}
		})
	}
	// A process with no port has no requests. One that is not ready may have had them a moment ago.
	if state := p.Status.State; p.Spec.Port != 0 && state != "" && state != config.ProcessPreparing && state != config.ProcessBlocked {
		since := p.Spec.RetiredAt.Time
		if d.WatchesBack.After(since) {
			since = d.WatchesBack
		}
		if drained := since.Add(program.Or(d.Program.Spec.Drain, defaultDrain)); d.Now.Before(drained) {
			d.wakeAt(drained)
			return change.Set{}
		}
	}
	return change.Edit(p.HostProcess, "it has drained", func(o *config.HostProcess) { o.Spec.Stop = true })
}

// Forget deletes an order once its agent has stopped the process. Until then the order stays, for a host that is cut off to find.
func Forget(p *config.HostProcess) change.Set {
	if !p.Spec.Stop || p.Status.State != config.ProcessStopped {
		return change.Set{}
	}
	return change.Do(change.Delete, p, "its process has been stopped")
}

package onhosts

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/origin"
	"github.com/perch-delivery/perch/internal/kube/program"
	"github.com/perch-delivery/perch/rollout/internal/hosts/placement"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Observe implements machine.Workload.
func (d *Driver) Observe() machine.WorkloadFacts {
	f := machine.WorkloadFacts{
		Kind: d.Target().Kind, Leaving: d.Leaving(), IncomingStored: d.IncomingStored(), ProgressDeadline: program.ProgressDeadline(config.ProgramSpec{}),
	}
	if d.Run != nil {
		f.Name = d.Spec.Workload.Name
	}
	if d.program == nil {
		return f
	}
	f.Object, f.Name, f.Guarded, f.Images = d.program, d.program.Name, d.Guarded(), workload.Images(d.Target().Template)
	f.Paused, f.Accepted, f.Complete = d.Paused(), d.TemplateAccepted(), d.complete()
	f.Replicas, f.MaxSurge, f.ProgressDeadline = program.Replicas(d.status), 1, program.ProgressDeadline(d.program.Spec)
	if accepted := d.Policy.Status.Accepted; accepted != nil {
		f.Stable = d.instances(accepted.Hash)
	}
	if c := d.status.Candidate; c != nil {
		f.Leftover = d.instances(c.Hash)
	}
	if f.Paused {
		f.Origin = origin.In(d.program.Annotations, *d.Target().Template)
	}
	if d.Run != nil {
		d.observeRun(&f)
		return f
	}
	if rejected := d.Policy.Status.Rejected; rejected != nil {
		f.LikeRejected = d.likeness(&rejected.Revision)
	}
	if f.Paused {
		f.Wanted = d.revisionOf(d.template)
	}
	if !f.Guarded {
		f.Running = d.running()
	}
	return f
}

func (d *Driver) observeRun(f *machine.WorkloadFacts) {
	spec := &d.Run.Spec
	f.Candidate, f.Previous = d.instances(spec.Candidate.Hash), d.instances(spec.Stable.Hash)
	if c := d.status.Candidate; c != nil && c.Hosts > 0 && d.Run.Status.Verdict == nil {
		f.Candidate.Live = append(f.Candidate.Live, d.hostsKilledBy(c.Hash)...)
	}
	f.HandedOver, f.OthersActive = d.stableHash() == spec.Candidate.Hash, d.othersActive(spec.Candidate.Hash)
	f.LikeCandidate, f.LikePrevious = d.likeness(&spec.Candidate), d.likeness(&spec.Stable)
}

// hostsKilledBy describes a candidate as crashing if a host died with it, and then the host that took over did too. It would go on to all the others.
func (d *Driver) hostsKilledBy(hash string) []machine.Instance {
	lost := slices.DeleteFunc(slices.Clone(d.status.Instances), func(i config.ProgramInstance) bool { return i.Hash != hash || !i.Unreachable })
	for _, first := range lost {
		for _, next := range lost {
			if next.Host != first.Host && !next.CreatedAt.Before(&first.ChangedAt) {
				one := instance(program.ProcessName(d.program, next.Host, hash), next)
				one.CrashLoop = fmt.Sprintf("host %s stopped accepting connections while it ran there, and then so did host %s, which took over", first.Host, next.Host)
				one.CrashedAt = next.ChangedAt.Time
				return []machine.Instance{one}
			}
		}
	}
	return nil
}

func (d *Driver) likeness(version *config.Revision) machine.Likeness {
	return workload.Compare(version.Template, *d.Target().Template)
}

// othersActive reports whether another version may still get requests. No run waits for a host that is out of contact,
// except that after a blue/green switch its old process must leave the Services, which takes no answer from the host.
func (d *Driver) othersActive(hash string) bool {
	return slices.ContainsFunc(d.status.Instances, func(i config.ProgramInstance) bool {
		return i.Hash != hash && !i.Retiring && (!i.OutOfContact || d.Run != nil && d.Spec.BlueGreen != nil)
	})
}

// complete reports whether stable, and nothing else, serves on every host that is heard from.
func (d *Driver) complete() bool {
	connected, serving := int(d.status.Hosts)-len(d.status.OutOfContact), 0
	for _, i := range d.status.Instances {
		if i.Hash == d.stableHash() && i.Serving && !i.OutOfContact {
			serving++
		}
	}
	return connected > 0 && serving >= connected && !d.othersActive(d.stableHash())
}

// running is the one version that the Program has come to rest on, or nil. It need not be ready, since a broken service must be guarded too.
func (d *Driver) running() *config.Revision {
	switch stable := d.status.Stable; {
	case d.status.ObservedGeneration < d.program.Generation:
		return nil
	case stable == nil:
		return d.revisionOf(d.template) // Its manifest came with the label, so nothing has been started.
	case d.othersActive(stable.Hash):
		return nil
	default:
		return d.revisionOf(*stable)
	}
}

// instances describes one version's processes. One that cannot be reached on a host that is out of contact is not waited for.
func (d *Driver) instances(hash string) (v machine.Instances) {
	if c := d.status.Candidate; c != nil && c.Hash == hash {
		v.Exists, v.Wanted, v.ScaledFor = true, c.Hosts, c.Of
	} else if hash == d.stableHash() && hash != "" {
		v.Exists, v.Wanted, v.ScaledFor = true, program.Replicas(d.status), program.Replicas(d.status)
	}
	var delay string
	for _, i := range d.status.Instances {
		if i.Hash != hash {
			continue
		}
		name := program.ProcessName(d.program, i.Host, hash)
		if v.Restarts += i.Restarts; i.Retiring || i.OutOfContact && !i.Serving {
			v.Stopping = append(v.Stopping, name)
			continue
		}
		if v.Live = append(v.Live, instance(name, i)); !i.Serving {
			delay = cmp.Or(delay, placement.Describe(i))
		}
	}
	v.Available, v.WhyNotReady = v.Ready(), cmp.Or(v.Fault(), delay, d.whyMissing())
	return v
}

func (d *Driver) whyMissing() string {
	if n := len(d.status.OutOfContact); n > 0 {
		return fmt.Sprintf("%d of %d hosts are out of contact", n, d.status.Hosts)
	}
	return "processes are starting, or wait for an old one to stop and free its port"
}

func instance(name string, i config.ProgramInstance) machine.Instance {
	unready := !i.Serving && i.State != config.ProcessReady
	one := machine.Instance{
		Name: name, Created: i.CreatedAt.Time, ReadinessChanged: i.ChangedAt.Time, Ready: i.Serving, Failing: unready,
		Started: cmp.Or(i.CrashedAt, i.CreatedAt).Time, Restarts: i.Restarts, RestartedAt: i.CrashedAt.Time,
		HasRun: i.Restarts > 0 || !slices.Contains([]config.ProcessState{"", config.ProcessPreparing, config.ProcessBlocked}, i.State),
	}
	if unready && (i.State == config.ProcessBlocked || i.Restarts > 0) {
		one.Fault = placement.Describe(i)
	}
	if unready && i.Restarts >= placement.CrashLoopRestarts {
		one.CrashLoop, one.CrashedAt = fmt.Sprintf("%s, and has ended %d times", placement.Describe(i), i.Restarts), i.CrashedAt.Time
	}
	return one
}

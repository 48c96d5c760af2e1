// Package placement decides which version of a Program runs on which host, and which processes its Services lead to. It is pure.
//
// It does for a Program what Kubernetes' controllers do for a Deployment. The status says which versions are wanted: stable
// on every host, and a candidate on some. Without a policy, stable follows the template. A new process always starts
// beside the old one, on the other port. The old one leaves its Services once the new one is ready, and is stopped after its drain.
package placement

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/program"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

// MaxHosts keeps a Program's status, which lists two processes for each host, within what the API server stores.
const MaxHosts = 500

// Input is all that the decision depends on. Its objects may be shared with a cache, and are never changed.
type Input struct {
	Now     time.Time
	Program *config.Program
	// Hosts are all of them. Processes and Slices are the Program's, and Services those of its namespace.
	Hosts     []config.Host
	Processes []config.HostProcess
	Services  []corev1.Service
	Slices    []discoveryv1.EndpointSlice
	// Probes has what is known of the addresses that Plan.Probe named.
	Probes map[string]Probe
	// Unreadable says, by a version's hash, why its Secrets or ConfigMaps cannot be read.
	Unreadable map[string]string
	// WatchesBack is when the gateway will have recovered from the API server's last outage.
	WatchesBack time.Time
	// WriteError is why the last plan could not be carried out.
	WriteError string
}

// Plan is what to do next, in order. Each part is written only if the one before it was.
type Plan struct {
	Status config.ProgramStatus
	// Endpoints are written before Orders, since a process's drain begins when it has left its Services.
	Endpoints, Orders []change.Write
	// Wanted are the processes that stay.
	Wanted []types.NamespacedName
	// Done means that a Program which is being deleted has told all its processes to stop.
	Done bool
	// Probe lists the processes to keep connecting to, to tell a host that is down from one that is only cut off from the API server.
	Probe []Target
	// Recheck is how soon time alone changes the decision, or 0 for never.
	Recheck time.Duration
}

// host is one that is selected, or has a process of the Program.
type host struct {
	name, address string
	// open means that the Program's namespace may use it.
	open, selected, connected bool
	// processes are oldest first.
	processes []*process
}

// process is a HostProcess, and what is decided for it.
type process struct {
	*config.HostProcess
	host *host
	// able means that it could take requests. wanted means that it should stay.
	able, wanted bool
	// address is where it gets requests, or empty.
	address string
	probe   Probe
	// These are as in its instance.
	reached, unreachable bool
}

func (p *process) hash() string  { return p.Spec.Version.Hash }
func (p *process) serving() bool { return p.able && p.wanted }
func (p *process) retired() bool { return p.Spec.RetiredAt != nil || p.Spec.Stop }

// of returns the host's process of a version, or nil.
func (h *host) of(hash string) *process {
	if i := slices.IndexFunc(h.processes, func(p *process) bool { return p.hash() == hash }); i >= 0 {
		return h.processes[i]
	}
	return nil
}

func (h *host) runs(hash string) bool {
	p := h.of(hash)
	return p != nil && p.able
}

type decision struct {
	*Input
	Plan
	// hosts are in order of name. connected are those that are selected, heard from, and not unreachable.
	hosts, connected []*host
	// before has the instances of the stored status, by the name of their process.
	before map[string]config.ProgramInstance
	// selectorError is set if the selector is not valid. It then matches nothing.
	selectorError error
	// lastAnswer is when a process that could serve last accepted a connection.
	lastAnswer time.Time
}

// Decide returns what to do next for one Program.
func Decide(in *Input) Plan {
	d := &decision{Input: in, Plan: Plan{Status: in.Program.Status}, before: map[string]config.ProgramInstance{}}
	for _, instance := range in.Program.Status.Instances {
		d.before[program.ProcessName(in.Program, instance.Host, instance.Hash)] = instance
	}
	d.findHosts()
	d.findUnreachable()
	d.countHosts()
	d.findUnheard()
	if in.Program.DeletionTimestamp == nil {
		d.followTemplate()
		d.chooseProcesses()
		d.retireMoved()
	}
	d.writeEndpoints()
	d.retireUnwanted()
	d.report()
	return d.Plan
}

func (d *decision) wakeAt(at time.Time) {
	if left := at.Sub(d.Now); left > 0 && (d.Recheck == 0 || left < d.Recheck) {
		d.Recheck = left
	}
}

func (d *decision) findHosts() {
	selector, err := metav1.LabelSelectorAsSelector(&d.Program.Spec.HostSelector)
	if d.selectorError = err; err != nil {
		selector = labels.Nothing()
	}
	byName := d.hostsWithProcesses()
	for i := range d.Hosts {
		stored := &d.Hosts[i]
		h, contact := byName[stored.Name], stored.Status.Contact
		joined := h != nil || contact == config.ContactConnected || contact == config.ContactSilent
		open := stored.OpenTo(d.Program.Namespace)
		selected := open && joined && selector.Matches(labels.Set(stored.Labels))
		if h == nil && !selected {
			continue
		}
		h = cmp.Or(h, &host{name: stored.Name})
		h.address, h.open, h.selected, h.connected = stored.Spec.Address, open, selected, contact == config.ContactConnected && !stored.Spec.Revoked
		byName[h.name] = h
	}
	for _, h := range byName {
		d.hosts = append(d.hosts, h)
	}
	slices.SortFunc(d.hosts, func(a, b *host) int { return cmp.Compare(a.name, b.name) })
}

func (d *decision) hostsWithProcesses() map[string]*host {
	byName := map[string]*host{}
	for i := range d.Processes {
		stored := &d.Processes[i]
		// The labels by which it was listed could be put on a copy, in any namespace.
		name, ok := config.HostOf(stored.Namespace)
		if !ok || stored.Name != program.ProcessName(d.Program, name, stored.Spec.Version.Hash) {
			continue
		}
		h := cmp.Or(byName[name], &host{name: name})
		h.processes, byName[name] = append(h.processes, &process{HostProcess: stored, host: h}), h
		slices.SortFunc(h.processes, func(a, b *process) int {
			return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
		})
	}
	return byName
}

func (d *decision) countHosts() {
	d.Status.Hosts, d.Status.OutOfContact = 0, nil
	for _, h := range d.hosts {
		if !h.selected {
			continue
		}
		if d.Status.Hosts++; h.connected {
			d.connected = append(d.connected, h)
		} else {
			d.Status.OutOfContact = append(d.Status.OutOfContact, h.name)
		}
	}
}

// followTemplate makes the template stable, unless a policy decides that.
func (d *decision) followTemplate() {
	status, template := &d.Status, program.Version(d.Program)
	if status.Held != nil && status.Held.Hash != template.Hash {
		status.Held = nil
	}
	if status.Stable == nil {
		status.Stable = d.runningVersion()
	}
	if d.policy() != "" {
		return
	}
	status.Candidate = nil
	if status.Held == nil || status.Stable == nil {
		if status.Stable == nil || status.Stable.Hash != template.Hash {
			status.Exclusive = false
		}
		status.Stable = &template
	}
}

func (d *decision) policy() string { return d.Program.Labels[keys.Policy] }

// runningVersion is the one that most hosts have, or nil. It stands in for a status that was lost, as in a backup.
func (d *decision) runningVersion() (most *config.ProgramVersion) {
	count := map[string]int{}
	for _, h := range d.hosts {
		for _, p := range h.processes {
			if p.retired() {
				continue
			}
			if count[p.hash()]++; most == nil || count[p.hash()] > count[most.Hash] {
				most = &p.Spec.Version
			}
		}
	}
	return most
}

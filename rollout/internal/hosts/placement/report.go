package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/condition"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/program"
	"github.com/perch-delivery/perch/internal/text/plain"
)

const (
	maxMessage = 400
	// rereadEvery is how often a missing Secret or ConfigMap is looked for. They are not watched.
	rereadEvery = 5 * time.Second
	// CrashLoopRestarts leaves room for a program that fails once or twice while something that it needs starts.
	CrashLoopRestarts = 3
	// shortLife tells a crash loop from the restarts that add up over months.
	shortLife = 2 * time.Minute
	// blockedFor gives the agent several tries, and a Secret time to arrive.
	blockedFor = time.Minute
)

// state is which of a Program's conditions is true, and why.
type state struct{ condition, reason, message string }

func stalled(reason, format string, args ...any) *state {
	return &state{config.ConditionStalled, reason, fmt.Sprintf(format, args...)}
}

func waiting(reason, format string, args ...any) *state {
	return &state{config.ConditionReconciling, reason, fmt.Sprintf(format, args...)}
}

func (d *decision) report() {
	status := &d.Status
	status.ObservedGeneration, status.Instances, status.Serving = d.Program.Generation, nil, 0
	for _, h := range d.hosts {
		for _, p := range h.processes {
			instance := d.instanceOf(p)
			if status.Instances = append(status.Instances, instance); p.endpoint() != "" && (!p.Spec.Stop || p.unreachable) {
				d.Probe = append(d.Probe, Target{p.endpoint(), instance})
			}
		}
		if slices.ContainsFunc(h.processes, (*process).serving) {
			status.Serving++
		}
	}
	now := d.state()
	if d.WriteError != "" {
		now = stalled("WriteRefused", "%s", d.WriteError)
	}
	status.Conditions = slices.Clone(status.Conditions)
	condition.Set(&status.Conditions, d.Program.Generation, now.condition, now.reason, now.message, d.Now)
}

func (d *decision) instanceOf(p *process) config.ProgramInstance {
	now, was := metav1.NewTime(d.Now.Truncate(time.Second)), d.before[p.Name]
	i := config.ProgramInstance{
		Host: p.host.name, Hash: p.hash(), Port: p.Spec.Port, State: p.Status.State, Message: p.Status.Message, Restarts: p.Status.Restarts,
		Serving: p.serving(), Retiring: !p.wanted && p.retired(), OutOfContact: !p.host.connected, Reached: p.reached, Unreachable: p.unreachable,
		CreatedAt: cmp.Or(p.CreationTimestamp, now), ChangedAt: was.ChangedAt, CrashedAt: was.CrashedAt,
	}
	if why := d.Unreadable[p.hash()]; why != "" && p.Spec.SecretName == "" && p.wanted {
		i.State, i.Message = config.ProcessBlocked, why
		d.wakeAt(d.Now.Add(rereadEvery))
	}
	if p.unreachable {
		i.Message = p.endpoint() + " has stopped accepting connections"
	} else if p.moved() && p.serving() {
		i.Message = "it has the host's earlier address until another process can take its requests, as after a restart or a release"
	}
	i.Message = plain.Excerpt(i.Message, maxMessage)
	if i.Serving != was.Serving {
		i.ChangedAt = now
	}
	if i.Restarts > was.Restarts {
		i.CrashedAt = now
	}
	return i
}

// Describe says why an instance does not serve.
func Describe(i config.ProgramInstance) string {
	if i.State == "" {
		return "host " + i.Host + " has not answered yet"
	}
	return fmt.Sprintf("on host %s, %s", i.Host, cmp.Or(i.Message, "it is "+string(i.State)))
}

func (d *decision) state() *state {
	status, name := &d.Status, d.Program.Name
	switch {
	case d.Program.DeletionTimestamp != nil:
		return waiting("Stopping", "draining its processes")
	case d.selectorError != nil:
		return stalled("NoHosts", "spec.hostSelector: %v", d.selectorError)
	case status.Hosts == 0:
		return stalled("NoHosts", "spec.hostSelector matches no host that has joined and allows namespace %s: correct it, or run `perch host enrol NAME --allow %[1]s`. What runs is not stopped", d.Program.Namespace)
	case status.Hosts > MaxHosts:
		return stalled("TooManyHosts", "spec.hostSelector matches %d hosts, and the limit is %d: split the program in several", status.Hosts, MaxHosts)
	case status.Held != nil:
		return stalled("Held", "%s", status.Held.Message)
	case status.Stable == nil || status.Stable.Hash != program.Version(d.Program).Hash || status.Candidate != nil:
		return waiting("Releasing", "policy %s decides on the template: see `perch status %[1]s -n %s`", d.policy(), d.Program.Namespace)
	}
	if s := cmp.Or(d.progress(), d.contact(), d.unusedService(name)); s != nil {
		return s
	}
	message := fmt.Sprintf("%s runs on %d of %d hosts", program.Image(status.Stable.Template.Artifact), len(d.connected), status.Hosts)
	if len(status.OutOfContact) > 0 {
		message += ". Out of contact: " + few(status.OutOfContact)
	}
	return &state{config.ConditionReady, "Running", message}
}

func few(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// progress is nil once stable, and nothing else, runs on every host that is heard from.
func (d *decision) progress() *state {
	stable := d.Status.Stable
	ready, why, others := 0, "", false
	for _, i := range d.Status.Instances {
		switch {
		case i.OutOfContact:
		case i.Hash != stable.Hash || i.Retiring || !slices.ContainsFunc(d.connected, func(h *host) bool { return h.name == i.Host }):
			others = true
		case i.Serving:
			ready++
		default:
			if s := d.stuck(i); s != nil {
				return s
			}
			if why == "" || Faulty(i.State, i.Restarts) {
				why = Describe(i)
			}
		}
	}
	switch {
	case ready < len(d.connected):
		return waiting("Starting", "%s is ready on %d of %d hosts: %s", program.Image(stable.Template.Artifact), ready, len(d.connected), cmp.Or(why, "the others wait for an old process to stop"))
	case others:
		return waiting("Draining", "letting the last requests of other processes finish")
	}
	return nil
}

// stuck is nil while a process of stable that does not serve is worth waiting for.
func (d *decision) stuck(i config.ProgramInstance) *state {
	image, limit := program.Image(d.Status.Stable.Template.Artifact), program.ProgressDeadline(d.Program.Spec)
	since := slices.MaxFunc([]time.Time{i.CreatedAt.Time, i.ChangedAt.Time}, time.Time.Compare)
	lasted := func(length time.Duration) bool {
		d.wakeAt(since.Add(length))
		return d.Now.Sub(since) >= length
	}
	switch {
	case lasted(limit):
		return stalled("ProgressDeadlineExceeded", "%s was not ready within %s: %s", image, limit, Describe(i))
	case d.policy() != "": // Its run has the verdict.
	case i.Restarts >= CrashLoopRestarts && d.Now.Sub(i.CreatedAt.Time)/time.Duration(i.Restarts) < shortLife:
		return stalled("CrashLoop", "%s has ended %d times: %s", image, i.Restarts, Describe(i))
	case i.State == config.ProcessBlocked && lasted(blockedFor):
		return stalled("Blocked", "%s cannot be started: %s", image, Describe(i))
	}
	return nil
}

// contact is nil unless most hosts are out of contact. What they run is then too much to leave unknown.
func (d *decision) contact() *state {
	if !program.MostlySilent(&d.Status) {
		return nil
	}
	return waiting("OutOfContact", "%d of %d hosts are out of contact, and keep what they have: %s", len(d.Status.OutOfContact), d.Status.Hosts, few(d.Status.OutOfContact))
}

// unusedService finds a Service that selects the Program, and yet can reach none of its processes.
func (d *decision) unusedService(name string) *state {
	template := d.Status.Stable.Template
	for i := range d.Services {
		s := &d.Services[i]
		if s.Spec.Selector[keys.Program] == name && len(s.Spec.Ports) > 0 && !slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return LeadsTo(p, template) }) {
			return stalled("PortMismatch", "no port of Service %s leads to the program: set its targetPort to spec.template.port", s.Name)
		}
	}
	return nil
}

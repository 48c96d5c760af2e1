package placement

import (
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/program"
)

// Target is a process whose port the controller keeps connecting to.
type Target struct {
	Address string
	config.ProgramInstance
}

// Probe is what those connections have shown. It is zero until one has been accepted, or several have failed.
type Probe struct {
	// AnsweredAt is when the last one began that was accepted.
	AnsweredAt time.Time
	// DownSince is when the first had failed, of several that have since.
	DownSince time.Time
}

// Down reports whether connections keep failing.
func (p Probe) Down() bool { return !p.DownSince.IsZero() }

func (p Probe) answers() bool { return !p.AnsweredAt.IsZero() && !p.Down() }

const (
	// reconsiderEvery is how often the probes are looked at while a failure has no verdict.
	reconsiderEvery = time.Second
	// stillHeardAfter is longer than a dead host takes to turn Silent.
	stillHeardAfter = time.Minute
)

// endpoint is the address and port to probe, or empty.
func (p *process) endpoint() string {
	if p.Spec.Port == 0 || p.address == "" || !p.host.open || p.Status.State != config.ProcessReady {
		return ""
	}
	return net.JoinHostPort(p.address, strconv.Itoa(int(p.Spec.Port)))
}

// findUnreachable takes a host for dead once a process there, which its agent calls ready, has stopped accepting connections
// while another still does. So nothing changes where the controller never reached a process, or reaches none any more.
func (d *decision) findUnreachable() {
	all := d.processes()
	for _, p := range all {
		p.address = d.addressOf(p)
		p.able = p.host.open && !p.Spec.Stop && p.Status.State == config.ProcessReady && (p.Spec.Port == 0 || p.address != "")
		p.probe = d.Probes[p.endpoint()]
		p.reached = d.before[p.Name].Reached || p.probe.answers()
		if p.able && !p.retired() && p.probe.AnsweredAt.After(d.lastAnswer) {
			d.lastAnswer = p.probe.AnsweredAt
		}
	}
	d.doubtProbes()
	for _, p := range all {
		switch {
		case !p.reached || p.endpoint() == "" || p.probe.answers():
		case d.before[p.Name].Unreachable, p.able && d.downAlone(p):
			p.unreachable, p.able, p.host.connected = true, false, false
		case p.probe.Down():
			d.wakeAt(d.Now.Add(reconsiderEvery))
		}
	}
}

// downAlone reports whether another process has accepted a connection since this one's began to fail.
func (d *decision) downAlone(p *process) bool {
	return p.probe.Down() && d.lastAnswer.After(p.probe.DownSince)
}

// doubtProbes stops trusting connections that fail to most hosts, whose agents go on calling. The fault is then likely in the controller's own path.
func (d *decision) doubtProbes() {
	isDown := func(p *process) bool { return p.probe.Down() }
	alive := slices.DeleteFunc(slices.Clone(d.hosts), func(h *host) bool { return !h.connected || !slices.ContainsFunc(h.processes, isDown) })
	if 2*len(alive) <= len(d.hosts) {
		return
	}
	for _, h := range alive {
		for _, p := range h.processes {
			if p.reached && isDown(p) {
				at := slices.MaxFunc([]time.Time{p.probe.DownSince, d.WatchesBack}, time.Time.Compare).Add(stillHeardAfter)
				p.reached = d.Now.Before(at)
				d.wakeAt(at)
			}
		}
	}
}

// findUnheard decides on the processes of a host that is out of contact. It may only be cut off from the API server,
// so they stay in service for as long as their ports accept connections.
func (d *decision) findUnheard() {
	all := slices.DeleteFunc(d.processes(), func(p *process) bool { return !p.able })
	untried := func(p *process) bool { return p.endpoint() != "" && !p.probe.answers() && !p.probe.Down() }
	complete := !slices.ContainsFunc(all, untried)
	for _, p := range all {
		switch {
		case p.host.connected || p.probe.answers():
		case d.downAlone(p):
			p.able = false
		case !complete:
			p.able = d.before[p.Name].Serving
		default:
			// With no way to tell, a few hosts can be spared. If most are silent, the fault is more likely the link's.
			p.able = program.MostlySilent(&d.Status)
		}
	}
}

func (d *decision) processes() (all []*process) {
	for _, h := range d.hosts {
		all = append(all, h.processes...)
	}
	return all
}

package hosts

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"

	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/hosts/placement"
)

const (
	// probeEvery holds for up to probesAtOnce processes of a Program. More are tried less often, and each has less of the traffic.
	probeEvery, probesAtOnce = time.Second, 100
	// dialTimeout allows for one lost packet.
	dialTimeout = 1500 * time.Millisecond
	// downAfter gives an agent the time to report a crash, which is no fault of the host.
	downAfter = 2 * time.Second
	// Requests go on failing after a process has left its Services: until the gateway knows, or until those that got no answer time out.
	afterRefusal, afterSilence = 10 * time.Second, 65 * time.Second
	// keepOutages is longer than any outage of the metrics whose scrapes are still read.
	keepOutages = time.Hour
	// confirmWithin is longer than it takes to find a process down.
	confirmWithin = 15 * time.Second
)

// Prober keeps connecting to the Programs' processes, in the background. It sends nothing.
type Prober struct {
	ctx   context.Context
	clock clock.Clock
	dial  func(ctx context.Context, address string) error

	mu       sync.Mutex
	programs map[types.NamespacedName]*probed
	// changed is called when a Program's process begins to answer, or is found down.
	changed func(types.NamespacedName)
}

// probed is one Program.
type probed struct {
	targets map[string]*target
	outages []*evidence.HostOutage
}

type target struct {
	placement.Target
	placement.Probe
	stop context.CancelFunc
	// again has it tried at once.
	again chan struct{}
	// The first attempt that has failed since the last answer began at failingFrom, and ended at failedAt.
	failingFrom, failedAt time.Time
	outage                *evidence.HostOutage
}

// NewProber returns a prober that works until ctx ends.
func NewProber(ctx context.Context, clock clock.Clock) *Prober {
	return &Prober{ctx: ctx, clock: clock, dial: dial, programs: map[types.NamespacedName]*probed{}, changed: func(types.NamespacedName) {}}
}

func dial(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	return err
}

func (p *Prober) onChange(changed func(types.NamespacedName)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changed = changed
}

func (p *Prober) results(program types.NamespacedName) map[string]placement.Probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	results := map[string]placement.Probe{}
	if one := p.programs[program]; one != nil {
		for address, t := range one.targets {
			results[address] = t.Probe
		}
	}
	return results
}

// follow makes these a Program's only targets.
func (p *Prober) follow(program types.NamespacedName, targets []placement.Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	one := p.programs[program]
	if one == nil {
		one = &probed{}
		p.programs[program] = one
	}
	old := one.targets
	one.targets = map[string]*target{}
	for _, want := range targets {
		if one.targets[want.Address] != nil {
			continue // Two hosts have one address.
		}
		t := old[want.Address]
		if delete(old, want.Address); t == nil {
			ctx, stop := context.WithCancel(p.ctx)
			t = &target{stop: stop, again: make(chan struct{}, 1)}
			go p.probe(ctx, program, want.Address, t)
		}
		t.Target, one.targets[want.Address] = want, t
	}
	for _, t := range old {
		t.stop()
	}
	one.outages = slices.DeleteFunc(one.outages, func(o *evidence.HostOutage) bool { return p.clock.Since(o.To) > keepOutages })
}

func (p *Prober) forget(program types.NamespacedName) {
	p.follow(program, nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.programs, program)
}

func (p *Prober) probe(ctx context.Context, program types.NamespacedName, address string, t *target) {
	for ctx.Err() == nil {
		began := p.clock.Now()
		err := p.dial(ctx, address)
		timer := p.clock.NewTimer(p.record(program, t, began, err) - p.clock.Since(began))
		select {
		case <-ctx.Done():
		case <-t.again:
		case <-timer.C():
		}
		timer.Stop()
	}
}

// record notes an attempt, and returns the time between two.
func (p *Prober) record(program types.NamespacedName, t *target, began time.Time, err error) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	one, was, now := p.programs[program], t.Probe, p.clock.Now()
	if one == nil || one.targets[t.Address] != t {
		return probeEvery
	}
	switch {
	case err == nil:
		t.Probe, t.failingFrom, t.outage = placement.Probe{AnsweredAt: began}, time.Time{}, nil
	case t.failingFrom.IsZero():
		t.failingFrom, t.failedAt = began, now
	case now.Sub(t.failingFrom) >= downAfter:
		if t.DownSince = t.failedAt; t.Reached {
			one.extendOutage(t, now, err)
		}
	}
	if t.Down() != was.Down() || t.AnsweredAt.IsZero() != was.AnsweredAt.IsZero() {
		p.changed(program)
	}
	if err != nil && !t.Down() {
		return probeEvery
	}
	return probeEvery * time.Duration(1+(len(one.targets)-1)/probesAtOnce)
}

func (p *probed) extendOutage(t *target, now time.Time, err error) {
	if t.outage == nil {
		t.outage = &evidence.HostOutage{Host: t.Host, Span: evidence.Span{From: t.AnsweredAt}}
		p.outages = append(p.outages, t.outage)
	}
	lastRequest, lasting := now, afterSilence
	if !t.Serving {
		lastRequest = t.ChangedAt.Time
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		lasting = afterRefusal
	}
	if end := lastRequest.Add(lasting); end.After(t.outage.To) {
		t.outage.To = end
	}
}

// Outages implements judge.Hosts. It first tries each process that has traffic, and waits until that answers, is found down, or is
// reported by its agent. So it takes a moment while all are well.
func (p *Prober) Outages(ctx context.Context, program types.NamespacedName) (outages []evidence.HostOutage) {
	asked := p.clock.Now()
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, confirmWithin, true, func(context.Context) (bool, error) { // With no answer, what is known must do.
		p.mu.Lock()
		defer p.mu.Unlock()
		one := p.programs[program]
		if one == nil {
			return false, nil // The controller has just started.
		}
		outages = outages[:0]
		for _, outage := range one.outages {
			outages = append(outages, *outage)
		}
		unconfirmed := slices.DeleteFunc(slices.Collect(maps.Values(one.targets)), func(t *target) bool {
			return !t.Reached || !t.Serving || t.Down() || !t.AnsweredAt.Before(asked)
		})
		for _, t := range unconfirmed {
			if t.failingFrom.IsZero() {
				select {
				case t.again <- struct{}{}:
				default:
				}
			}
		}
		return len(unconfirmed) == 0, nil
	})
	return outages
}

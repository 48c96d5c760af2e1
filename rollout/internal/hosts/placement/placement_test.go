package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/program"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

// world is a store, and agents that answer at once unless they are away. A version whose name starts with bad never becomes ready.
type world struct {
	*testing.T
	Input
	// away are the hosts that are cut off, and down those whose ports do not answer either. barred means that no probe gets through.
	away, down map[string]bool
	barred     bool
	// walled are the hosts that only the controller cannot reach.
	walled map[string]bool
	// listed is when each process was last among the Service's endpoints.
	listed map[string]time.Time
	// started has each start, as HOST:VERSION.
	started []string
}

func newWorld(t *testing.T, hosts int) *world {
	w := &world{T: t, away: map[string]bool{}, down: map[string]bool{}, listed: map[string]time.Time{}}
	w.Now = time.Unix(1e9, 0)
	w.Program = &config.Program{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	w.Services = []corev1.Service{{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}, Spec: corev1.ServiceSpec{
		Selector: map[string]string{keys.Program: "web"}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}, {Name: "ssh", Port: 22}},
	}}}
	for i := range hosts {
		w.Hosts = append(w.Hosts, config.Host{
			ObjectMeta: metav1.ObjectMeta{Name: string(rune('a' + i)), Labels: map[string]string{"role": "web"}},
			Spec:       config.HostSpec{Address: fmt.Sprint("192.0.2.", i+1), Namespaces: []string{"shop"}}, Status: config.HostStatus{Contact: config.ContactConnected},
		})
	}
	w.Program.Spec.HostSelector.MatchLabels = map[string]string{"role": "web"}
	w.release("v1")
	w.run(5)
	return w
}

func (w *world) release(version string) config.ProgramVersion {
	w.Program.Spec.Template = config.ProgramTemplate{Command: []string{version}, Port: 8080}
	return program.Version(w.Program)
}

func (w *world) cut(hosts string, away bool) {
	for _, name := range strings.Split(hosts, "") {
		w.away[name], w.Hosts[name[0]-'a'].Status.Contact = away, map[bool]config.Contact{true: config.ContactSilent, false: config.ContactConnected}[away]
	}
}

func store[T any, P interface {
	*T
	change.Object
}](all []T, writes []change.Write, now time.Time) []T {
	for _, write := range writes {
		obj := write.Object.DeepCopyObject().(P)
		all = slices.DeleteFunc(slices.Clone(all), func(o T) bool { return P(&o).GetName() == obj.GetName() })
		if write.Verb == change.Create {
			obj.SetCreationTimestamp(metav1.NewTime(now))
		}
		if write.Verb != change.Delete {
			all = append(all, *obj)
		}
	}
	return all
}

// run lets some seconds pass.
func (w *world) run(seconds int) {
	w.Helper()
	for range seconds {
		w.Now = w.Now.Add(time.Second)
		plan := Decide(&w.Input)
		w.Program.Status, w.Slices, w.Processes = plan.Status, store(w.Slices, plan.Endpoints, w.Now), store(w.Processes, plan.Orders, w.Now)
		w.probe(plan.Probe)
		for _, slice := range w.Slices {
			for _, e := range slice.Endpoints {
				w.listed[e.TargetRef.Name] = w.Now
			}
		}
		w.answer()
	}
}

func (w *world) probe(targets []Target) {
	was := w.Probes
	w.Probes = map[string]Probe{}
	for _, t := range targets {
		probe := was[t.Address]
		if !w.barred && !w.down[t.Host] && !w.walled[t.Host] {
			probe = Probe{AnsweredAt: w.Now}
		} else if !probe.Down() {
			probe.DownSince = w.Now
		}
		w.Probes[t.Address] = probe
	}
}

// kill lets hosts die, which are not Silent yet.
func (w *world) kill(hosts string) {
	for _, name := range strings.Split(hosts, "") {
		w.away[name], w.down[name] = true, true
	}
}

func (w *world) answer() {
	w.Helper()
	ports := map[string]bool{}
	for i := range w.Processes {
		p := &w.Processes[i]
		host, _ := config.HostOf(p.Namespace)
		version, port := p.Spec.Version.Template.Command[0], fmt.Sprint(host, p.Spec.Port)
		if ports[port] || p.Spec.Stop && w.Now.Sub(w.listed[p.Name]) < defaultDrain {
			w.Fatalf("%s on %s shares its port, or is stopped with no drain", version, host)
		}
		switch ports[port] = true; {
		case w.away[host]:
		case p.Spec.Stop:
			p.Status.State = config.ProcessStopped
		case p.Status.State == "":
			p.Status.State, w.started = config.ProcessStarting, append(w.started, host+":"+version)
		case p.Status.State == config.ProcessStarting && !strings.HasPrefix(version, "bad"):
			p.Status.State = config.ProcessReady
		}
	}
}

func (w *world) process(name string) *config.HostProcess {
	return &w.Processes[slices.IndexFunc(w.Processes, func(p config.HostProcess) bool { return p.Name == name })]
}

// endpoints lists the Service's as HOST:VERSION.
func (w *world) endpoints() string {
	var all []string
	for _, slice := range w.Slices {
		for _, e := range slice.Endpoints {
			p := w.process(e.TargetRef.Name)
			if len(slice.Ports) != 1 || *slice.Ports[0].Port != p.Spec.Port || slice.AddressType != discoveryv1.AddressTypeIPv4 {
				w.Fatalf("%s is in the slice %+v", p.Name, slice)
			}
			host, _ := config.HostOf(p.Namespace)
			all = append(all, host+":"+p.Spec.Version.Template.Command[0])
		}
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func (w *world) reason() string {
	return meta.FindStatusCondition(w.Program.Status.Conditions, config.ConditionReady).Reason
}

func (w *world) fail(host string, version config.ProgramVersion) {
	w.process(program.ProcessName(w.Program, host, version.Hash)).Status.State = config.ProcessNotReady
}

func (w *world) try(version string, hosts int32) config.ProgramVersion {
	w.Program.Labels = map[string]string{keys.Policy: "web"}
	w.Program.Status.Candidate = &config.ProgramCandidate{ProgramVersion: w.release(version), Hosts: hosts}
	w.run(5)
	return w.Program.Status.Candidate.ProgramVersion
}

func TestWhatTheServiceLeadsTo(t *testing.T) {
	const all = "a:v1 b:v1 c:v1 d:v1"
	for name, c := range map[string]struct {
		history           func(*world)
		endpoints, reason string
	}{
		"a good version":     {func(w *world) { w.release("v2") }, "a:v2 b:v2 c:v2 d:v2", "Running"},
		"one never ready":    {func(w *world) { w.release("bad"); w.run(600) }, all, "ProgressDeadlineExceeded"},
		"one that soon dies": {func(w *world) { v := w.release("v2"); w.run(6); w.fail("a", v) }, all, "Starting"},
		"a guarded template": {func(w *world) { w.Program.Labels = map[string]string{keys.Policy: "web"}; w.release("v2") }, all, "Releasing"},
		"a held one, with no policy": {func(w *world) {
			w.Program.Status.Held = &config.ProgramHold{Hash: w.release("v2").Hash}
		}, all, "Held"},
		"a lost status": {func(w *world) {
			w.try("v2", 1)
			w.Program.Status = config.ProgramStatus{}
		}, all, "Releasing"},
		"a withdrawn candidate does not stand in for stable": {func(w *world) {
			w.try("v2", 1)
			w.Program.Status.Candidate.Hosts = 0
			w.run(1)
			w.Program.Status.Candidate = nil
			w.fail("a", *w.Program.Status.Stable)
		}, "b:v1 c:v1 d:v1", "Releasing"},
		"a candidate that is cut off":    {func(w *world) { w.try("v2", 1); w.cut("a", true) }, "a:v1 a:v2 b:v1 c:v1 d:v1", "Releasing"},
		"a candidate whose host is down": {func(w *world) { w.try("v2", 1); w.cut("a", true); w.down["a"] = true }, "b:v1 b:v2 c:v1 d:v1", "Releasing"},
		"a release past a silent host":   {func(w *world) { w.cut("b", true); w.release("v2") }, "a:v2 c:v2 d:v2", "Running"},
		"a release past most hosts":      {func(w *world) { w.cut("bcd", true); w.release("v2") }, "a:v2 b:v1 c:v1 d:v1", "OutOfContact"},
		"most hosts down":                {func(w *world) { w.cut("bcd", true); w.down = w.away }, "a:v1", "OutOfContact"},
		"all silent, and no probe":       {func(w *world) { w.cut("abcd", true); w.barred = true }, all, "OutOfContact"},
		"one silent, and no probe":       {func(w *world) { w.cut("a", true); w.barred = true }, "b:v1 c:v1 d:v1", "Running"},
		"a misspelt selector":            {func(w *world) { w.Program.Spec.HostSelector.MatchLabels["role"] = "wbe" }, all, "NoHosts"},
		"a host loses its label":         {func(w *world) { w.Hosts[0].Labels = nil }, "b:v1 c:v1 d:v1", "Running"},
		"a host shuts the namespace out": {func(w *world) { w.Hosts[0].Spec.Namespaces = nil }, "b:v1 c:v1 d:v1", "Running"},
		"a deletion":                     {func(w *world) { w.Program.DeletionTimestamp = &metav1.Time{Time: w.Now} }, "", "Stopping"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 4)
			c.history(w)
			if w.run(80); w.endpoints() != c.endpoints || w.reason() != c.reason {
				t.Errorf("got %q, %s; want %q, %s; started: %v", w.endpoints(), w.reason(), c.endpoints, c.reason, w.started)
			}
		})
	}
}

func TestADeadHostLeavesAtOnceAndNoOtherDoes(t *testing.T) {
	const all = "a:v1 b:v1 c:v1 d:v1"
	wall := func(w *world, hosts ...string) {
		w.walled = map[string]bool{}
		for _, host := range hosts {
			w.walled[host] = true
		}
	}
	for name, c := range map[string]struct {
		history   func(*world)
		endpoints string
	}{
		"one dies":                        {func(w *world) { w.kill("b") }, "a:v1 c:v1 d:v1"},
		"most die":                        {func(w *world) { w.kill("abc") }, "d:v1"},
		"all die":                         {func(w *world) { w.kill("abcd") }, all},
		"the last one stays":              {func(w *world) { w.kill("abc"); w.run(3); w.kill("d") }, "d:v1"},
		"one returns":                     {func(w *world) { w.kill("b"); w.run(3); w.away, w.down = nil, nil }, all},
		"the controller restarts":         {func(w *world) { w.kill("b"); w.run(3); w.Probes, w.barred = nil, true }, "a:v1 c:v1 d:v1"},
		"it dies during that restart":     {func(w *world) { w.Probes = nil; w.kill("b") }, "a:v1 c:v1 d:v1"},
		"only the agents are away":        {func(w *world) { w.cut("abcd", true) }, all},
		"the controller loses its path":   {func(w *world) { w.barred = true }, all},
		"it loses its path to most":       {func(w *world) { wall(w, "a", "b", "c"); w.run(60) }, all},
		"it never had a path to one":      {func(w *world) { wall(w, "a"); w.Probes, w.Program.Status.Instances = nil, nil }, all},
		"the candidate goes to another":   {func(w *world) { w.try("v2", 1); w.kill("a"); w.run(3) }, "b:v1 b:v2 c:v1 d:v1"},
		"a release does not wait for one": {func(w *world) { w.kill("a"); w.release("v2"); w.run(45) }, "b:v2 c:v2 d:v2"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 4)
			c.history(w)
			if w.run(3); w.endpoints() != c.endpoints {
				t.Errorf("got %q, want %q", w.endpoints(), c.endpoints)
			}
		})
	}
}

func TestAPromotedCandidateKeepsItsShareInTheService(t *testing.T) {
	w := newWorld(t, 4)
	version := w.try("v2", 2)
	w.Program.Status.Candidate.Promoted = true
	if w.run(1); w.endpoints() != "a:v2 b:v2 c:v1 d:v1" {
		t.Errorf("got %q", w.endpoints())
	}
	w.fail("a", version)
	if w.run(1); w.endpoints() != "a:v1 b:v2 c:v1 d:v1" {
		t.Errorf("with a process that fails, got %q", w.endpoints())
	}
	w.Services[0].Spec.Selector[program.HashLabel] = w.Program.Status.Stable.Hash
	if w.run(1); w.endpoints() != "a:v1 b:v1 c:v1 d:v1" {
		t.Errorf("pinned to stable, got %q", w.endpoints())
	}
}

func (w *world) addresses() (all []string) {
	for _, slice := range w.Slices {
		for _, e := range slice.Endpoints {
			if p := w.process(e.TargetRef.Name); p.Spec.Address != e.Addresses[0] {
				w.Fatalf("%s was started for %s, and gets requests at %s", p.Name, p.Spec.Address, e.Addresses[0])
			}
			all = append(all, e.Addresses[0])
		}
	}
	slices.Sort(all)
	return all
}

// The world fails a stop with no drain.
func TestHostsThatMoveAreDrainedOneAtATime(t *testing.T) {
	w := newWorld(t, 3)
	want := []string{"198.51.100.1", "198.51.100.2", "198.51.100.3"}
	for i := range w.Hosts {
		w.Hosts[i].Spec.Address = want[i]
	}
	for range 60 {
		if w.run(1); len(w.addresses()) < 2 {
			t.Fatalf("only %v serve", w.addresses())
		}
	}
	if !slices.Equal(w.addresses(), want) || len(w.started) != 6 {
		t.Errorf("got %v, after the starts %v", w.addresses(), w.started)
	}
}

func TestTheOnlyHostKeepsItsOldAddressWhileThatAnswers(t *testing.T) {
	w := newWorld(t, 1)
	w.Hosts[0].Spec.Address = "198.51.100.1"
	if w.run(30); !slices.Equal(w.addresses(), []string{"192.0.2.1"}) {
		t.Fatalf("got %v", w.addresses())
	}
	w.barred = true
	if w.run(30); !slices.Equal(w.addresses(), []string{"198.51.100.1"}) {
		t.Errorf("once the old address has gone, got %v", w.addresses())
	}
}

func TestWhenAVersionThatDoesNotServeIsStalled(t *testing.T) {
	blocked := config.HostProcessStatus{State: config.ProcessBlocked}
	ended := func(times int32) config.HostProcessStatus {
		return config.HostProcessStatus{State: config.ProcessExited, Restarts: times}
	}
	for name, c := range map[string]struct {
		version string
		// The process gets its status at this age, and keeps it for that long. Both are seconds.
		age, lasts int
		status     config.HostProcessStatus
		reason     string
	}{
		"a slow start":                 {"bad", 3, 500, config.HostProcessStatus{State: config.ProcessStarting}, "Starting"},
		"two crashes":                  {"bad", 3, 90, ended(2), "Starting"},
		"three crashes":                {"bad", 3, 1, ended(3), "CrashLoop"},
		"ready between its crashes":    {"v2", 900, 1, ended(20), "CrashLoop"},
		"a few crashes in a long life": {"v2", 900, 1, ended(3), "Starting"},
		"blocked for a moment":         {"bad", 3, 30, blocked, "Starting"},
		"blocked for a minute":         {"bad", 3, 60, blocked, "Blocked"},
		"blocked past the deadline":    {"bad", 3, 600, blocked, "ProgressDeadlineExceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			version := w.release(c.version)
			w.run(c.age)
			w.process(program.ProcessName(w.Program, "a", version.Hash)).Status = c.status
			w.run(c.lasts)
			if stalled := meta.IsStatusConditionTrue(w.Program.Status.Conditions, config.ConditionStalled); w.reason() != c.reason || stalled != (c.reason != "Starting") {
				t.Errorf("got %s, stalled %t; want %s", w.reason(), stalled, c.reason)
			}
		})
	}
}

func TestAnyHistoryKeepsServingAndEndsOnTheTemplate(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t, 1+random.IntN(5))
		for range 20 {
			switch host := random.IntN(len(w.Hosts)); random.IntN(4) {
			case 0, 1:
				w.release([]string{"v1", "v2", "v3", "bad1", "bad2"}[random.IntN(5)])
			case 2:
				w.cut(w.Hosts[host].Name, random.IntN(2) == 0)
			case 3:
				w.Hosts[host].Labels["role"] = []string{"web", "web", "other"}[random.IntN(3)]
			}
			for range 1 + random.IntN(15) {
				if w.run(1); w.endpoints() == "" {
					t.Fatalf("seed %d: nothing serves, after the starts %v", seed, w.started)
				}
			}
		}
		var want []string
		for _, h := range w.Hosts {
			h.Labels["role"], want = "web", append(want, h.Name+":v4")
			w.cut(h.Name, false)
		}
		w.release("v4")
		if w.run(100); w.endpoints() != strings.Join(want, " ") || len(w.Processes) != len(want) || w.reason() != "Running" {
			t.Fatalf("seed %d: it ends as %s with %s, and %d processes", seed, w.reason(), w.endpoints(), len(w.Processes))
		}
	}
}

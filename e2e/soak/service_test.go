//go:build soak

package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

const (
	// endless is the namespace of a run that is judged throughout, so that a new leader always has something to judge.
	endless = "endless"
	rate    = 20
)

// flaws are the knobs of the bad releases.
var flaws = []string{"errors50", "errors30", "unavailable40", "slow300ms", "crash"}

// A service is one namespace's app, under load, with the releases that it gets in turn.
type service struct {
	*soak
	app      *lab.App
	policy   *config.RolloutPolicy
	load     *lab.Traffic
	releases []*release
	// These are as the API server stored them before there was a policy.
	writtenService corev1.Service
	writtenRoute   gatewayv1.HTTPRoute
}

type release struct {
	version string
	// flaw is empty for a good release.
	flaw string
	// run is nil until it has ended.
	run *config.RolloutRun
}

func (r *release) image() string {
	if r.flaw == "" {
		return "demo:" + r.version
	}
	return "demo:" + r.version + "-" + r.flaw
}

func (r *release) ended(outcome config.Phase) bool {
	return r.run != nil && r.run.Status.Phase == outcome
}

// openServices makes a third of the services blue/green, and two releases in five bad.
func (s *soak) openServices(random *rand.Rand) {
	for i := range *atOnce {
		service := s.newService(fmt.Sprintf("shop%02d", i))
		if i%3 == 2 {
			service.policy.Spec.Canary = nil
			service.policy.Spec.BlueGreen = &config.BlueGreen{Preview: seconds(2), KeepPrevious: seconds(10)}
		}
		s.services = append(s.services, service)
	}
	for i := range *releases {
		service := s.services[i%len(s.services)]
		r := &release{version: fmt.Sprint("v", len(service.releases)+2)}
		if random.IntN(5) < 2 {
			r.flaw = flaws[random.IntN(len(flaws))]
		}
		service.releases = append(service.releases, r)
	}
	witness := s.newService(endless)
	witness.policy.Spec.Canary.Steps = []config.Step{{Weight: new(50.0), For: seconds(24 * 3600)}}
	witness.policy.Spec.Analysis.Compare.Disabled = true

	all := append([]*service{witness}, s.services...)
	for _, service := range all {
		service.attach()
	}
	for _, service := range all {
		s.eventually(service.policy.Namespace+" to be guarded", service.guarded)
	}
	witness.deploy("demo:v2")
	s.eventually("the endless run to be judged", func() error { return unless(s.prometheus.asked.Load() != nil, "no query has come") })
	if s.Failed() {
		s.FailNow()
	}
}

func seconds(n time.Duration) *config.Duration { return config.NewDuration(n * time.Second) }

// newService has a policy that is quicker than the default, and judges as the default does: by comparison alone.
func (s *soak) newService(namespace string) *service {
	app := lab.NewApp(namespace, "demo:v1")
	app.Deployment.Spec.Replicas = new(int32(2))
	s.create(append([]client.Object{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}}, app.Objects()...)...)
	policy := &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "checkout"}, Spec: config.RolloutPolicySpec{
		Service:  "checkout",
		Canary:   &config.Canary{Steps: []config.Step{{Weight: new(30.0), For: seconds(4)}, {Weight: new(50.0), For: seconds(6)}}},
		Analysis: config.Analysis{MinRequests: new(int32(30))},
		Timing:   config.Timing{Settle: seconds(2), Drain: seconds(1)},
	}}
	policy.Spec.Analysis.Compare.Latency.Warmup = &metav1.Duration{Duration: time.Second}
	return &service{soak: s, app: app, policy: policy}
}

func (s *service) attach() {
	load := lab.Load{Host: s.app.Host, Rate: rate, MaxDuration: 24 * time.Hour}
	s.eventually(s.app.Host+" to answer", func() error {
		r := s.Send(s.Context(), load)
		return unless(!r.Failed(), "%v", r)
	})
	s.load = s.StartLoad(s.Context(), load)
	s.must(errors.Join(s.get("checkout", &s.writtenService), s.get("checkout", &s.writtenRoute)))
	s.create(s.policy)
}

func (s *service) get(name string, into client.Object) error {
	return s.Client.Get(s.Context(), client.ObjectKey{Namespace: s.policy.Namespace, Name: name}, into)
}

func (s *service) guarded() error {
	var policy config.RolloutPolicy
	err := s.get("checkout", &policy)
	return errors.Join(err, unless(meta.IsStatusConditionTrue(policy.Status.Conditions, config.ConditionReady), "%v", policy.Status.Conditions))
}

// deploy tries again, as a pipeline would, while the API server or the webhook is down.
func (s *service) deploy(image string) bool {
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": %q}]`, image)
	return s.eventually(s.policy.Namespace+" to take "+image, func() error {
		return s.Client.Patch(s.Context(), s.app.Deployment.DeepCopy(), client.RawPatch(types.JSONPatchType, patch))
	})
}

func (s *service) releaseAll() {
	for i, r := range s.releases {
		what := s.policy.Namespace + " " + r.image()
		if !s.deploy(r.image()) || !s.eventually("a verdict on "+what, func() error {
			run := &config.RolloutRun{}
			if err := s.get(fmt.Sprint("checkout-", i+1), run); err != nil || !run.Status.Phase.Ended() {
				return errors.Join(err, fmt.Errorf("it is %s: %s", run.Status.Phase, run.Status.Message))
			}
			r.run = run
			return nil
		}) {
			return
		}
		s.note("%s: %s", what, r.run.Status.Message)
		switch {
		case r.run.Spec.Candidate.Images[0] != r.image() || r.ended(config.PhaseSuperseded):
			s.Errorf("%s: its run was %s, for %v", what, r.run.Status.Phase, r.run.Spec.Candidate.Images)
		case r.flaw != "" && r.ended(config.PhasePromoted):
			s.Errorf("%s: a bad release was promoted", what)
			return // It would be the measure of the releases after it.
		}
	}
}

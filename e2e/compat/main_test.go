//go:build soak

package compat

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

const policy = `apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata: {name: checkout}
spec:
  service: checkout
  canary: {steps: [{weight: 50, for: 6s}]}
  analysis:
    minRequests: 50
    compare: {latency: {warmup: 1s}}
  timing: {settle: 1s, drain: 1s}
`

// stage is a lab with no controller yet, and today's perch.
type stage struct {
	*testing.T
	rig.Stage
}

func newStage(t *testing.T) *stage {
	s, options := &stage{T: t}, lab.Options{Audit: true}
	if dir := os.Getenv("PERCH_LAB_LOGS"); dir != "" {
		options.LogDir = filepath.Join(dir, t.Name())
	}
	var err error
	s.Binary, err = rig.Build(t.Context(), t.TempDir())
	s.must(err)
	s.Cluster, err = lab.Start(t.Context(), options)
	s.must(err)
	t.Cleanup(s.Cluster.Stop)
	return s
}

func (s *stage) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stage) kubectl(stdin string, args ...string) string {
	s.Helper()
	out, err := s.Kubectl(s.Context(), stdin, args...)
	s.must(err)
	return out
}

// guard has demo:v1 serving in a namespace, under load and under the policy.
func (s *stage) guard(namespace string) {
	s.Helper()
	_, err := s.Serve(s.Context(), namespace, 50, 10*time.Minute)
	s.must(err)
	s.must(s.Attach(s.Context(), namespace, policy))
}

func (s *stage) release(namespace, image string, number int, want config.Phase) *config.RolloutRun {
	s.Helper()
	run, err := s.Release(s.Context(), namespace, image, number)
	s.must(err)
	s.Log(run.Status.Message)
	if run.Status.Phase != want {
		s.Fatalf("%s was %s", image, run.Status.Phase)
	}
	return run
}

//go:build soak

package compat

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/diff"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/internal/promtest"
)

var from = flag.String("from", "ac2b4bc", "the commit to upgrade from")

const channel = `apiVersion: v1
kind: Secret
metadata: {name: on-call}
stringData: {url: %q, key: 0123456789abcdef0123456789abcdef}
---
apiVersion: perch.delivery/v1alpha1
kind: AlertChannel
metadata: {name: on-call}
spec:
  webhook: {urlFrom: {name: on-call, key: url}, signingKeyFrom: {name: on-call, key: key}}
`

func TestAnUpgradeWhileIdleChangesNothing(t *testing.T) {
	earlier := buildEarlier(t)
	s := newStage(t)
	var alerts atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { alerts.Add(1) }))
	defer receiver.Close()

	s.kubectl("", "delete", "-f", filepath.Join(rig.Chart(), "crds"))
	s.applyCRDs(earlier)
	old, err := rig.Start(t.Context(), s.Cluster, filepath.Join(earlier, "perch"))
	s.must(err)
	s.guard("promoted")
	s.guard("held")
	s.kubectl(fmt.Sprintf(channel, receiver.URL), "-n", "held", "apply", "-f", "-")
	s.release("promoted", "demo:v2", 1, config.PhasePromoted)
	s.release("held", "demo:v2-errors50", 1, config.PhaseRolledBack)
	s.kubectl("", "-n", "held", "wait", "alertchannel/on-call", "--for=jsonpath={.status.lastDelivery}")
	promtest.Eventually(t, "the channel to settle", func() bool {
		return s.kubectl("", "-n", "held", "get", "alertchannel/on-call", "-o", "jsonpath={.status.seen}") == ""
	})
	s.kubectl("", "wait", "metricsource/default", "--for=jsonpath={.status.conditions[0].reason}=SeriesFound")
	old.Stop()
	before, sent, upgraded := s.stored(), alerts.Load(), time.Now()

	s.applyCRDs(rig.Root())
	current, err := rig.Start(t.Context(), s.Cluster, s.Binary)
	s.must(err)
	// By the end of a release elsewhere, the new controller has long been through all that it found.
	s.guard("new")
	s.release("new", "demo:v2", 1, config.PhasePromoted)

	if after := s.stored(); after != before {
		t.Errorf("objects changed:\n%s", diff.Diff(strings.Split(before, "\n"), strings.Split(after, "\n")))
	}
	writes, err := s.Writes(t.Context(), current.Kubeconfig, upgraded)
	s.must(err)
	for _, w := range writes {
		registration := strings.HasPrefix(w.Object.Resource, "validating") || strings.HasPrefix(w.Object.Resource, "mutating")
		if w.Object.Namespace != "new" && w.Object.Resource != "leases" && !registration {
			t.Errorf("a write: %s", w)
		}
	}
	if len(writes) == 0 || sent == 0 || alerts.Load() != sent {
		t.Errorf("%d writes were seen; %d alerts came before the upgrade, and %d in all", len(writes), sent, alerts.Load())
	}
	s.decodesWhole("rolloutpolicies", &config.RolloutPolicyList{})
	s.decodesWhole("rolloutruns", &config.RolloutRunList{})
	s.decodesWhole("alertchannels", &config.AlertChannelList{})
	s.decodesWhole("metricsources", &config.MetricSourceList{})

	s.release("held", "demo:v3-errors50", 2, config.PhaseRolledBack)
	promtest.Eventually(t, "the old channel to carry a new alert", func() bool { return alerts.Load() > sent })
}

// buildEarlier returns a directory with the earlier source tree and its program. Today's modules let it share the build cache.
func buildEarlier(t *testing.T) string {
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-ec",
		`git archive -o "$1/source.tar" "$0"; tar -xf "$1/source.tar" -C "$1"; cp go.mod go.sum "$1"; go -C "$1" build -o perch ./cmd/perch`, *from, dir)
	build.Dir = rig.Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s, which needs the repository's history: %v\n%s", *from, err, out)
	}
	return dir
}

func (s *stage) applyCRDs(tree string) {
	s.Helper()
	crds := filepath.Join(tree, "deploy", "chart", "crds")
	s.kubectl("", "apply", "--server-side", "--force-conflicts", "-f", crds)
	s.kubectl("", "wait", "--for=condition=Established", "-f", crds)
}

// stored has the resourceVersions too, so it differs after any write.
func (s *stage) stored() (text string) {
	for _, namespace := range []string{"promoted", "held"} {
		text += s.kubectl("", "-n", namespace, "get", "-o", "yaml", "rolloutpolicies,rolloutruns,alertchannels,metricsources,deployments,services,httproutes")
	}
	return text
}

// decodesWhole fails if today's types lack a field that is stored.
func (s *stage) decodesWhole(resource string, list client.ObjectList) {
	s.Helper()
	s.must(yaml.UnmarshalStrict([]byte(s.kubectl("", "get", resource, "-A", "-o", "yaml")), list))
}

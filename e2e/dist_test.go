package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/internal/cli/install"
)

var releaseFlags = flag.Bool("release", false, "build with the flags of a release, which share no build cache with other tests")

// This tests the program as users get it: from `make dist`, or built from a clone. Neither may need the source tree.
func TestDistribution(t *testing.T) {
	slow(t)
	s := &scenario{T: t, ctx: t.Context()}
	dist, clone, built := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "perch")
	args := []string{"-C", rig.Root(), "dist", "DIST=" + dist}
	if !*releaseFlags {
		args = append(args, "DIST_BUILD=go build")
	}
	s.execute("make", args...)
	s.execute("git", "clone", "--quiet", "file://"+rig.Root(), clone)
	s.execute("go", "-C", clone, "build", "-ldflags=-s -w", "-o", built, "./cmd/perch")
	s.must(os.RemoveAll(clone))
	t.Chdir(t.TempDir())
	programs := filepath.Join(dist, "linux-"+runtime.GOARCH)
	s.checkImage(programs)

	t.Run("clone", func(t *testing.T) { firstTenMinutes(t, built) })
	t.Run("dist", func(t *testing.T) {
		s := firstTenMinutes(t, filepath.Join(programs, "perch"))
		t.Setenv("PATH", programs+string(os.PathListSeparator)+os.Getenv("PATH"))
		for command, want := range map[string]string{
			"perch history checkout -n shop -o yaml": "phase: RolledBack",
			"perch status --help":                    "kubectl perch status [NAME",
			"__complete perch hist":                  "history",
			"__complete perch status -n shop che":    "checkout",
		} {
			s.clusterKubectl("", strings.Fields(command)...).exits(0, want)
		}
	})
	t.Run("chart", func(t *testing.T) {
		charts, err := filepath.Glob(filepath.Join(dist, "perch-*.tgz"))
		if len(charts) != 1 {
			t.Fatalf("make dist wrote the charts %v: %v", charts, err)
		}
		s := newNewcomer(t, install.DefaultNamespace)
		startKubelet(s.scenario)
		s.helmWith(helm3, "lint", charts[0], "--set", "image.repository=perch").exits(0)
		s.helm("install", "perch", charts[0], "--create-namespace", "--wait", "--timeout=1m", "--set", "image.repository=perch,image.tag="+unpullable,
			"--set", "metricSource.preset=traefik,metricSource.address="+s.cluster.PrometheusURL).exits(0)
		s.perch("doctor").exits(0)
		s.perch("install").exits(0, "revision 2", "Perch is ready")
		s.helm("uninstall", "perch", "--timeout=1m").exits(0)
	})
}

// firstTenMinutes uses one program as both the command line and what the chart's pods run. It is told nothing but the image.
func firstTenMinutes(t *testing.T, binary string) newcomer {
	s := newNewcomer(t, install.DefaultNamespace)
	s.cluster.Binary = binary
	s.addGatewayPod()
	// Only its answers tell the right Prometheus from the one that scrapes nothing.
	s.addPrometheus("a-team", s.emptyPrometheus())
	startKubelet(s.scenario, s.addPrometheus("monitoring", s.cluster.PrometheusURL))
	s.awaitSeries()

	s.perch("install", labImage).exits(0, "Found the gateway Traefik", "a-team.svc:19091, with no series", "Preset: traefik",
		"Address: http://stack-prometheus.monitoring.svc:19091", "Prometheus has series", "perch rehearse SERVICE")
	s.helm("list").exits(0, "perch", "deployed")
	if rehearsal := s.shop.invoke("rehearse", "checkout", "--limit=30s"); rehearsal.code != 0 {
		t.Errorf("the suggested rehearsal failed: %s", rehearsal.text)
	}
	s.rollBack("v2")
	return s
}

func (s *scenario) checkImage(dist string) {
	archive, err := os.Open(filepath.Join(dist, "perch-image.tar"))
	s.must(err)
	defer archive.Close()
	files := s.untar(archive)
	var manifest []struct {
		Config string
		Layers []string
	}
	s.must(json.Unmarshal(files["manifest.json"], &manifest))
	var image struct {
		Architecture string
		Config       struct {
			User       string
			Entrypoint []string
		}
	}
	s.must(json.Unmarshal(files[manifest[0].Config], &image))
	if image.Architecture != runtime.GOARCH || image.Config.User != "65532:65532" || len(manifest[0].Layers) != 1 {
		s.Fatalf("%+v with layers %v", image, manifest[0].Layers)
	}
	layer, err := gzip.NewReader(bytes.NewReader(files[manifest[0].Layers[0]]))
	s.must(err)
	entrypoint := s.untar(layer)[strings.TrimPrefix(image.Config.Entrypoint[0], "/")]
	binary, err := os.ReadFile(filepath.Join(dist, "perch"))
	s.must(err)
	if !bytes.Equal(entrypoint, binary) {
		s.Error("the image's entry point is not the binary")
	}
	program, err := elf.NewFile(bytes.NewReader(binary))
	s.must(err)
	if *releaseFlags && slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		s.Error("the binary needs a C library, which the image lacks")
	}
}

func (s *scenario) untar(from io.Reader) map[string][]byte {
	files, archive := map[string][]byte{}, tar.NewReader(from)
	for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
		s.must(err)
		files[header.Name], err = io.ReadAll(archive)
		s.must(err)
	}
	return files
}

// Package programs installs the lab's pinned programs into a cache, most of them from conda-forge.
package programs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// An environment is a set of conda-forge packages that are installed together.
type environment struct {
	name string
	pins []string
}

type program struct {
	environment
	binary string
}

var cluster = environment{"cluster", []string{
	"etcd=3.4.16",
	"kubernetes-client=1.34.3",
	"kubernetes-helm=4.2.0",
	"kubernetes-server=1.34.3",
	"prometheus=2.34.0",
	"traefik=3.7.1",
}}

var openSSH = environment{"openssh", []string{"openssh=10.5p1"}}

// The providers are in the folder plugins, beside bin.
var openTofu = environment{"opentofu", []string{"opentofu=1.11.5", "terraform-provider-local=2.9.0", "terraform-provider-random=3.9.0"}}

var catalogue = map[string]program{
	"etcd":                    {cluster, "etcd"},
	"helm":                    {cluster, "helm"},
	"kube-apiserver":          {cluster, "kube-apiserver"},
	"kube-controller-manager": {cluster, "kube-controller-manager"},
	"kubectl":                 {cluster, "kubectl"},
	"prometheus":              {cluster, "prometheus"},
	"traefik":                 {cluster, "traefik"},
	"helm3":                   {environment{"helm3", []string{"kubernetes-helm=3.15.1"}}, "helm"},
	"sops":                    {environment{"sops", []string{"go-sops=3.13.1"}}, "sops"},
	"gpg":                     {environment{"gpg", []string{"gnupg=2.5.18"}}, "gpg"},
	"vault":                   {environment{"vault", []string{"vault=2.0.1"}}, "vault"},
	"sshd":                    {openSSH, "sshd"},
	"ssh-keygen":              {openSSH, "ssh-keygen"},
	"cosign":                  {environment{"cosign", []string{"cosign=3.0.4"}}, "cosign"},
	"tofu":                    {openTofu, "tofu"},
	"golangci-lint":           {environment{"lint", []string{"golangci-lint=2.12.2"}}, "golangci-lint"},
}

// others each come in a way of their own.
var others = map[string]func(ctx context.Context, cache string) (string, error){
	"traefik38":        buildTraefik38,
	"victoria-metrics": unpackVictoriaMetrics,
}

var errNoInstaller = errors.New("the lab gets its programs from conda-forge: install micromamba, mamba or conda and put it on PATH")

// Path returns the absolute path of the named program, and installs it first if the cache lacks it.
func Path(ctx context.Context, name string) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache directory for the lab: set PERCH_LAB_CACHE: %w", err)
	}
	if t, ok := tools[name]; ok {
		return t.build(ctx, cache, name)
	}
	if get, ok := others[name]; ok {
		return get(ctx, cache)
	}
	p, ok := catalogue[name]
	if !ok {
		names := slices.Concat(slices.Collect(maps.Keys(catalogue)), slices.Collect(maps.Keys(tools)), slices.Collect(maps.Keys(others)))
		slices.Sort(names)
		return "", fmt.Errorf("the lab has no program %q: choose one of %s", name, strings.Join(names, ", "))
	}
	if name == "prometheus" {
		if three, err := Prometheus3(); err != nil {
			return "", err
		} else if three {
			return prometheus3.build(ctx, cache, name)
		}
	}
	if version := os.Getenv("PERCH_LAB_KUBERNETES"); version != "" && strings.HasPrefix(name, "kube-") {
		p.environment = environment{"kubernetes", []string{"kubernetes-server=" + version}}
	}
	prefix := filepath.Join(cache, p.key())
	if err := p.ensure(ctx, prefix); err != nil {
		return "", err
	}
	return filepath.Join(prefix, "bin", p.binary), nil
}

func cacheDir() (string, error) {
	if dir := os.Getenv("PERCH_LAB_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "perch", "lab"), err
}

// key changes with the pins, so that a new pin never reuses an old install.
func (e environment) key() string {
	sum := sha256.Sum256(fmt.Append(nil, runtime.GOOS, runtime.GOARCH, e.pins))
	return fmt.Sprintf("%s-%x", e.name, sum[:6])
}

// ensure installs in place, because conda writes the prefix into the files. A marker, written last, tells a whole
// install from an interrupted one.
func (e environment) ensure(ctx context.Context, prefix string) error {
	marker := filepath.Join(prefix, ".complete")
	if exists(marker) {
		return nil
	}
	installer, err := findInstaller()
	if err != nil {
		return err
	}
	locked, err := lock(ctx, filepath.Join(filepath.Dir(prefix), "install.lock"))
	if err != nil {
		return fmt.Errorf("lock the lab's cache: %w", err)
	}
	defer locked.Close()
	if exists(marker) {
		return nil
	}
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}

	fmt.Fprintf(os.Stderr, "Installing %s from conda-forge into %s\n", strings.Join(e.pins, " "), prefix)
	args := append([]string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}, e.pins...)
	cmd := exec.CommandContext(ctx, installer, args...)
	cmd.ExtraFiles = []*os.File{locked} // An installer that outlives us keeps the lock.
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s could not install %s: %w\n%s", filepath.Base(installer), strings.Join(e.pins, " "), err, out)
	}
	return os.WriteFile(marker, nil, 0o644)
}

func findInstaller() (string, error) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errNoInstaller
}

// lock takes an exclusive lock that lasts until the file is closed.
func lock(ctx context.Context, path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return f, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || ctx.Err() != nil {
			f.Close()
			return nil, errors.Join(ctx.Err(), err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

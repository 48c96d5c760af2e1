package programs

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	traefik38    = "v3.8.3"
	traefik38Sum = "h1:pniCRkpOF99TA1fg6ulLGe/pMC7qdl0Zj0vnaycDQyk="
	traefik38Go  = "GOTOOLCHAIN=go1.27.3"
)

const idleProvider = `package %[1]s

import (
	"github.com/traefik/traefik/v3/pkg/config/dynamic"
	"github.com/traefik/traefik/v3/pkg/safe"
)

const ProviderName = %[1]q

type Provider struct{}

func (*Provider) Init() error                                     { return nil }
func (*Provider) Provide(chan<- dynamic.Message, *safe.Pool) error { return nil }
`

const noDNS = `package dns

import (
	"errors"

	"github.com/go-acme/lego/v5/challenge"
)

func NewDNSChallengeProviderByName(string) (challenge.Provider, error) { return nil, errors.ErrUnsupported }
`

// traefikStandIns replace whole folders of Traefik's source. ECS, Knative and ACME's DNS providers are most of the
// build, and the lab uses none of them. ext is a module of two empty types, which Traefik's own module leaves out.
var traefikStandIns = map[string]map[string]string{
	"pkg/provider/ecs":                {"ecs.go": fmt.Sprintf(idleProvider, "ecs")},
	"pkg/provider/kubernetes/knative": {"knative.go": fmt.Sprintf(idleProvider, "knative")},
	"pkg/provider/acme/dns":           {"dns.go": noDNS},
	"pkg/config/dynamic/ext": {
		"go.mod": "module github.com/traefik/traefik/dynamic/ext\n",
		"ext.go": "package ext\n\ntype HTTP struct{}\n\ntype Router struct{}\n",
	},
}

// buildTraefik38 builds a copy of Traefik's module, since one with replace directives cannot be a tool of another.
func buildTraefik38(ctx context.Context, cache string) (string, error) {
	dir := filepath.Join(cache, "traefik-"+traefik38)
	return once(ctx, filepath.Join(dir, "traefik"), func(output string) error {
		env, source := []string{traefik38Go}, filepath.Join(dir, "source")
		answer, err := run(ctx, dir, env, "go", "mod", "download", "-json", "github.com/traefik/traefik/v3@"+traefik38)
		if err != nil {
			return err
		}
		var module struct{ Dir, Sum string }
		if err := json.Unmarshal([]byte(answer), &module); err != nil || module.Sum != traefik38Sum {
			return fmt.Errorf("want a module with the checksum %s, and got %s", traefik38Sum, answer)
		}
		if err := os.RemoveAll(source); err != nil {
			return err
		}
		defer os.RemoveAll(source)
		if err := os.CopyFS(source, os.DirFS(module.Dir)); err != nil {
			return err
		}
		if err := trimTraefik(source); err != nil {
			return err
		}
		_, err = run(ctx, source, env, "go", "build", "-ldflags=-s -w", "-o", output, "./cmd/traefik")
		return err
	})
}

func trimTraefik(source string) error {
	for folder, files := range traefikStandIns {
		folder = filepath.Join(source, folder)
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
		if err := os.Mkdir(folder, 0o755); err != nil {
			return err
		}
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644); err != nil {
				return err
			}
		}
	}
	acme := filepath.Join(source, "pkg/provider/acme/provider.go")
	text, err := os.ReadFile(acme)
	if err != nil {
		return err
	}
	edited := strings.Replace(string(text), `"github.com/go-acme/lego/v5/providers/dns"`, `"github.com/traefik/traefik/v3/pkg/provider/acme/dns"`, 1)
	return os.WriteFile(acme, []byte(edited), 0o644)
}

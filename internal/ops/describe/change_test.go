package describe

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/origin"
	"github.com/perch-delivery/perch/internal/kube/program"
)

// withSidecar is a version whose first container is not the app, after an edit.
func withSidecar(hash string, edit func(*config.Revision)) config.Revision {
	r := config.Revision{Hash: hash, Config: []config.ConfigCopy{{Kind: "ConfigMap", Name: "flags", Copy: "flags-1"}}}
	r.Template.Spec = corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: "migrate", Image: "migrate:1"}},
		Containers: []corev1.Container{
			{Name: "proxy", Image: "proxy:1"},
			{Name: "app", Image: "r.example/shop:v1", Env: []corev1.EnvVar{{Name: "MODE", Value: "slow"}, {Name: "ZONE", Value: "eu"}}},
		},
	}
	edit(&r)
	r.Images = imagesOf(r.Template.Spec.Containers)
	return r
}

func TestAChangeNamesWhatDiffers(t *testing.T) {
	type version = config.Revision
	app := func(r *version) *corev1.Container { return &r.Template.Spec.Containers[1] }
	for want, edit := range map[string]func(*version){
		"shop:v1 → shop:v2":                         func(r *version) { app(r).Image = "r.example/shop:v2" },
		"proxy:1 → proxy:2":                         func(r *version) { r.Template.Spec.Containers[0].Image = "proxy:2" },
		"proxy:1,shop:v1 → proxy:2,shop:v2":         func(r *version) { r.Template.Spec.Containers[0].Image, app(r).Image = "proxy:2", "shop:v2" },
		"migrate:1 → migrate:2":                     func(r *version) { r.Template.Spec.InitContainers[0].Image = "migrate:2" },
		"r.example/shop:v1 → other.example/shop:v1": func(r *version) { app(r).Image = "other.example/shop:v1" },
		"proxy:1,shop:v1 → shop:v1":                 func(r *version) { r.Template.Spec.Containers = r.Template.Spec.Containers[1:] },

		"shop:v1, template a → b (env MODE)":               func(r *version) { app(r).Env[0].Value = "swordfish" },
		"shop:v1, template a → b (env MODE, ZONE)":         func(r *version) { app(r).Env = nil },
		"shop:v1, template a → b (env)":                    func(r *version) { app(r).Env[0], app(r).Env[1] = app(r).Env[1], app(r).Env[0] },
		"shop:v1, template a → b (args, command)":          func(r *version) { app(r).Args, app(r).Command = []string{"-v"}, []string{"shop"} },
		"proxy:1,shop:v1, template a → b (initContainers)": func(r *version) { r.Template.Spec.InitContainers = nil },
		"proxy:1,shop:v1, template a → b (label team)":     func(r *version) { r.Template.Labels = map[string]string{"team": ""} },
		"proxy:1,shop:v1, template a → b (a restart)":      func(r *version) { r.Template.Annotations = map[string]string{origin.RestartedAt: "now"} },
		"proxy:1,shop:v1, template a → b (ConfigMap flags)": func(r *version) {
			r.Config[0].Copy, r.Template.Annotations = "flags-2", map[string]string{keys.Config: "2"}
		},
		"proxy:1,shop:v1, template a → b (label a, label b, label c, label d and 2 more)": func(r *version) {
			r.Template.Labels = map[string]string{"a": "", "b": "", "c": "", "d": "", "e": "", "f": ""}
		},
	} {
		got := Between(withSidecar("a", func(*version) {}), withSidecar("b", edit))
		if got.String() != want || got.Stable == got.Candidate {
			t.Errorf("got %q, from %q to %q, want %q", got, got.Stable, got.Candidate, want)
		}
	}
}

func TestAProgramsChangeNamesItsOwnFields(t *testing.T) {
	version := func(hash, mode string, command ...string) config.Revision {
		artifact := config.Artifact{URL: "https://files.example/shop.tgz", Digest: "sha256:" + strings.Repeat("ab", 32)}
		template := config.ProgramTemplate{Artifact: artifact, Command: command, Env: []config.ProgramVariable{{Name: "MODE", Value: mode}}}
		return config.Revision{Hash: hash, Images: []string{program.Image(artifact)}, Template: program.PodTemplate("shop", template)}
	}
	got := Between(version("a", "slow", "shop"), version("b", "fast", "shop", "-v"))
	if want := "shop.tgz@abababab, template a → b (command, env MODE)"; got.String() != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

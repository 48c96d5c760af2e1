// Package release keeps a Delivery's chart installed as a real Helm release.
package release

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	ssautils "github.com/fluxcd/pkg/ssa/utils"
	"helm.sh/helm/v4/pkg/action"
	chartcommon "helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/delivery/internal/plan"
	"github.com/perch-delivery/perch/delivery/internal/render"
	"github.com/perch-delivery/perch/delivery/internal/target"
)

const (
	defaultHookTimeout = 5 * time.Minute
	// maxHistory is the default of `helm upgrade`.
	maxHistory = 10
)

// Chart is a chart with its values.
type Chart struct {
	Content string
	// Load returns a new copy each time, since Helm edits what it is given.
	Load func() (*render.Output, error)
}

// Release is one Helm release. It serves one pass at a time.
type Release struct {
	target *target.Target
	name   string

	// versions are those of the release's Secrets when last and dryRun were made.
	versions string
	last     *helmrelease.Release
	dryRun   *helmrelease.Release
	// dryRunOf is the content that dryRun rendered.
	dryRunOf string
}

// New returns the release of a Delivery.
func New(t *target.Target, d *config.Delivery) *Release {
	return &Release{target: t, name: plan.ReleaseName(d)}
}

// Read brings the release's last revision up to date.
func (r *Release) Read(ctx context.Context) error {
	versions, err := r.target.SecretVersions(ctx, "owner=helm,name="+r.name)
	if err != nil {
		return fmt.Errorf("reading Helm release %s: %w", r.name, err)
	}
	if versions == r.versions {
		return nil
	}
	helm, err := r.configure(newRenderOnly)
	if err != nil {
		return err
	}
	last, err := helm.Releases.Last(r.name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return fmt.Errorf("reading Helm release %s: %w", r.name, err)
	}
	r.last, _ = last.(*helmrelease.Release)
	r.versions, r.dryRun = versions, nil
	return nil
}

func (r *Release) installed() bool {
	return r.last != nil && r.last.Info.Status != common.StatusUninstalled
}

func (r *Release) deployed() bool {
	return r.last != nil && r.last.Info.Status == common.StatusDeployed
}

// interrupted reports whether the release is stuck in an operation that this Delivery began.
func (r *Release) interrupted(head *config.DeliveredRevision) bool {
	return r.last != nil && r.last.Info.Status.IsPending() && head != nil && head.Health == config.HealthApplying && !r.last.Info.LastDeployed.Before(head.AppliedAt.Time)
}

// mark ends the description of each Helm revision that a Delivery makes. Unlike a label, no later revision inherits it.
func mark(content string) string { return "(content " + content + ")" }

// has reports whether the deployed revision is known to be that content.
func (r *Release) has(content string, head *config.DeliveredRevision) bool {
	return r.deployed() && (strings.HasSuffix(r.last.Info.Description, mark(content)) ||
		head != nil && head.Content == content && int(head.HelmRevision) == r.last.Version)
}

// Rendering is what a release has, or would have.
type Rendering struct {
	plan.Release
	// Hooks are those that would run, and CRDs those of the crds folder if they would be installed.
	Objects, Hooks, CRDs []*unstructured.Unstructured
}

// Deployed returns the release as it stands, or nil unless that is the head of the Delivery's history.
func (r *Release) Deployed(head *config.DeliveredRevision) (*Rendering, error) {
	if !r.has(head.Content, head) {
		return nil, nil
	}
	return r.stored()
}

// stored takes the objects from the release itself: a chart that renders random values would otherwise drift for ever.
func (r *Release) stored() (*Rendering, error) {
	objects, err := r.objectsOf(r.last)
	return &Rendering{Release: plan.Release{Name: r.name, Current: true, Version: int32(r.last.Version)}, Objects: objects}, err
}

// Render says what the release would have with a chart. head is the Delivery's latest revision, or nil.
func (r *Release) Render(ctx context.Context, c Chart, head *config.DeliveredRevision) (rendering *Rendering, err error) {
	current := r.has(c.Content, head)
	if !current {
		if err := r.tryChart(ctx, c); err != nil {
			return nil, err
		}
		current = r.deployed() && (head == nil || head.Content == c.Content) && equivalent(r.last, r.dryRun)
	}
	if current {
		rendering, err = r.stored()
	} else {
		rendering, err = r.next(head)
	}
	if err == nil && head == nil && r.installed() {
		rendering.Action = plan.HelmAdopt
	}
	return rendering, err
}

func (r *Release) next(head *config.DeliveredRevision) (next *Rendering, err error) {
	next = &Rendering{Release: plan.Release{Name: r.name, Action: plan.HelmUpgrade}}
	events := []helmrelease.HookEvent{helmrelease.HookPreUpgrade, helmrelease.HookPostUpgrade}
	var crds, hooks bytes.Buffer
	if !r.installed() {
		next.Action, events = plan.HelmInstall, []helmrelease.HookEvent{helmrelease.HookPreInstall, helmrelease.HookPostInstall}
		for _, crd := range r.dryRun.Chart.CRDObjects() {
			fmt.Fprintf(&crds, "\n---\n%s", crd.File.Data)
		}
	} else if status := r.last.Info.Status; status.IsPending() && !r.interrupted(head) || status == common.StatusUninstalling {
		next.Busy = status.String()
	}
	for _, hook := range r.dryRun.Hooks {
		if slices.ContainsFunc(hook.Events, func(e helmrelease.HookEvent) bool { return slices.Contains(events, e) }) {
			fmt.Fprintf(&hooks, "\n---\n%s", hook.Manifest)
		}
	}
	if next.CRDs, err = render.Objects("the chart's crds folder", crds.Bytes()); err != nil {
		return nil, err
	}
	if next.Hooks, err = render.Objects("the chart's hooks", hooks.Bytes()); err != nil {
		return nil, err
	}
	next.Objects, err = r.objectsOf(r.dryRun)
	return next, err
}

func (r *Release) objectsOf(release *helmrelease.Release) ([]*unstructured.Unstructured, error) {
	objects, err := render.Objects("the rendered chart", []byte(release.Manifest))
	ssautils.SetCommonMetadata(objects, map[string]string{"app.kubernetes.io/managed-by": "Helm"},
		map[string]string{plan.HelmReleaseName: r.name, plan.HelmReleaseNamespace: r.target.Namespace})
	return objects, err
}

// equivalent reports whether two revisions have the same values, and the same objects or the same chart.
func equivalent(a, b *helmrelease.Release) bool {
	return a.Chart.Metadata.Version == b.Chart.Metadata.Version && sameJSON(a.Config, b.Config) &&
		(a.Manifest == b.Manifest || sameJSON(a.Chart.Values, b.Chart.Values) && sameFiles(a.Chart, b.Chart))
}

func sameJSON(a, b chartcommon.Values) bool {
	first, _ := json.Marshal(a) // Values were read from YAML or JSON.
	second, _ := json.Marshal(b)
	return len(a)+len(b) == 0 || bytes.Equal(first, second)
}

func sameFiles(a, b *chart.Chart) bool {
	first, second := slices.Concat(a.Templates, a.Files), slices.Concat(b.Templates, b.Files)
	return len(first) == len(second) && !slices.ContainsFunc(first, func(f *chartcommon.File) bool {
		return !slices.ContainsFunc(second, func(g *chartcommon.File) bool { return f.Name == g.Name && bytes.Equal(f.Data, g.Data) })
	})
}

// options are what differs between a dry run and the real one.
type options struct {
	dryRun      action.DryRunStrategy
	description string
	timeout     time.Duration
}

func (r *Release) tryChart(ctx context.Context, c Chart) error {
	if r.dryRun != nil && r.dryRunOf == c.Content {
		return nil
	}
	helm, err := r.configure(newRenderOnly)
	if err != nil {
		return err
	}
	r.dryRun, err = r.run(ctx, helm, c, options{dryRun: action.DryRunServer})
	r.dryRunOf = c.Content
	return err
}

func (r *Release) run(ctx context.Context, helm *action.Configuration, c Chart, o options) (*helmrelease.Release, error) {
	loaded, err := c.Load()
	if err != nil {
		return nil, err
	}
	// Helm refuses even to try an upgrade while another operation is pending.
	if !r.installed() || r.last.Info.Status.IsPending() || r.last.Info.Status == common.StatusUninstalling {
		install := action.NewInstall(helm)
		install.ReleaseName, install.Namespace, install.Replace, install.IsUpgrade = r.name, r.target.Namespace, true, r.installed()
		install.DryRunStrategy, install.Description, install.Timeout = o.dryRun, o.description, o.timeout
		install.WaitStrategy, install.ServerSideApply, install.TakeOwnership, install.DisableOpenAPIValidation = kube.HookOnlyStrategy, true, true, true
		return asRelease(install.RunWithContext(ctx, loaded.Chart, loaded.Values))
	}
	upgrade := action.NewUpgrade(helm)
	upgrade.Namespace, upgrade.ResetValues, upgrade.MaxHistory = r.target.Namespace, true, maxHistory
	upgrade.DryRunStrategy, upgrade.Description, upgrade.Timeout = o.dryRun, o.description, o.timeout
	upgrade.WaitStrategy, upgrade.ServerSideApply, upgrade.TakeOwnership, upgrade.DisableOpenAPIValidation = kube.HookOnlyStrategy, "true", true, true
	return asRelease(upgrade.RunWithContext(ctx, r.name, loaded.Chart, loaded.Values))
}

func asRelease(release any, err error) (*helmrelease.Release, error) {
	if err != nil {
		return nil, err
	}
	return release.(*helmrelease.Release), nil
}

// Deploy installs or upgrades, hooks and all, and returns the new revision's number. why goes into `helm history`.
func (r *Release) Deploy(ctx context.Context, c Chart, d *config.Delivery, why string, apply Apply) (int32, error) {
	helm, err := r.configure(func(client *kube.Client) kube.Interface { return delegating{client, apply} })
	if err != nil {
		return 0, err
	}
	if r.interrupted(&d.Status.History[0]) {
		r.last.SetStatus(common.StatusFailed, "Interrupted")
		if err := helm.Releases.Update(r.last); err != nil {
			r.versions = "" // What is in memory no longer matches.
			return 0, err
		}
	}
	deployed, err := r.run(ctx, helm, c, options{action.DryRunNone, why + " " + mark(c.Content), cmp.Or(d.Spec.Helm.HookTimeout.Get(), defaultHookTimeout)})
	if err != nil {
		return 0, err
	}
	return int32(deployed.Version), nil
}

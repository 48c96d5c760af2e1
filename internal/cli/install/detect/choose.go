// Package detect finds a cluster's gateway and its metrics, and completes a MetricSource from them. Survey gathers the facts, and Choose decides.
package detect

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/perch-delivery/perch/config"
)

// Facts are what a cluster has.
type Facts struct {
	Gateways []Gateway
	Stores   []Store
}

// A Choice has what the user's source lacked. If it has only reasons, no source can be made.
type Choice struct {
	Address string                `json:"address,omitempty"`
	Preset  string                `json:"preset,omitempty"`
	Targets []config.MetricTarget `json:"targets,omitempty"`
	// Reasons has a sentence for each decision.
	Reasons []string `json:"-"`
}

// maxTargets is the limit of a MetricSource's schema.
const maxTargets = 32

// libraries are the presets for an app's own metrics. Much of a cluster's own software has such series too, so they prove little.
var libraries = []string{"opentelemetry", "client-golang"}

// Complete reports whether a source says both where its metrics are and which to read.
func Complete(source config.MetricSourceSpec) bool { return hasPlace(source) && hasSeries(source) }

func hasPlace(source config.MetricSourceSpec) bool {
	return source.Address != "" || len(source.Targets) > 0
}

func hasSeries(source config.MetricSourceSpec) bool {
	return source.Preset != "" || len(source.Selectors) > 0
}

// Choose fills in what the given source lacks. Where the facts allow several answers, it returns an error that names them.
func Choose(given config.MetricSourceSpec, facts Facts) (Choice, error) {
	var c Choice
	preset := given.Preset
	if !hasSeries(given) {
		var why string
		var err error
		if preset, why, err = facts.preset(); err != nil {
			return c, err
		} else if preset == "" {
			return nothing(given, "neither the gateway nor any series tell which preset fits: give --preset, or metricSource.selectors in a values file")
		}
		c.Preset = preset
		c.explain("Preset: %s, because %s.", preset, why)
	}
	if len(given.Targets) > 0 {
		return c, nil
	}
	store, err := c.chooseStore(given, facts, preset)
	if err != nil {
		return Choice{}, err
	}
	if gateway := facts.gateway(preset); !given.PrometheusOnly && (store == nil || store.problem == nil && !slices.Contains(store.presets, preset)) {
		c.readPods(gateway, store)
	}
	switch {
	case len(c.Targets) > maxTargets:
		return Choice{}, fmt.Errorf("the gateway has pods in %d namespaces, and a MetricSource lists at most %d: have Prometheus scrape them, and give both --prometheus and --preset", len(c.Targets), maxTargets)
	case store != nil || len(c.Targets) > 0:
		return c, nil
	case len(facts.Stores) > 0:
		return Choice{}, fmt.Errorf("no Prometheus could be asked. To use one all the same, give %s, and any credentials in the value metricSource.auth", addressFlags(facts.Stores))
	}
	return nothing(given, "there is neither a Prometheus nor a gateway's pod that serves those metrics: give --prometheus, or metricSource.targets in a values file")
}

// nothing lets an installation go on without a source, unless the user has asked for one.
func nothing(given config.MetricSourceSpec, why string) (Choice, error) {
	if hasPlace(given) || hasSeries(given) {
		return Choice{}, errors.New(why)
	}
	return Choice{Reasons: []string{"No MetricSource is made, because " + why + "."}}, nil
}

func (c *Choice) explain(format string, args ...any) {
	c.Reasons = append(c.Reasons, fmt.Sprintf(format, args...))
}

// preset is empty if nothing points to one.
func (f Facts) preset() (preset, why string, err error) {
	var series []string
	for _, store := range f.Stores {
		series = append(series, filter(store.presets, func(p string) bool { return !slices.Contains(series, p) })...)
	}
	known := filter(f.Gateways, func(g Gateway) bool { return g.preset != "" })
	agreed := filter(known, func(g Gateway) bool { return slices.Contains(series, g.preset) })
	proxies := filter(series, func(p string) bool { return !slices.Contains(libraries, p) })
	readable := slices.ContainsFunc(known, func(g Gateway) bool { return len(g.targets) > 0 && g.needs == "" })
	switch {
	case len(agreed) == 1:
		return agreed[0].preset, fmt.Sprintf("the gateway is %s and its series exist", agreed[0].name), nil
	case len(agreed) > 1:
		return "", "", severalGateways(agreed)
	case len(proxies) > 0:
		return proxies[0], "its series exist, and the gateway's own do not" + alternatives(series, proxies[0]), nil
	case len(series) > 0 && !readable:
		return series[0], "its series exist, and the gateway's own do not. It sees only apps that have such metrics" + alternatives(series, series[0]), nil
	case len(known) > 1:
		return "", "", severalGateways(known)
	case len(known) == 0:
		return "", "", nil
	}
	why = "the gateway is " + known[0].name
	if known[0].needs != "" {
		why += ". It sees nothing until you turn on " + known[0].needs
	}
	return known[0].preset, why + alternatives(series, ""), nil
}

func alternatives(series []string, chosen string) string {
	others := filter(series, func(p string) bool { return p != chosen })
	if len(others) == 0 {
		return ""
	}
	return ". There are also series for --preset " + strings.Join(others, " or ")
}

func severalGateways(gateways []Gateway) error {
	var flags []string
	for _, g := range gateways {
		flags = append(flags, "--preset "+g.preset)
	}
	return fmt.Errorf("the cluster has several gateways, and the default MetricSource reads one: choose with %s", strings.Join(flags, " or "))
}

// gateway returns the one that a preset reads, or the zero value.
func (f Facts) gateway(preset string) Gateway {
	if i := slices.IndexFunc(f.Gateways, func(g Gateway) bool { return g.preset == preset }); i >= 0 {
		return f.Gateways[i]
	}
	return Gateway{}
}

// chooseStore returns nil if none has answered.
func (c *Choice) chooseStore(given config.MetricSourceSpec, facts Facts, preset string) (*Store, error) {
	if i := slices.IndexFunc(facts.Stores, func(s Store) bool { return s.address == given.Address }); i >= 0 {
		return &facts.Stores[i], nil
	}
	fit, why := filter(facts.Stores, func(s Store) bool { return s.problem == nil }), "it is the only one that answers"
	if having := filter(fit, func(s Store) bool { return slices.Contains(s.presets, preset) }); len(having) > 0 {
		fit, why = having, "it is the only one with the preset's series"
	}
	if direct := filter(fit, func(s Store) bool { return s.kind != thanos }); len(fit) > 1 && len(direct) == 1 {
		fit, why = direct, "it is closer to the targets than Thanos"
	}
	switch len(fit) {
	case 0:
		return nil, nil
	case 1:
		c.Address = fit[0].address
		c.explain("Address: %s, because %s.", c.Address, why)
		return &fit[0], nil
	}
	return nil, fmt.Errorf("several stores of metrics fit: choose with %s", addressFlags(fit))
}

func addressFlags(stores []Store) string {
	var flags []string
	for _, s := range stores {
		flags = append(flags, "--prometheus "+s.address)
	}
	return strings.Join(flags, " or ")
}

// readPods makes up for a store that is missing, or that does not scrape the gateway.
func (c *Choice) readPods(gateway Gateway, store *Store) {
	if c.Targets = gateway.targets; len(c.Targets) == 0 {
		return
	}
	var namespaces []string
	for _, target := range c.Targets {
		namespaces = append(namespaces, target.Namespace)
	}
	why := "no Prometheus answers"
	if store != nil {
		why = store.kind + " has none of their series"
	}
	c.explain("Targets: the pods of %s in namespace %s, because %s. Perch reads them itself during a release.", gateway.name, strings.Join(namespaces, " and "), why)
}

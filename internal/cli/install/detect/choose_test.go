package detect

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/config"
)

// gateway has pods that serve metrics in each of the namespaces.
func gateway(preset string, namespaces ...string) Gateway {
	g := Gateway{product: product{name: "gateway.nginx.org/nginx-gateway-controller"}}
	for _, p := range products {
		if p.preset == preset {
			g.product = p
		}
	}
	for _, namespace := range namespaces {
		g.targets = append(g.targets, g.target(namespace))
	}
	return g
}

func store(kind, address string, presets ...string) Store {
	return Store{server: server{kind: kind}, address: address, presets: presets}
}

func TestChoose(t *testing.T) {
	type (
		spec     = config.MetricSourceSpec
		gateways = []Gateway
		stores   = []Store
	)
	traefik, nginx := gateway("traefik", "edge"), gateway("")
	locked := Store{server: server{kind: prometheus}, address: "locked", problem: errors.New("401")}
	for name, c := range map[string]struct {
		given spec
		facts Facts
		// want is the address, the preset and the number of targets. says is in the reasons or, if want is empty, in the error.
		want, says string
	}{
		"the gateway's series exist": {
			facts: Facts{gateways{traefik}, stores{store(prometheus, "a", "traefik", "client-golang")}},
			want:  "a traefik 0", says: "the gateway is Traefik and its series exist"},
		"the gateway counts for more than the order of the presets": {
			facts: Facts{gateways{gateway("istio")}, stores{store(prometheus, "a", "traefik", "istio")}}, want: "a istio 0"},
		"Prometheus does not scrape the gateway": {
			facts: Facts{gateways{traefik}, stores{store(prometheus, "a")}}, want: "a traefik 1", says: "Prometheus has none of their series"},
		"etcd's gRPC series do not beat a gateway that can be read": {
			facts: Facts{gateways{traefik}, stores{store(prometheus, "a", "client-golang")}}, want: "a traefik 1", says: "--preset client-golang"},
		"apps' series beat a gateway that cannot be read": {
			facts: Facts{gateways{gateway("traefik")}, stores{store(prometheus, "a", "opentelemetry", "client-golang")}},
			want:  "a opentelemetry 0", says: "--preset client-golang"},
		"apps' series beat Envoy Gateway without its option": {
			facts: Facts{gateways{gateway("envoy-gateway", "eg")}, stores{store(prometheus, "a", "opentelemetry")}}, want: "a opentelemetry 0"},
		"Envoy Gateway alone": {facts: Facts{gateways{gateway("envoy-gateway", "eg")}, nil}, want: " envoy-gateway 1", says: "mergeBackends"},
		"a mesh behind an unknown gateway": {
			facts: Facts{gateways{nginx}, stores{store(victoria, "a", "linkerd", "client-golang")}}, want: "a linkerd 0"},
		"no Prometheus":               {facts: Facts{gateways{gateway("istio", "a", "b")}, nil}, want: " istio 2", says: "in namespace a and b, because no Prometheus answers"},
		"an empty cluster":            {want: "  0", says: "No MetricSource is made"},
		"nothing tells the preset":    {facts: Facts{gateways{nginx}, stores{store(prometheus, "a")}}, want: "  0", says: "give --preset"},
		"a gateway with no metrics":   {facts: Facts{gateways{gateway("traefik")}, nil}, want: "  0", says: "give --prometheus"},
		"only one store has series":   {facts: Facts{gateways{traefik}, stores{store(prometheus, "a"), store(thanos, "b", "traefik"), locked}}, want: "b traefik 0"},
		"Prometheus beats its Thanos": {facts: Facts{gateways{traefik}, stores{store(thanos, "a", "traefik"), store(prometheus, "b", "traefik")}}, want: "b traefik 0"},
		"two stores have the series": {
			facts: Facts{gateways{traefik}, stores{store(prometheus, "a", "traefik"), store(victoria, "b", "traefik"), store(prometheus, "c")}},
			says:  "choose with --prometheus a or --prometheus b"},
		"two stores have none": {facts: Facts{gateways{traefik}, stores{store(prometheus, "a"), store(prometheus, "b")}}, says: "--prometheus a or --prometheus b"},
		"two gateways have series": {
			facts: Facts{gateways{traefik, gateway("istio")}, stores{store(prometheus, "a", "traefik", "istio")}}, says: "--preset traefik or --preset istio"},
		"two gateways have none":                     {facts: Facts{gateways{traefik, gateway("istio", "a")}, nil}, says: "--preset traefik or --preset istio"},
		"one of two gateways has some":               {facts: Facts{gateways{traefik, gateway("istio")}, stores{store(prometheus, "a", "istio")}}, want: "a istio 0"},
		"a store that did not answer is passed over": {facts: Facts{gateways{traefik}, stores{locked}}, want: " traefik 1"},
		"and is offered if nothing else will do":     {facts: Facts{gateways{gateway("traefik")}, stores{locked}}, says: "--prometheus locked"},
		"too many namespaces":                        {facts: Facts{gateways{gateway("istio", make([]string, 33)...)}, nil}, says: "at most 32"},
		"a given preset picks the store": {
			given: spec{Preset: "istio"}, facts: Facts{gateways{traefik}, stores{store(prometheus, "a", "traefik"), store(prometheus, "b", "istio")}}, want: "b  0"},
		"a given preset does not read another's pods": {given: spec{Preset: "linkerd"}, facts: Facts{gateways{traefik}, nil}, says: "give --prometheus"},
		"a given address need not answer":             {given: spec{Address: "locked"}, facts: Facts{gateways{traefik}, stores{locked}}, want: " traefik 0"},
		"a given address needs a preset":              {given: spec{Address: "locked"}, facts: Facts{gateways{nginx}, stores{locked}}, says: "give --preset"},
		"given targets stay alone":                    {given: spec{Targets: []config.MetricTarget{{URL: "u"}}}, facts: Facts{gateways{traefik}, nil}, want: " traefik 0"},
		"given selectors need only a store": {
			given: spec{Selectors: []config.MetricSelector{{}}}, facts: Facts{gateways{nginx, traefik}, stores{store(prometheus, "a", "traefik")}}, want: "a  0"},
		"prometheusOnly": {given: spec{PrometheusOnly: true}, facts: Facts{gateways{traefik}, stores{store(prometheus, "a")}}, want: "a traefik 0"},
	} {
		choice, err := Choose(c.given, c.facts)
		got, said := fmt.Sprintf("%s %s %d", choice.Address, choice.Preset, len(choice.Targets)), strings.Join(choice.Reasons, " ")
		if err != nil {
			got, said = "", err.Error()
		}
		if got != c.want || said == "" || !strings.Contains(said, c.says) {
			t.Errorf("%s: got %q and %q, want %q and %q", name, got, said, c.want, c.says)
		}
	}
}

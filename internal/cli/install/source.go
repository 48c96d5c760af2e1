package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/cli/install/detect"
	"github.com/perch-delivery/perch/internal/text/suggest"
	"github.com/perch-delivery/perch/metrics"
)

func defaultSource() *config.MetricSource {
	return &config.MetricSource{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
}

// findSource returns the values that complete the MetricSource, and says why. It never changes one that is complete.
func (i *Installation) findSource(ctx context.Context, r *release, values Values) (Values, error) {
	given, err := sourceOf(values)
	if err != nil {
		return nil, err
	}
	if wantsNoSource(values) || textAt(values, "shard", "name") != "" {
		return nil, nil
	}
	if err := checkGiven(given); err != nil {
		return nil, err
	}
	live := defaultSource()
	switch err := i.get(ctx, live); {
	case client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err):
		return nil, err
	case err != nil || live.Annotations[releaseAnnotation] == r.name:
	case reflect.ValueOf(given).IsZero():
		i.say("Metrics: your own MetricSource default is left as it is.")
		return nil, nil
	default:
		return nil, errors.New("the MetricSource default exists, and is not the chart's: edit or delete it, or leave out --prometheus, --preset and the value metricSource")
	}
	if detect.Complete(given) {
		i.say("Metrics: %s, as the values say.", describe(given))
		return nil, nil
	}
	choice, err := i.detect(ctx, given)
	if err != nil {
		return nil, err
	}
	return valuesOf(choice)
}

// valuesOf is nil for a choice that adds nothing.
func valuesOf(choice detect.Choice) (found Values, err error) {
	text, err := json.Marshal(map[string]detect.Choice{sourceKey: choice})
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &found); err != nil || len(section(found, sourceKey)) == 0 {
		return nil, err
	}
	return found, nil
}

func (i *Installation) detect(ctx context.Context, given config.MetricSourceSpec) (detect.Choice, error) {
	facts, err := detect.Cluster{Config: i.cluster, Reader: i.client}.Survey(ctx, given, i.clock.Now())
	if err != nil {
		return detect.Choice{}, err
	}
	for _, gateway := range facts.Gateways {
		i.say("Found the gateway %s.", gateway)
	}
	if len(facts.Gateways) == 0 {
		i.say("Found no GatewayClass.")
	}
	for _, store := range facts.Stores {
		i.say("%s.", store.Finding())
	}
	choice, err := detect.Choose(given, facts)
	for _, reason := range choice.Reasons {
		i.say("%s", reason)
	}
	return choice, err
}

// checkGiven checks the user's part of the source, before anything is asked.
func checkGiven(given config.MetricSourceSpec) error {
	if !reflect.ValueOf(given.Auth).IsZero() && given.Address == "" && len(given.Targets) == 0 {
		return errors.New("metricSource.auth has credentials, which must not go to an address that was only guessed: give --prometheus")
	}
	// Stand-ins for what detection adds.
	if given.Address == "" && len(given.Targets) == 0 {
		given.Address = "http://prometheus"
	}
	if given.Preset == "" && len(given.Selectors) == 0 {
		given.Preset = metrics.PresetNames[0]
	}
	if given.Preset != "" && !slices.Contains(metrics.PresetNames, given.Preset) {
		return fmt.Errorf("unknown preset %q; %s", given.Preset, suggest.Fix(given.Preset, metrics.PresetNames))
	}
	if errs := (&config.MetricSource{Spec: given}).Validate(); len(errs) > 0 {
		return fmt.Errorf("the MetricSource would not be valid: %w", errs.ToAggregate())
	}
	return nil
}

// describe leaves out the address's parameters, which may contain a key.
func describe(source config.MetricSourceSpec) string {
	parts := []string{"your own selectors"}
	if source.Preset != "" {
		parts[0] = "preset " + source.Preset
	}
	if address, _, _ := strings.Cut(source.Address, "?"); address != "" {
		parts = append(parts, "address "+address)
	}
	if len(source.Targets) > 0 {
		parts = append(parts, "listed targets")
	}
	return strings.Join(parts, ", ")
}

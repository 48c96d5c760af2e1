package install

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	chartutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"
	"k8s.io/apimachinery/pkg/runtime"
	strictjson "sigs.k8s.io/json"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/cli/install/detect"
	"github.com/perch-delivery/perch/internal/text/plain"
	"github.com/perch-delivery/perch/internal/text/yamlguard"
)

// Values are the chart's values as Helm has them.
type Values = map[string]any

const (
	sourceKey = "metricSource"
	// maxValuesFile is the most that the Secret of a release can hold.
	maxValuesFile = 1 << 20
)

// ValueFlags are the flags that set values. A later field overrides an earlier one.
type ValueFlags struct {
	Files, Set, SetString     []string
	Image, Prometheus, Preset string
}

// Read returns the values that the flags give. The file - is stdin.
func (f ValueFlags) Read(stdin io.Reader) (Values, error) {
	values := Values{}
	for _, name := range f.Files {
		more, err := readValues(name, stdin)
		if err != nil {
			return nil, fmt.Errorf("--values %s: %w", name, err)
		}
		values = loader.MergeMaps(values, more)
	}
	for _, line := range f.Set {
		if err := strvals.ParseInto(line, values); err != nil {
			return nil, fmt.Errorf("--set: %w. Write KEY=VALUE, as in rights.jobs=true", err)
		}
	}
	for _, line := range f.SetString {
		if err := strvals.ParseIntoString(line, values); err != nil {
			return nil, fmt.Errorf("--set-string: %w. Write KEY=VALUE, as in clusterName=2", err)
		}
	}
	if f.Image != "" {
		image, err := parseImage(f.Image)
		if err != nil {
			return nil, err
		}
		values = loader.MergeMaps(values, Values{"image": image})
	}
	if u, err := url.Parse(f.Prometheus); err == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname()) {
		return nil, errors.New("--prometheus: the controller would take localhost for its own pod. Give the address within the cluster, such as http://prometheus.monitoring:9090")
	}
	for key, value := range map[string]string{"address": f.Prometheus, "preset": f.Preset} {
		if value != "" {
			values = loader.MergeMaps(values, Values{sourceKey: Values{key: value}})
		}
	}
	return values, nil
}

func readValues(name string, from io.Reader) (Values, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	text, err := io.ReadAll(io.LimitReader(plain.NewReader(from), maxValuesFile+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxValuesFile {
		return nil, errors.New("it is larger than 1 MiB, which is all that Helm can store")
	}
	if err := yamlguard.Check(text); err != nil {
		return nil, err
	}
	return loader.LoadValues(bytes.NewReader(text))
}

var imagePattern = regexp.MustCompile(`^((?:[A-Za-z0-9.-]+(?::[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*)(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?$`)

// parseImage sets all three values, so that an earlier digest cannot override a new tag.
func parseImage(reference string) (Values, error) {
	if strings.HasSuffix(reference, ".tar") {
		return nil, fmt.Errorf("--image: nodes cannot pull a file. Push it, as with crane push %s REGISTRY/perch:TAG, and give that name", reference)
	}
	parts := imagePattern.FindStringSubmatch(reference)
	if parts == nil {
		return nil, fmt.Errorf("--image: %q is not the name of an image, such as registry.example.com/perch:0.1.0", reference)
	}
	return Values{"repository": parts[1], "tag": parts[2], "digest": parts[3]}, nil
}

// overlay puts the given values over those of the last release, where null removes one. It changes neither argument.
func overlay(last, given Values) Values {
	last, given = runtime.DeepCopyJSON(last), runtime.DeepCopyJSON(given)
	was, is := section(last, sourceKey), section(given, sourceKey)
	if spec, err := sourceOf(last); err == nil && detect.ListsGateway(spec) && (is["selectors"] != nil || is["preset"] != nil && is["preset"] != spec.Preset) {
		delete(was, "targets")
	}
	// These exclude each other, so one that is given replaces the other.
	if is["preset"] != nil {
		delete(was, "selectors")
	}
	if is["selectors"] != nil {
		delete(was, "preset")
	}
	none := wantsNoSource(given)
	values := chartutil.CoalesceTables(given, last)
	if none {
		values[sourceKey] = nil // It is stored, so that the next upgrade makes none either.
	}
	return values
}

func wantsNoSource(values Values) bool {
	source, given := values[sourceKey]
	return given && source == nil
}

// section is nil unless the key has a map.
func section(values Values, key string) Values {
	found, _ := values[key].(Values)
	return found
}

func textAt(values Values, key, field string) string {
	if value := section(values, key)[field]; value != nil {
		return fmt.Sprint(value)
	}
	return ""
}

// checkImage refuses to go on with no image, or to give a new chart the program of an old one.
func checkImage(values, given Values, lastVersion, version string) error {
	pin := func(v Values) string { return cmp.Or(textAt(v, "image", "digest"), textAt(v, "image", "tag")) }
	switch {
	case textAt(values, "image", "repository") == "":
		return fmt.Errorf("give --image, since no image of Perch is published. make dist writes one as dist/linux-ARCH/perch-image.tar: "+
			"push that where your nodes can pull it, as with crane push FILE REGISTRY/perch:%s, and run perch install --image REGISTRY/perch:%[1]s", version)
	case lastVersion != "" && lastVersion != version && pin(values) != "" && pin(given) == "":
		return fmt.Errorf("this is Perch %s, and the release is pinned to the image of %s (%s): give the new one with --image", version, lastVersion, pin(values))
	}
	return nil
}

// sourceOf reads the value metricSource, which the chart's schema does not look into.
func sourceOf(values Values) (spec config.MetricSourceSpec, err error) {
	text, err := json.Marshal(values[sourceKey])
	if err != nil {
		return spec, err
	}
	unknown, err := strictjson.UnmarshalStrict(text, &spec)
	if err := cmp.Or(err, errors.Join(unknown...)); err != nil {
		return spec, fmt.Errorf("the value %s is not the spec of a MetricSource: %w", sourceKey, err)
	}
	return spec, nil
}

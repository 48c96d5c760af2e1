package install

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestARepeatKeepsValues(t *testing.T) {
	const traefiks = `targets: [{namespace: edge, port: metrics, selector: {matchLabels: {app.kubernetes.io/name: traefik}}}]`
	digest := "sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		last        string
		flags       ValueFlags
		stdin, want string
	}{
		{last: `{rights: {jobs: true}}`, flags: ValueFlags{Set: []string{"rights.logs=false"}}, want: `{rights: {jobs: true, logs: false}}`},
		{last: `{rights: {jobs: true}, clusterName: a}`, flags: ValueFlags{Set: []string{"rights.jobs=null"}, SetString: []string{"clusterName=2"}}, want: `{rights: {}, clusterName: "2"}`},
		{flags: ValueFlags{Files: []string{"-"}, Set: []string{"linkURL=b"}}, stdin: "\ufeffclusterName: a\r\nlinkURL: a\r\n", want: `{clusterName: a, linkURL: b}`},
		{last: `{image: {repository: a, digest: b, pullPolicy: Never}}`, flags: ValueFlags{Image: "host:5000/team/perch:1.2"},
			want: `{image: {repository: "host:5000/team/perch", tag: "1.2", digest: "", pullPolicy: Never}}`},
		{flags: ValueFlags{Image: "host:5000/perch@" + digest}, want: `{image: {repository: "host:5000/perch", tag: "", digest: "` + digest + `"}}`},
		{flags: ValueFlags{Image: "perch:5000"}, want: `{image: {repository: perch, tag: "5000", digest: ""}}`},
		{last: `{metricSource: {address: a, selectors: [{}]}}`, flags: ValueFlags{Preset: "istio"}, want: `{metricSource: {address: a, preset: istio}}`},
		{last: `{metricSource: {preset: traefik, ` + traefiks + `}}`, flags: ValueFlags{Preset: "istio"}, want: `{metricSource: {preset: istio}}`},
		{last: `{metricSource: {preset: traefik, ` + traefiks + `}}`, flags: ValueFlags{Preset: "traefik", Prometheus: "a"}, want: `{metricSource: {address: a, preset: traefik, ` + traefiks + `}}`},
		{last: `{metricSource: {preset: traefik, targets: [{url: mine}]}}`, flags: ValueFlags{Preset: "istio"}, want: `{metricSource: {preset: istio, targets: [{url: mine}]}}`},
		{last: `{metricSource: {preset: istio}}`, flags: ValueFlags{Set: []string{"metricSource=null"}}, want: `{metricSource: null}`},
		{last: `{metricSource: null}`, want: `{metricSource: null}`},
		{last: `{metricSource: null}`, flags: ValueFlags{Preset: "istio"}, want: `{metricSource: {preset: istio}}`},
	} {
		given, err := c.flags.Read(strings.NewReader(c.stdin))
		if err != nil {
			t.Fatal(err)
		}
		last := parse[Values](t, c.last)
		if got := overlay(last, given); !reflect.DeepEqual(got, parse[Values](t, c.want)) || !reflect.DeepEqual(last, parse[Values](t, c.last)) {
			t.Errorf("%+v over %s: got %v, want %s, and the last values are now %v", c.flags, c.last, got, c.want, last)
		}
	}
}

func TestBadValuesAreExplained(t *testing.T) {
	const lastValues = `{image: {repository: perch, tag: 0.1.0}}`
	for want, flags := range map[string]ValueFlags{
		"nodes cannot pull a file":     {Image: "dist/linux-amd64/perch-image.tar"},
		"not the name of an image":     {Image: "https://example.com/perch"},
		"within the cluster":           {Prometheus: "http://localhost:9090"},
		"must be an http or https URL": {Prometheus: "prometheus.monitoring:9090"},
		"must not contain credentials": {Prometheus: "http://user:hunter2@prometheus"},
		`unknown preset "treafik"`:     {Preset: "treafik"},
		"Write KEY=VALUE":              {Set: []string{"rights.jobs"}},
		"--values absent.yaml":         {Files: []string{"absent.yaml"}},
		"larger than 1 MiB":            {Files: []string{"-"}},
		`unknown field "endpoint"`:     {Set: []string{"metricSource.endpoint=a"}},
		"was only guessed":             {Set: []string{"metricSource.auth.bearerToken.name=a"}},
		"give --image":                 {Set: []string{"image.repository=null"}},
		"pinned to the image of 0.1.0": {},
	} {
		err := func() error {
			given, err := flags.Read(strings.NewReader(strings.Repeat("#", maxValuesFile+1)))
			if err != nil {
				return err
			}
			values := overlay(parse[Values](t, lastValues), given)
			source, err := sourceOf(values)
			if err != nil {
				return err
			}
			if err := checkGiven(source); err != nil {
				return err
			}
			return checkImage(values, given, "0.1.0", "0.2.0")
		}()
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%+v: got %q, want %q", flags, got, want)
		}
	}
}

func TestWhereToInstall(t *testing.T) {
	shard := Values{"shard": Values{"name": "b"}}
	for _, c := range []struct {
		setup       Setup
		taken, want string
	}{
		{Setup{}, "", "perch-system"},
		{Setup{Namespace: "a"}, "", "a"},
		{Setup{}, "a", "a"},
		{Setup{Namespace: "b"}, "a", "there is a Perch in namespace a"},
		{Setup{Namespace: "b", Values: shard}, "a", "b"},
		{Setup{Values: shard}, "a", "a shard needs a namespace"},
		{Setup{}, "a b", "the cluster has several shards: choose with -n a or -n b"},
		{Setup{Namespace: "b"}, "a b", "b"},
	} {
		var controllers []appsv1.Deployment
		for namespace := range strings.FieldsSeq(c.taken) {
			controllers = append(controllers, appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}})
		}
		if got, err := c.setup.home(controllers); got != c.want && (len(c.want) == 1 || !strings.HasPrefix(fmt.Sprint(err), c.want)) {
			t.Errorf("%+v beside %q: got %q and %v, want %q", c.setup, c.taken, got, err, c.want)
		}
	}
}

func TestObstacles(t *testing.T) {
	d := parse[appsv1.Deployment](t, `{spec: {template: {spec: {containers: [{name: c, image: "example.com/perch:2"}]}}}}`)
	const pulling = `containerStatuses: [{state: {waiting: {reason: ImagePullBackOff}}}]`
	crashing := func(message string) string {
		return `containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, reason: Error, message: "` + message + `"}}}]`
	}
	for _, c := range []struct{ image, status, want string }{
		{"example.com/perch:2", pulling, "ImagePullBackOff: the nodes cannot get"},
		{"mirror/perch:2", pulling, "ImagePullBackOff"},
		{"example.com/perch:1", pulling, ": "},
		{"example.com/perch:2", `containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]`, ": "},
		{"example.com/perch:2", crashing(`starting\nperch: unknown flag\n`), "CrashLoopBackOff: it exited with 1 (Error). perch: unknown flag"},
		{"example.com/perch:2", crashing("exec /perch: exec format error"), "CrashLoopBackOff: the image is for another processor"},
		{"example.com/perch:2", `conditions: [{type: PodScheduled, reason: Unschedulable, message: no node}]`, "Unschedulable: no node"},
	} {
		found := obstacleOf(d, []corev1.Pod{parse[corev1.Pod](t, `{spec: {containers: [{name: c, image: "`+c.image+`"}]}, status: {`+c.status+`}}`)})
		if got := found.reason + ": " + found.detail; !strings.HasPrefix(got, c.want) {
			t.Errorf("%s with %s: got %q, want %q", c.image, c.status, got, c.want)
		}
	}
}

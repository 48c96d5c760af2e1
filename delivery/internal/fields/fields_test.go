package fields

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

func object(t *testing.T, text string) (o Object) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &o); err != nil {
		t.Fatal(err)
	}
	return o
}

func paths(t *testing.T, texts ...string) (all []Path) {
	t.Helper()
	for _, text := range texts {
		p, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, p)
	}
	return all
}

func TestDiff(t *testing.T) {
	for _, test := range []struct{ name, from, to, want string }{
		{"nothing", `{a: [1, {b: 2}]}`, `{a: [1, {b: 2}]}`, ``},
		{"a new map, key by key", `{}`, `{m: {a: 1, x.y/z: 2}}`, `m.a null>1; m["x.y/z"] null>2`},
		{"an empty map", `{}`, `{emptyDir: {}}`, `emptyDir null>{}`},
		{"items by name", `{l: [{name: a, v: 1}, {name: b}]}`, `{l: [{name: c}, {name: a, v: 2}]}`, `l[name=c] null>{"name":"c"}; l[name=a].v 1>2; l[name=b] {"name":"b"}>null`},
		{"a new order", `{l: [{name: a}, {name: b}]}`, `{l: [{name: b}, {name: a}]}`, `l [{"name":"a"},{"name":"b"}]>[{"name":"b"},{"name":"a"}]`},
		{"a name given twice", `{l: [{name: a, v: 1}, {name: a}]}`, `{l: [{name: a, v: 2}, {name: a}]}`, `l[0].v 1>2`},
		{"a longer list", `{l: [a]}`, `{l: [a, b]}`, `l ["a"]>["a","b"]`},
		{"another type", `{a: {b: 1}}`, `{a: text}`, `a {"b":1}>"text"`},
	} {
		var got []string
		for _, c := range Diff(object(t, test.from), object(t, test.to)) {
			from, _ := json.Marshal(c.From)
			to, _ := json.Marshal(c.To)
			got = append(got, fmt.Sprintf("%s %s>%s", c.Path, from, to))
		}
		if text := strings.Join(got, "; "); text != test.want {
			t.Errorf("%s: got %s, want %s", test.name, text, test.want)
		}
	}
}

func TestRemove(t *testing.T) {
	got := object(t, `{env: [{name: a, v: 1}, {name: b, v: 2}], args: [p, q, r, s], keep: 1}`)
	Remove(got, paths(t, "env[name=a].name", "env[name=a]", "env[name=a].v", "args[0]", "args[2]", "args[0]", "absent.field", "keep[0]")...)
	if want := object(t, `{env: [{name: b, v: 2}], args: [q, s], keep: 1}`); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestKeep(t *testing.T) {
	got := object(t, `{c: [{name: a, cpu: 1, image: new}, {name: b, cpu: 1}]}`)
	live := object(t, `{c: [{name: b}, {name: a, cpu: 8, image: old}], other: 1}`)
	found := Keep(got, live, paths(t, "c[*].cpu", "other"))
	if want := object(t, `{c: [{name: a, cpu: 8, image: new}, {name: b}]}`); !found || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", found, got)
	}
}

func TestParseNamesTheFault(t *testing.T) {
	for text, from := range map[string]string{"/spec/replicas": "/spec/replicas", "spec.containers[app]": "[app]", "spec.": "", `a["b]`: `["b]`} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("from %q on", from)) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func randomValue(random *rand.Rand, depth int) any {
	words := []string{"name", "a", "b.c/d", `q"]`, ""}
	switch kind := random.IntN(4); {
	case depth == 0 || kind == 0:
		return words[random.IntN(len(words))]
	case kind == 1:
		list := []any{}
		for range random.IntN(3) {
			list = append(list, randomValue(random, depth-1))
		}
		return list
	}
	o := Object{}
	for range random.IntN(4) {
		o[words[random.IntN(len(words))]] = randomValue(random, depth-1)
	}
	return o
}

// A user copies paths from a plan into ignore rules, so each must parse, and lead to the very field.
func TestEveryDifferenceIsFoundUnderAPathThatLeadsToIt(t *testing.T) {
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 0))
		from, to := Object{"spec": randomValue(random, 4)}, Object{"spec": randomValue(random, 4)}
		changes := Diff(from, to)
		if (len(changes) == 0) != reflect.DeepEqual(from, to) || len(Diff(from, runtime.DeepCopyJSON(from))) > 0 {
			t.Fatalf("seed %d: %v and %v give %v", seed, from, to, changes)
		}
		for _, c := range changes {
			parsed, err := Parse(c.Path.String())
			before, _ := parsed.Get(from)
			after, _ := parsed.Get(to)
			if err != nil || !reflect.DeepEqual(before, c.From) || !reflect.DeepEqual(after, c.To) {
				t.Fatalf("seed %d: %s leads to %v and %v, not to %v and %v (%v)", seed, c.Path, before, after, c.From, c.To, err)
			}
			Remove(runtime.DeepCopyJSON(from), parsed)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"spec.replicas", `a["b.c"][name="d e"][3][*].f`, ".a", "[", `["\x"]`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(p.String()); err != nil || !slices.Equal(again, p) {
			t.Errorf("%q is written as %q, which reads as %v, %v", text, p, again, err)
		}
	})
}

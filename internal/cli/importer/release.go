package importer

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/text/manifest"
)

// The limits of a policy's schema.
const (
	maxSteps    = 32
	maxHooks    = 16
	maxHookName = 30
)

const withoutRoute = "Without a Gateway API route, a weight is a share of the pods, and no release with a match or mirror step starts"

// release gathers what one Canary or Rollout becomes.
type release struct {
	input  []manifest.Object
	origin manifest.Object
	source string
	// selectorsIn is shared by all releases, so that each namespace's selectors are read once.
	selectorsIn map[string][]selecting

	// policy is nil if none can be written.
	policy *config.RolloutPolicy
	// before are the objects that the policy needs, and after those that need it.
	before, after []runtime.Object
	// prometheus is the address that the queries so far went to.
	prometheus string
	// repeats are kept once all steps are known.
	repeats []repeat
	notes   []Note
	// err is the first fault in the input.
	err error
}

func (r *release) fail(err error) { r.err = cmp.Or(r.err, err) }

func (r *release) invalid(at place, format string, args ...any) {
	r.fail(fmt.Errorf("%s: %s: %s: %s", at.object.At(at.path), at.object, at.path, fmt.Sprintf(format, args...)))
}

func (r *release) note(level Level, at place, format string, args ...any) {
	r.add(Note{Level: level, Message: fmt.Sprintf(format, args...)}, at)
}

// noteFirst notes a to-do that prevents an outage.
func (r *release) noteFirst(at place, format string, args ...any) {
	r.add(Note{Level: Todo, Message: fmt.Sprintf(format, args...), first: true}, at)
}

func (r *release) add(n Note, at place) {
	n.Position, n.Object, n.Field = at.object.At(at.path), at.object.String(), at.path
	if !slices.Contains(r.notes, n) {
		r.notes = append(r.notes, n)
	}
}

func (r *release) at(path string) place { return place{r.origin, path} }

func (r *release) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.origin.Namespace, Name: name}
}

func (r *release) startPolicy(service string, workload config.Workload) {
	if r.origin.Name == "" {
		r.invalid(r.at("metadata.name"), "is missing")
	}
	r.policy = &config.RolloutPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: config.GroupVersion.String(), Kind: "RolloutPolicy"},
		ObjectMeta: r.meta(r.origin.Name),
		Spec: config.RolloutPolicySpec{
			Service: service, Workload: &workload, Analysis: config.Analysis{Source: r.source},
		},
	}
}

// twinOf names the Service that Perch makes for the candidate of a Service.
func twinOf(service string, blueGreen bool) string {
	switch {
	case service == "":
		return ""
	case blueGreen:
		return service + "-preview"
	}
	return service + "-candidate"
}

// try makes a change to the policy unless that leaves it invalid, and gives the reason if so.
func (r *release) try(change func(*config.RolloutPolicySpec)) error {
	trial := r.policy.Spec.DeepCopy()
	change(trial)
	if errs := trial.Validate(field.NewPath("spec")); len(errs) > 0 {
		return fmt.Errorf("%s", errs[0].Detail)
	}
	r.policy.Spec = *trial
	return nil
}

func (r *release) steps() []config.Step {
	if r.policy.Spec.Canary == nil {
		return nil
	}
	return r.policy.Spec.Canary.Steps
}

// addStep reports whether the step could be added.
func (r *release) addStep(at place, step config.Step) bool {
	err := r.try(func(s *config.RolloutPolicySpec) {
		s.Canary = cmp.Or(s.Canary, &config.Canary{})
		s.Canary.Steps = append(s.Canary.Steps, step)
	})
	if err != nil {
		r.note(Changed, at, "this step is left out: %v", err)
	}
	return err == nil
}

// fitSteps joins neighbouring weights, at the lower one, until the schema takes them.
func (r *release) fitSteps() {
	for i := len(r.steps()) - 2; len(r.steps()) > maxSteps; i-- {
		steps := r.steps()
		if i < 1 {
			i = len(steps) - 2
		}
		steps[i-1].For = config.NewDuration(steps[i-1].For.Get() + steps[i].For.Get())
		steps[i-1].Approval = steps[i-1].Approval || steps[i].Approval
		r.policy.Spec.Canary.Steps = slices.Delete(steps, i, i+1)
		i--
		r.note(Changed, r.at("spec"), "a policy has at most %d steps, so some are joined with the one before; the total time is the same", maxSteps)
	}
}

// approveLast makes a person's approval the last thing before the new version takes over.
func (r *release) approveLast() {
	spec := &r.policy.Spec
	if spec.BlueGreen != nil {
		spec.BlueGreen.Approval = true
		return
	}
	if len(r.steps()) == 0 {
		spec.Canary = spec.WithDefaults().Canary
	}
	spec.Canary.Steps[len(spec.Canary.Steps)-1].Approval = true
}

func (r *release) addHook(at place, hook config.Hook) bool {
	hook.Name = unique(label(hook.Name, maxHookName-3), "-", func(name string) bool {
		return slices.ContainsFunc(r.policy.Spec.Hooks, func(h config.Hook) bool { return h.Name == name })
	})
	if len(r.policy.Spec.Hooks) == maxHooks {
		r.note(Lost, at, "a policy has at most %d hooks", maxHooks)
		return false
	}
	err := r.try(func(s *config.RolloutPolicySpec) { s.Hooks = append(s.Hooks, hook) })
	if err != nil {
		r.note(Lost, at, "it cannot be a hook as it is: %v", err)
	}
	return err == nil
}

func (r *release) finish() Import {
	result := Import{From: r.origin.String()}
	if r.policy != nil {
		r.keepRepeats()
		// A pipe into kubectl never sees the exit code, so the policy itself must fail safe.
		if slices.ContainsFunc(r.notes, func(n Note) bool { return n.Level == Lost }) {
			r.approveLast()
		}
		r.fitSteps()
		result.Objects = slices.Concat(r.before, []runtime.Object{r.policy}, r.after)
	}
	rank := func(n Note) int {
		if n.first {
			return -1
		}
		return slices.Index([]Level{Lost, Todo, Changed}, n.Level)
	}
	result.Notes = slices.SortedStableFunc(slices.Values(r.notes), func(a, b Note) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.File, b.File), a.Line-b.Line)
	})
	return result
}

// duration reads a length of time. Argo also takes a bare number, as seconds.
func (r *release) duration(at place, text string, fallback time.Duration) time.Duration {
	if text == "" {
		return fallback
	}
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		r.invalid(at, "%q is not a duration: write one such as 30s or 5m", text)
	}
	return d.Round(time.Millisecond)
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// label makes a DNS label of a name.
func label(name string, limit int) string {
	name = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(norm.NFKC.String(name)), "-"), "-")
	return cmp.Or(strings.TrimRight(name[:min(len(name), limit)], "-"), "check")
}

func unique(name, separator string, taken func(string) bool) string {
	for n, base := 2, name; taken(name); n++ {
		name = base + separator + strconv.Itoa(n)
	}
	return name
}

// number writes a bound without the noise that arithmetic leaves, as in 1 - 0.99.
func number(x float64) string {
	if rounded := math.Round(x*1e12) / 1e12; math.Abs(x) >= 1e-6 && math.Abs(x) < 1e3 {
		x = rounded
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}

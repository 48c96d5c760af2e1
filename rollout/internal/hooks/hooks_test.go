package hooks

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
)

var noon = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)

// runWith returns a run in which each of the hooks is Pending.
func runWith(hooks ...config.Hook) *config.RolloutRun {
	run := &config.RolloutRun{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "checkout-3", UID: "uid"}}
	run.Spec.PolicyName = "checkout"
	run.Spec.Policy = config.RolloutPolicySpec{Service: "checkout", Hooks: hooks}.WithDefaults()
	run.Status.CandidateService, run.Status.Ports = "checkout-candidate", []int32{8080}
	for _, hook := range hooks {
		run.Status.Hooks = append(run.Status.Hooks, config.HookStatus{Name: hook.Name, State: config.HookPending})
	}
	return run
}

func (w work) String() string {
	var parts []string
	for i, attempts := range [][]attempt{w.record, w.cancel, w.start} {
		for _, a := range attempts {
			parts = append(parts, fmt.Sprintf("%s %s#%d", []string{"record", "cancel", "start"}[i], a.id.hook, a.id.number))
		}
	}
	for i, ids := range [][]attemptID{w.stop, w.retire} {
		for _, id := range ids {
			parts = append(parts, fmt.Sprintf("%s %s#%d", []string{"stop", "retire"}[i], id.hook, id.number))
		}
	}
	if w.wait > 0 {
		parts = append(parts, "wait "+w.wait.String())
	}
	return strings.Join(parts, ", ")
}

func TestPlan(t *testing.T) {
	first := attemptID{run: "uid", hook: "a", number: 1}
	decided := func(run *config.RolloutRun) { run.Status.Verdict = &config.Verdict{Outcome: config.PhaseRolledBack} }
	hasPassed := func(run *config.RolloutRun) { run.Status.Hooks[0].State = config.HookPassed }
	askedAgo := func(d time.Duration) func(*config.RolloutRun) {
		return func(run *config.RolloutRun) {
			run.Status.Hooks[0].Attempts, run.Status.Hooks[0].LastAttempt = 1, new(metav1.NewMicroTime(noon.Add(-d)))
		}
	}
	type started = map[attemptID]*result
	for name, c := range map[string]struct {
		when    config.HookTime
		change  func(*config.RolloutRun)
		started started
		want    string
	}{
		"hooks of one point run in order":           {want: "start a#1"},
		"an attempt under way is left alone":        {started: started{first: nil}},
		"an unwritten result is not asked again":    {started: started{first: {outcome: passed}}, want: "record a#1"},
		"a written result makes way":                {change: hasPassed, started: started{first: {outcome: passed}}, want: "start b#1, retire a#1"},
		"a restart does not repeat a passed hook":   {change: hasPassed, want: "start b#1"},
		"a restart keeps the interval":              {change: askedAgo(4 * time.Second), want: "wait 6s"},
		"the interval ends":                         {change: askedAgo(10 * time.Second), want: "start a#2"},
		"a verdict stops what is under way":         {change: decided, started: started{first: nil}, want: "cancel b#1, stop a#1"},
		"a verdict cancels what has stopped":        {change: decided, started: started{first: {}}, want: "cancel a#1, cancel b#1, retire a#1"},
		"a verdict keeps a result that came first":  {change: decided, started: started{first: {outcome: refused}}, want: "record a#1, cancel b#1"},
		"a verdict does not cancel AfterEnd":        {when: config.AfterEnd, change: decided, want: "start a#1"},
		"a new run of the same name starts afresh":  {change: func(run *config.RolloutRun) { run.UID = "new" }, started: started{first: nil}, want: "start a#1, stop a#1"},
		"a run that is gone stops what it had sent": {change: func(run *config.RolloutRun) { *run = config.RolloutRun{} }, started: started{first: nil}, want: "stop a#1"},
	} {
		run := runWith(config.Hook{Name: "a", When: c.when}, config.Hook{Name: "b", When: c.when})
		if c.change != nil {
			c.change(run)
		}
		if got := plan(run, c.started, noon).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAttemptsUntilAHookEnds(t *testing.T) {
	const limit = 500
	for _, c := range []struct {
		onFailure config.HookFailure
		outcome   outcome
		attempts  int32
		state     config.HookState
	}{
		{config.HookRollback, passed, 1, config.HookPassed},
		{config.HookRollback, refused, 1, config.HookFailed},
		{config.HookRollback, unanswered, 3, config.HookFailed},
		{config.HookIgnore, unanswered, 3, config.HookFailed},
		{config.HookRetry, passed, 1, config.HookPassed},
		{config.HookRetry, refused, limit, config.HookPending},
		{config.HookRetry, unanswered, limit, config.HookPending},
	} {
		entry := config.HookStatus{State: config.HookPending}
		for entry.State == config.HookPending && entry.Attempts < limit {
			entry = statusAfter(entry, config.Hook{OnFailure: c.onFailure}, result{c.outcome, "why"}, noon)
		}
		if entry.State != c.state || entry.Attempts != c.attempts || !strings.HasSuffix(entry.Message, "why") {
			t.Errorf("%+v: got %+v", c, entry)
		}
	}
}

// oneSecret answers every Get with the same Secret.
type oneSecret struct {
	client.Reader
	data map[string][]byte
}

func (s oneSecret) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	into.(*corev1.Secret).Data = s.data
	return nil
}

func TestCall(t *testing.T) {
	status := func(code int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code); fmt.Fprint(w, body) }
	}
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		outcome outcome
		message string
	}{
		"no content":   {status(204, ""), passed, "answered 204 No Content"},
		"refusal":      {status(403, "freeze\nuntil \x1b[1mMonday"), refused, "answered 403 Forbidden: freeze until [1mMonday"},
		"rate limit":   {status(429, ""), unanswered, "answered 429 Too Many Requests"},
		"server error": {status(503, ""), unanswered, "answered 503 Service Unavailable"},
		"not there":    {nil, unanswered, "connection refused"},
		"hangs up":     {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, unanswered, "closed the connection"},
		"redirect": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/login" {
				http.Redirect(w, r, "/login", http.StatusFound)
			}
		}, refused, "redirects are not followed"},
		"quotes the request": {func(w http.ResponseWriter, r *http.Request) {
			token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
			http.Error(w, fmt.Sprintf("no %s%s for %s or %s", r.Host, r.URL, token, r.URL.Query().Get("key")), http.StatusNotFound)
		}, refused, "no [hidden][hidden] for [hidden] or [hidden]"},
		"endless body": {func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusConflict)
			for r.Context().Err() == nil {
				fmt.Fprint(w, strings.Repeat("x", 1024))
			}
		}, refused, "xxx…"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(c.handler)
			defer server.Close()
			if c.handler == nil {
				server.Close()
			}
			run := runWith(config.Hook{Name: "a", HTTP: &config.HTTPHook{URL: server.URL + "/s3cret-path?key=s3cret%2Fkey", HeadersFrom: "token"}})
			secret := oneSecret{data: map[string][]byte{"authorization": []byte("Bearer s3cret-token\n")}}
			got := newCaller(secret, egress.Guard{}).call(t.Context(), run, pending(run)[0])
			if got.outcome != c.outcome || !strings.Contains(got.message, c.message) {
				t.Errorf("got %+v, want outcome %d and %q", got, c.outcome, c.message)
			}
			if strings.Contains(got.message, "s3cret") || strings.Contains(got.message, "127.0.0.1") || len(got.message) > 300 {
				t.Errorf("the message gives too much away: %q", got.message)
			}
		})
	}
}

func TestAGateThatMayNotBeCalledFailsAtOnce(t *testing.T) {
	guard := egress.Guard{
		Proxy: http.ProxyURL(nil),
		Lookup: func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("169.254.0.1")}, nil
		},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			t.Errorf("dialled %s", address)
			return nil, net.ErrClosed
		},
	}
	run := runWith(config.Hook{Name: "a", OnFailure: config.HookRetry, HTTP: &config.HTTPHook{URL: "http://s3cret.test/s3cret"}})
	a := pending(run)[0]
	entry := statusAfter(run.Status.Hooks[0], a.hook, newCaller(nil, guard).call(t.Context(), run, a), time.Now())
	if entry.State != config.HookFailed || !strings.Contains(entry.Message, "link-local") || strings.Contains(entry.Message, "s3cret") {
		t.Errorf("got %+v", entry)
	}
}

func TestCallTimesOut(t *testing.T) {
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer server.Close()
	defer close(release)
	run := runWith(config.Hook{Name: "a", HTTP: &config.HTTPHook{URL: server.URL}, Timeout: config.NewDuration(20 * time.Millisecond)})
	if got, want := newCaller(nil, egress.Guard{}).call(t.Context(), run, pending(run)[0]), (result{unanswered, "no answer within 20ms"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestOnlyAGateChangesItsKeyBetweenAttempts(t *testing.T) {
	for onFailure, changes := range map[config.HookFailure]bool{config.HookRollback: false, config.HookRetry: true} {
		run := runWith(config.Hook{Name: "a", OnFailure: onFailure})
		first := idempotencyKey(pending(run)[0])
		run.Status.Hooks[0].Attempts++
		if second := idempotencyKey(pending(run)[0]); (first != second) != changes {
			t.Errorf("%s: keys %s and %s", onFailure, first, second)
		}
	}
}

func TestJobNamesAreValidAndDistinct(t *testing.T) {
	seen := map[string]bool{}
	for _, run := range []string{"a-1", strings.Repeat("long.", 13) + "x-1"} {
		for _, id := range []attemptID{
			{"uid", "a", 0, 1}, {"uid", "a", 0, 2}, {"uid", "a", 1, 1}, {"other", "a", 0, 1}, {"uid", strings.Repeat("h", 30), 0, 1},
		} {
			name := jobName(run, id)
			if errs := validation.IsDNS1123Label(name); len(errs) > 0 || seen[name] {
				t.Errorf("%s: seen before %t, %v", name, seen[name], errs)
			}
			seen[name] = true
		}
	}
}

func TestNewJob(t *testing.T) {
	spec := &batchv1.JobSpec{TTLSecondsAfterFinished: new(int32(0)), ActiveDeadlineSeconds: new(int64(9999))}
	spec.Template.Labels = map[string]string{"app": "checkout", "team": "shop"}
	spec.Template.Spec.Containers = []corev1.Container{{Name: "test", Env: []corev1.EnvVar{{Name: "TARGET", Value: "$(PERCH_CANDIDATE_URL)"}}}}
	run := runWith(config.Hook{Name: "smoke", When: config.BeforeTraffic, Job: spec})
	run.Spec.Stable.Hash, run.Spec.Candidate.Hash = "old", "new"

	job := newJob(run, pending(run)[0], map[string]string{"app": "checkout"})
	pod := job.Spec.Template
	if !reflect.DeepEqual(pod.Labels, map[string]string{"team": "shop"}) {
		t.Errorf("the pod's labels are %v", pod.Labels)
	}
	if !metav1.IsControlledBy(job, run) || *job.Spec.BackoffLimit != 0 || pod.Spec.RestartPolicy != corev1.RestartPolicyNever ||
		job.Spec.TTLSecondsAfterFinished != nil || *job.Spec.ActiveDeadlineSeconds != 600+deadlineGrace {
		t.Errorf("got %+v", job)
	}
	if env := pod.Spec.Containers[0].Env; env[3].Value != "http://checkout-candidate.shop.svc:8080" || env[len(env)-1].Name != "TARGET" {
		t.Errorf("the environment is %v", env)
	}
	want := []corev1.EnvVar{{Name: "PERCH_NAMESPACE", Value: "shop"}, {Name: "PERCH_STABLE_HASH", Value: "old"}, {Name: "PERCH_CANDIDATE_HASH", Value: "new"}}
	if got := pod.Spec.Containers[0].Env[5:8]; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if other := newJob(run, pending(run)[0], map[string]string{"app": "checkout", "tier": "web"}); len(other.Spec.Template.Labels) != 2 {
		t.Errorf("labels that the Service does not select were changed to %v", other.Spec.Template.Labels)
	}
}

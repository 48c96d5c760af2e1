package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/internal/text/manifest"
)

type planOutput struct {
	Namespace, Delivery, Result, From string
	Plan                              config.DeliveryPlan
}

func (o output) plan() (out planOutput) {
	o.s.Helper()
	o.s.must(json.Unmarshal([]byte(o.stdout), &out))
	return out
}

// bind gives a new user one of the chart's roles in the namespace.
func (s *deliveryScenario) bind(role string) (user string) {
	s.Helper()
	s.kubectl("create", "rolebinding", role, "--clusterrole", role, "--user", s.namespace+role)
	return s.namespace + role
}

// policyReader is a user with the rights that a viewer had before there were Deliveries.
func (s *deliveryScenario) policyReader() (user string) {
	s.Helper()
	s.kubectl("create", "role", "reader", "--verb=get,list", "--resource=rolloutpolicies,rolloutruns")
	s.kubectl("create", "rolebinding", "reader", "--role=reader", "--user", s.namespace+"reader")
	return s.namespace + "reader"
}

func password(value string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: database}\nstringData: {password: %s}\n", value)
}

func TestAPlanIsReviewedAndThenAppliedByCommand(t *testing.T) {
	s := newDeliveryScenario(t)
	s.commit("Add the flags", files{"flags.yaml": configMap("flags", "one"), "old.yaml": configMap("old", "x"), "secret.yaml": password("first-password")})
	s.deliver(manual, prune)
	s.invoke("apply", shop).exits(1, "no terminal", "--yes")
	s.invoke("apply", shop, "--yes", "--wait").exits(0, "+ create ConfigMap", "is ready").hides("first-password")
	s.invoke("plan", shop).exits(0, "no changes")

	// No webhook is sent, so it is the command that has the source polled.
	commit := s.commit("Tell @everyone <b>", files{"flags.yaml": configMap("flags", "two"), "old.yaml": "", "secret.yaml": password("second-password")})
	s.invoke("plan", shop).exits(6, commit[:12], "release-bot", `~ data.value: "one" → "two"`, "- delete ConfigMap", "(masked)").hides("first-password", "second-password")
	s.invoke("plan", shop, "-o", "markdown").exits(6, "Tell @everyone <b>, by release-bot`", "```diff", `+     data.value: "two"`).hides("first-password", "second-password")
	reviewed := s.invoke("plan", shop, "-o", "json").exits(6).hides("first-password", "second-password").plan()
	equal(s, "the report", []string{reviewed.Delivery, reviewed.Result, reviewed.From, reviewed.Plan.Commit.ID}, []string{"shop", "Changes", "Source", commit})

	s.commit("Slip another change in", files{"flags.yaml": configMap("flags", "three")})
	s.invoke("plan", shop, "--as", s.bind("perch-viewer")).exits(6, "stored plan", `"two"`)
	s.invoke("apply", shop, "--plan", reviewed.Plan.ID).exits(4, "has changed", "nothing was applied")
	s.invoke("apply", shop, "--yes", "--as", s.bind("perch-editor")).exits(1, "may not impersonate").hides("ValidatingAdmissionPolicy")
	equal(s, "the value after both refusals", s.field("configmap/flags", ".data.value"), "one")

	id := s.invoke("plan", shop, "-o", "json").exits(6).plan().Plan.ID
	for range 2 {
		s.invoke("apply", shop, "--plan", id, "--wait").exits(0, "is applied", "is ready")
		equal(s, "the value", s.field("configmap/flags", ".data.value"), "three")
	}
	s.waitField("configmap/old", ".metadata.name", "")

	// The same drift twice: the first approval does not cover the second.
	for range 2 {
		s.kubectl("patch", "configmap/flags", "-p", `{"data": {"value": "by hand"}}`)
		s.waitDeliveryReason(config.ReasonDrifted)
		s.invoke("status", shop).exits(0, "DRIFT", `"by hand" → "three"`, "perch apply "+shop)
		s.invoke("apply", shop, "--yes").exits(0)
		equal(s, "the repaired value", s.field("configmap/flags", ".data.value"), "three")
	}

	s.commit("Break it", files{"flags.yaml": "kind: [ConfigMap"})
	equal(s, "the output of a failed plan", s.invoke("plan", shop, "-o", "json").exits(1, "RenderFailed", "flags.yaml").stdout, "")
	s.invoke("wait", shop).exits(5, "RenderFailed")
	s.commit("Empty it", files{"flags.yaml": "", "secret.yaml": "", "README.md": "Nothing here."})
	equal(s, "the result", s.invoke("plan", shop, "-o", "json").exits(7).plan().Result, "Refused")
	s.invoke("apply", shop, "--yes").exits(7, "Refused:")
}

func TestDeliveriesLeaveTheOtherFormsAsTheyWere(t *testing.T) {
	s := newDeliveryScenario(t)
	s.waitHealthyAfter(s.commit("Add the flags", files{"flags.yaml": configMap("flags", "one")}))
	s.invoke("status").exits(0, "There is no RolloutPolicy", shop, "Synced")
	var list struct{ Items, Deliveries []config.Delivery }
	s.must(json.Unmarshal([]byte(s.invoke("status", "-o", "json").exits(0).stdout), &list))
	equal(s, "items and deliveries", []int{len(list.Items), len(list.Deliveries)}, []int{0, 1})
	reader := s.policyReader()
	equal(s, "without the right", s.invoke("status", "--as", reader).exits(0).stdout, "There is no RolloutPolicy in namespace "+s.namespace+".\n")
	s.invoke("status", "-o", "yaml", "--as", reader).exits(0, "kind: List").hides("deliveries")
	s.invoke("status", "delivery/shp").exits(1, `did you mean "`+shop)
	s.invoke("abort", shop).exits(1, "takes a policy")
	s.invoke("plan", "checkout", "-o", "markdown").exits(1, "for a Delivery")
	s.invoke("wait", shop, "--commit", "main").exits(1, "git rev-parse")
	s.invoke("wait", shop, "--commit", "0000000", "--timeout", "2s").exits(3, "timed out")
}

func (s *deliveryScenario) waitHealthyAfter(commit string, edits ...func(*config.DeliverySpec)) {
	s.Helper()
	s.deliver(edits...)
	s.waitHealthy(commit)
}

func TestALocalFolderIsPlanned(t *testing.T) {
	s := newDeliveryScenario(t)
	encrypt := s.encrypter()
	secret := func(value string) string { return encrypt(password(value), "--encrypted-regex", "^stringData$") }
	source := files{"flags.yaml": configMap("flags", "one"), "old.yaml": configMap("old", "x"), "secret.yaml": secret("first-password")}
	commit := s.commit("Add the flags", source)
	file := filepath.Join(s.folder(files{"delivery.yaml": s.yaml(s.newDelivery(decrypt, prune))}), "delivery.yaml")
	key, err := base64.StdEncoding.DecodeString(s.field("secret/keys", `.data.identity\.agekey`))
	s.must(err)
	byValue, byFile := []string{"SOPS_AGE_KEY=" + string(key)}, []string{"SOPS_AGE_KEY_FILE=" + filepath.Join(s.folder(files{"key": string(key)}), "key")}

	s.invoke("plan", "-f", file).exits(1, "--dir")
	s.invokeWith(input{env: byValue}, "plan", "-f", file, "--dir", s.repo.Dir).exits(6, "3 to create", "local folder").hides("first-password", "perch apply")
	equal(s, "planning created it", s.has("configmap/flags"), false)

	s.waitHealthyAfter(commit, decrypt)
	s.invokeWith(input{env: byFile}, "plan", shop, "--dir", s.repo.Dir).exits(0, "no changes").hides("not compared")
	s.invoke("plan", shop, "--dir", s.repo.Dir).exits(0, "1 encrypted and not compared")
	edited := s.folder(files{"flags.yaml": configMap("flags", "two"), "secret.yaml": secret("second-password")})
	s.invokeWith(input{env: byFile}, "plan", shop, "--dir", edited).exits(6, `→ "two"`, "(masked) → (masked)").hides("first-password", "second-password", "delete")
	// The file turns prune on, and the stored status says what there is to prune.
	s.invokeWith(input{env: byFile}, "plan", "-f", file, "--dir", edited).exits(6, "- delete ConfigMap "+s.namespace+"/old")
	s.invoke("plan", shop, "--dir", filepath.Join(edited, "absent")).exits(1, "absent")
	equal(s, "the value after planning", s.field("configmap/flags", ".data.value"), "one")
}

// asInExample applies an example's ServiceAccount and rights, and has the Delivery use them. The Secret gets the repository's credentials.
func (s *deliveryScenario) asInExample(file, secret string) func(*config.DeliverySpec) {
	s.Helper()
	objects, err := manifest.LoadAll([]string{filepath.Join(rig.Root(), "examples", file)}, nil)
	s.must(err)
	example := &config.Delivery{}
	for _, o := range objects {
		if o.Kind == "Delivery" {
			s.must(json.Unmarshal(o.JSON, example))
		} else {
			s.pipe(string(o.JSON), "apply", "-f", "-")
		}
	}
	s.create(&corev1.Secret{ObjectMeta: s.meta(secret), Data: s.gitServer.Secret()})
	return func(spec *config.DeliverySpec) {
		spec.ServiceAccountName, spec.Webhook, spec.Source.Git.SecretName = example.Spec.ServiceAccountName, nil, secret
	}
}

func TestAChartIsPlannedFromTwoFoldersAndAppliedWithTheExamplesRights(t *testing.T) {
	s := newDeliveryScenario(t)
	s.commit("Add the chart", smallChart(files{"values.yaml": "value: one"}))
	s.deliver(manual, fromSmallChart, s.asInExample("delivery-chart.yaml", "values-git"), func(spec *config.DeliverySpec) { spec.Helm.ValuesSource = spec.Source.DeepCopy() })
	s.invoke("apply", shop, "--yes", "--wait").exits(0, "install the release")
	s.invoke("history", shop).exits(0, "1 (Helm 1)", "Add the chart")
	s.invoke("plan", shop, "--dir", s.repo.Dir).exits(1, "--values-dir")
	s.invoke("plan", shop, "--dir", s.repo.Dir, "--values-dir", s.folder(files{"values.yaml": "value: two"})).exits(6, "upgrade the release", `"one" → "two"`)
}

// guardedApp is the app with its policy, at a tag.
func (s *deliveryScenario) guardedApp(tag string) files {
	s.Container().Image = "demo:" + tag
	return files{"app.yaml": s.yaml(append(s.Objects(), s.policy)...)}
}

// abortRun rolls the first run back. That needs no traffic.
func (s *deliveryScenario) abortRun() {
	s.Helper()
	s.eventually("a run", func() bool { return s.findRun(1).Status.Phase == config.PhaseProgressing })
	s.invoke("abort", "checkout").exits(0)
}

func TestABadCommitIsUndoneAndTheSourceResumed(t *testing.T) {
	for name, mode := range map[string]config.SyncMode{"manual": config.SyncManual, "automatic": config.SyncAutomatic} {
		t.Run(name, func(t *testing.T) { newDeliveryScenario(t).undoAndResume(mode) })
	}
}

func (s *deliveryScenario) undoAndResume(mode config.SyncMode) {
	sync := func(spec *config.DeliverySpec) { spec.Sync = mode }
	image := func() string { return s.field("deployment/checkout", ".spec.template.spec.containers[0].image") }
	good := s.commit("Add the shop", s.guardedApp("v1"))
	s.deliver(sync, selfHeal, prune, s.asInExample("delivery-kustomize.yaml", "shop-git"))
	s.invoke("apply", shop, "--yes", "--wait", "--timeout=1m").exits(0)
	s.invoke("undo", shop).exits(1, "no earlier revision")

	bad := s.commit("Release v2", s.guardedApp("v2"))
	s.invoke("apply", shop, "--yes").exits(0)
	s.abortRun()
	s.invoke("wait", shop, "--commit", bad[:7], "--timeout=1m").exits(2, "rolled back", "Release v2", "release-bot")
	s.invoke("status", "checkout").exits(0, bad[:12], "Release v2", "revision 2 of Delivery")
	s.invoke("history", "checkout").exits(0, bad[:12], "release-bot")
	s.invoke("status", shop).exits(0, "RolledBack", "Deployment "+s.namespace+"/checkout", "perch undo "+shop)

	s.invoke("pause", shop).exits(0, "perch resume "+shop)
	s.invoke("undo", shop).exits(0, "revision 1", "no longer paused", "perch resume "+shop)
	equal(s, "the image after undo", image(), "demo:v1")
	s.invoke("wait", shop, "--timeout=1m").exits(0, good[:12], "pinned")
	s.invoke("history", shop).exits(0, "Failed", "pinned")
	s.invoke("undo", shop, "--to", "2").exits(1, "is Failed")

	fix := s.guardedApp("v1")
	fix["flags.yaml"] = configMap("flags", "fixed")
	fixed := s.commit("Fix it", fix)
	s.invoke("wait", shop, "--commit", fixed).exits(5, "pinned")
	s.invoke("status").exits(0, "pinned", "perch resume "+shop)
	s.invoke("resume", shop).exits(0, "no longer pinned")
	s.invoke("apply", shop, "--yes").exits(0)
	s.invoke("wait", shop, "--commit", fixed, "--timeout=1m").exits(0).hides("pinned")
	equal(s, "the fix", []string{s.field("configmap/flags", ".data.value"), image()}, []string{"fixed", "demo:v1"})

	// The fix was healthy, but once it is undone no undo goes back to it.
	s.invoke("undo", shop, "--from", "2").exits(1, "nothing was undone")
	s.invoke("undo", shop, "--from", "4").exits(0, "revision 3")
	s.invoke("wait", shop, "--timeout=1m").exits(0)
	s.invoke("history", shop).exits(0, "Healthy, undone")
	s.invoke("undo", shop).exits(1, "no earlier revision")
	s.invoke("undo", shop, "--to", "4").exits(1, "was undone")
}

func TestTheShippedRuleFindsAStalledDelivery(t *testing.T) {
	s := newDeliveryScenario(t)
	s.commit("Break it", files{"flags.yaml": "kind: [ConfigMap"})
	s.deliver()
	m := s.startMonitor(s.deliverer.Metrics)
	m.expect(fmt.Sprintf(`ALERTS{alertname="PerchDeliveryStalled", namespace=%q, delivery="shop"}`, s.namespace), `reason="RenderFailed"`)
	// The delivery controller must not count as a leader for the rule PerchHasNoLeader.
	m.expect("absent(perch_leader == 1)", "=> 1")
}

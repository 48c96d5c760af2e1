package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// byService matches the tags and metrics that name a Kubernetes Service. A bare "service" is usually the application.
var byService = regexp.MustCompile(`(?i)(kube|k8s|destination|dst)[._]?service|upstream|backend|traefik|envoy`)

// translateText is translate for a query whose language Perch cannot read, so it goes by names alone. It leaves the markers in.
func (n naming) translateText(text string) query {
	t := &translation{naming: n}
	text = t.renameServices(text)
	t.readsGone(text)
	if renamed := strings.NewReplacer("rollouts_pod_template_hash", "pod_template_hash", argoHashLabel, "pod-template-hash").Replace(text); renamed != text {
		text = renamed
		t.remark("the query now reads the pod label pod-template-hash: have your agent keep it, or use $replicaSet")
	}
	if t.candidateWorkload != "" {
		// Datadog's agent puts both tags on all that it collects from a Deployment's pod.
		tag := regexp.MustCompile(`\bkube_deployment:` + regexp.QuoteMeta(t.candidateWorkload) + `([\s,}])`)
		if renamed := tag.ReplaceAllString(text, "kube_replica_set:"+markReplicaSet+"$1"); renamed != text {
			text, t.narrowed = renamed, true
			t.remark("kube_deployment now finds both versions, so the query reads kube_replica_set: see that its metrics have that tag")
		}
	}
	if i := slices.IndexFunc(t.podLabels, func(label string) bool { return hasWord(text, label) }); i >= 0 {
		t.doubt = fmt.Sprintf("it reads %s, a label that Perch does not put on pods: use $replicaSet or $hash", t.podLabels[i])
	}
	t.doubtNames(text)
	t.text = t.finish(text)
	return t.query
}

// doubtNames finds the names that now stand for other pods than they did.
func (t *translation) doubtNames(text string) {
	if namesVersion(text) {
		return
	}
	service := cmp.Or(t.sharedIn(text), t.apexService)
	if !t.routed {
		service = cmp.Or(service, t.stableService)
	}
	switch {
	case hasWord(text, t.candidateWorkload):
		t.doubt = fmt.Sprintf("the name %s found the canary alone, and would now find both versions: use $replicaSet, $hash or $service", t.candidateWorkload)
	case !hasWord(text, service):
	case byService.MatchString(text):
		t.doubt = fmt.Sprintf("it reads Service %s, which may now lead to other pods than it did: use $service, $replicaSet or $hash", service)
	default:
		t.remark("if %s here is the Kubernetes Service, and not the application, it may now lead to other pods than it did: use $service, $replicaSet or $hash", service)
	}
}

var (
	// notLiteral matches a credential that comes from a variable or a Secret.
	notLiteral = regexp.MustCompile("(?i)((bearer|basic|token)\\s+)?(\\$[{(]?\\w|\ue000)")
	credential = regexp.MustCompile(`(?i)(auth(orization)?|passw\w*|secret|token|(api|app|application|access|private|query)[-_]?key|\bkey|signature|session\w*)\\?["']?\s*[:=]\s*\\?["']?[\w/+%]` +
		`|bearer\s+\w|://[^/\s]*:[^/\s]*@|(^|\s)(-u|--user|--token|--password)[ =]`)
)

// hasCredential reports whether a text seems to have a credential written in it. Whoever may read runs could read it in a policy.
func hasCredential(text string) bool {
	return credential.MatchString(notLiteral.ReplaceAllString(text, "$$"))
}

// renameHost replaces a Service's name where it stands as a host, or as the first part of one.
func renameHost(text, service, with string) string {
	host := regexp.MustCompile(`(^|[^\w.-])` + regexp.QuoteMeta(service) + `([^\w-]|$)`)
	return host.ReplaceAllString(text, "${1}"+with+"${2}")
}

// callsService reports whether a text has a Service's name in the cluster as the host of a URL, or before a port.
func callsService(text, service string) bool {
	host := regexp.QuoteMeta(service) + `(\.[^\s./:]+(\.svc[\w.]*)?)?`
	return regexp.MustCompile(`://` + host + `([\s:/?"']|$)|(^|[^\w./-])` + host + `:\d`).MatchString(text)
}

// nowOnlyStable says why a call no longer tries the candidate, if it goes to a Service that reached both versions. It is empty otherwise.
func (n naming) nowOnlyStable(text string) string {
	for _, service := range n.sharedServices {
		if n.routed && callsService(text, service) {
			return fmt.Sprintf("it calls Service %s, which reached both versions and now reaches only stable: have it call %s", service, twinOf(service, n.blueGreen))
		}
	}
	return ""
}

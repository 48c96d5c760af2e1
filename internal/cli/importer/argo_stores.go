package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	strictjson "sigs.k8s.io/json"

	"github.com/perch-delivery/perch/internal/text/jsonpath"
)

// argoStores build the request of each provider that is asked over HTTP, from its settings. Each says what the conditions call result.
var argoStores = map[string]func(*analysis, *request, []byte) (resultShape, error){
	"web": (*analysis).askWeb, "datadog": (*analysis).askDatadog, "newRelic": (*analysis).askNewRelic,
	"influxdb": (*analysis).askInfluxDB, "graphite": (*analysis).askGraphite,
}

func (n *analysis) convertStore(at place, m argoMetric, provider string) error {
	if m.SuccessCondition == "" && m.FailureCondition == "" {
		return errors.New("it checks only that there is an answer, and a criterion needs a condition: write one, or a hook")
	}
	q := &request{names: n.naming}
	settings, err := n.args.fillRequest(string(m.Provider[provider]), &q.Secret)
	if err != nil {
		return err
	}
	shape, err := argoStores[provider](n, q, []byte(settings))
	success, successErr := n.args.fill(m.SuccessCondition)
	failure, failureErr := n.args.fill(m.FailureCondition)
	interval, intervalErr := n.args.fill(m.Interval)
	if err := cmp.Or(err, successErr, failureErr, intervalErr); err != nil {
		return err
	}
	c, err := readResultConditions(success, failure, shape)
	if err != nil {
		return err
	}
	if q.every(n.duration(at.child("interval"), interval, 0)); m.Interval == "" || m.Count != nil {
		n.note(Changed, at, "the request is now repeated every %s, in each step and in the watch after the promotion", q.WithDefaults().Interval.Get())
	}
	n.noteJudging(at, m, false)
	if c.guarded {
		n.note(Todo, at, "its condition allowed for an empty result, which now holds the run as no data: if that is normal, have the query give a value")
	}
	return n.addRequest(at, check{name: m.Name, observeOnly: n.isDryRun(m.Name)}, q, c.readings, c.on)
}

// readSettings is strict, since a setting that is not known may change what is asked.
func readSettings[T any](settings []byte) (into T, err error) {
	faults, err := strictjson.UnmarshalStrict(settings, &into)
	if err != nil {
		return into, errors.New("its provider's settings cannot be read")
	}
	if len(faults) > 0 {
		return into, fmt.Errorf("a JSON query has nothing for its provider's %w", faults[0])
	}
	return into, nil
}

// useSecret sets the provider's own Secret. inArgos means that it is in the namespace of Argo's controller.
func (q *request) useSecret(name string, inArgos bool) error {
	if q.Secret != "" && (q.Secret != name || inArgos) {
		return errTwoSecrets
	}
	q.Secret, q.secretElsewhere = name, inArgos
	return nil
}

// addressIn returns a store's address from a Secret of the input. Nothing else of a Secret is read.
func (n *analysis) addressIn(secret string) string {
	for _, o := range n.input {
		if is(o, "", "Secret") && o.Name == secret {
			var s corev1.Secret
			_ = json.Unmarshal(o.JSON, &s) // A Secret that cannot be read gives no address.
			return strings.TrimSpace(cmp.Or(s.StringData["address"], string(s.Data["address"])))
		}
	}
	return ""
}

func (n *analysis) askWeb(q *request, settings []byte) (resultShape, error) {
	web, err := readSettings[struct {
		URL     string `json:"url"`
		Method  string `json:"method"`
		Headers []struct {
			Key   string `json:"key"`
			Value string `json:"value"`
		} `json:"headers"`
		Body           string          `json:"body"`
		JSONBody       json.RawMessage `json:"jsonBody"`
		JSONPath       string          `json:"jsonPath"`
		TimeoutSeconds int32           `json:"timeoutSeconds"`
		Insecure       bool            `json:"insecure"`
	}](settings)
	if err != nil {
		return resultShape{}, err
	}
	q.doubt = q.names.nowOnlyStable(web.URL)
	// A request that names the version in one place may name the application in another.
	if namesVersion(q.names.translateText(string(settings)).text) {
		q.names.sharedServices, q.names.stableService = nil, ""
	}
	q.URL, q.Method, q.Body = q.translated(web.URL), web.Method, q.translated(cmp.Or(string(web.JSONBody), web.Body))
	for _, h := range web.Headers {
		q.header(h.Key, q.translated(h.Value))
	}
	if web.Body != "" && !json.Valid([]byte(web.Body)) && q.ContentType() == "application/json" {
		q.header("Content-Type", "text/plain")
	}
	if q.within(time.Duration(web.TimeoutSeconds) * time.Second); web.Insecure {
		q.remarks = append(q.remarks, certificatesChecked)
	}
	path := strings.TrimSuffix(strings.TrimPrefix(cmp.Or(strings.TrimSpace(web.JSONPath), "{$}"), "{"), "}")
	if _, err := jsonpath.Parse(path); err != nil || !strings.HasPrefix(web.JSONPath+"{", "{") {
		return resultShape{}, fmt.Errorf("its jsonPath %s has more than keys and indexes", web.JSONPath)
	}
	return resultShape{path: path, takesFirst: strings.Contains(path, "[*]")}, nil
}

type datadogSettings struct {
	APIVersion     string            `json:"apiVersion"`
	Interval       string            `json:"interval"`
	RequestTimeout string            `json:"requestTimeout"`
	Query          string            `json:"query"`
	Queries        map[string]string `json:"queries"`
	Formula        string            `json:"formula"`
	Aggregator     string            `json:"aggregator"`
	SecretRef      struct {
		Name       string `json:"name"`
		Namespaced bool   `json:"namespaced"`
	} `json:"secretRef"`
}

var grouped = regexp.MustCompile(`\bby\s*\{`)

func (n *analysis) askDatadog(q *request, settings []byte) (resultShape, error) {
	d, err := readSettings[datadogSettings](settings)
	window, windowErr := time.ParseDuration(cmp.Or(d.Interval, "5m"))
	timeout, timeoutErr := time.ParseDuration(cmp.Or(d.RequestTimeout, "0s"))
	if err := cmp.Or(err, windowErr, timeoutErr, q.useSecret(cmp.Or(d.SecretRef.Name, "datadog"), !d.SecretRef.Namespaced)); err != nil {
		return resultShape{}, err
	}
	address := n.addressIn(q.Secret)
	if address == "" {
		address = datadogSite
		q.remarks = append(q.remarks, "Argo took Datadog's address from its Secret: if yours is not "+datadogSite+", correct the query's url")
	}
	q.signInToDatadog("api-key", "app-key", window)
	q.within(timeout)
	switch {
	case d.Query == "" && (d.APIVersion != "v2" || len(d.Queries) == 0):
		return resultShape{}, errors.New("it has no query")
	case d.APIVersion != "v2":
		q.askDatadog(address, d.Query)
		return resultShape{path: "series[0].pointlist[-1][1]"}, nil
	case grouped.Match(settings):
		return resultShape{}, errors.New("it gives a number for each group, and a criterion reads one: take the grouping out")
	}
	q.at(address, "/api/v2/query/scalar")
	q.Body, q.ErrorPath = d.scalarRequest(q), "errors"
	return resultShape{path: "data.attributes.columns[0].values[0]"}, nil
}

// scalarRequest is the body for version 2 of Datadog's API, which takes times in milliseconds.
func (d datadogSettings) scalarRequest(q *request) string {
	if d.Query != "" {
		d.Queries = map[string]string{"query": d.Query}
	}
	var queries []string
	for _, name := range slices.Sorted(maps.Keys(d.Queries)) {
		queries = append(queries, fmt.Sprintf(`{"data_source": "metrics", "name": %s, "aggregator": %s, "query": %s}`,
			inJSON(name), inJSON(cmp.Or(d.Aggregator, "last")), inJSON(q.translated(strings.TrimSpace(d.Queries[name])))))
	}
	var formula string
	if d.Formula != "" {
		formula = `{"formula": ` + inJSON(d.Formula) + "}"
	}
	return fmt.Sprintf(`{"data": {"type": "scalar_request", "attributes": {"from": %s000, "to": %s000, "queries": [%s], "formulas": [%s]}}}`,
		markFrom, markTo, strings.Join(queries, ", "), formula)
}

func inJSON(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // A string always encodes.
	return strings.TrimSpace(out.String())
}

func (n *analysis) askNewRelic(q *request, settings []byte) (resultShape, error) {
	nr, err := readSettings[struct {
		Profile string `json:"profile"`
		Query   string `json:"query"`
		Timeout *int32 `json:"timeout"`
	}](settings)
	if err := cmp.Or(err, q.useSecret(cmp.Or(nr.Profile, "newrelic"), true)); err != nil {
		return resultShape{}, err
	}
	seconds := *cmp.Or(nr.Timeout, new(int32(5)))
	if seconds > 5 {
		q.within(time.Duration(seconds)*time.Second + 5*time.Second)
	}
	q.URL, q.ErrorPath = "https://api.newrelic.com/graphql", "errors"
	q.header("API-Key", markSecret("personal-api-key"))
	graphQL := fmt.Sprintf("{actor {account(id: %s) {nrql(query: %s, timeout: %d) {results}}}}", markSecret("account-id"), inJSON(q.translated(strings.TrimSpace(nr.Query))), seconds)
	q.Body = `{"query": ` + inJSON(graphQL) + "}"
	q.remarks = append(q.remarks, "Argo took New Relic's region from its Secret: for an account in the EU, change the query's host to api.eu.newrelic.com")
	return resultShape{path: "data.actor.account.nrql.results", rows: true}, nil
}

func (n *analysis) askInfluxDB(q *request, settings []byte) (resultShape, error) {
	influx, err := readSettings[struct {
		Profile string `json:"profile"`
		Query   string `json:"query"`
	}](settings)
	if err := cmp.Or(err, q.useSecret(cmp.Or(influx.Profile, "influxdb"), true)); err != nil {
		return resultShape{}, err
	}
	address := n.addressIn(q.Secret)
	if address == "" {
		return resultShape{}, fmt.Errorf("InfluxDB's address is in Secret %s: add that to the input, with only its key address", q.Secret)
	}
	q.askInfluxDB(address, influx.Query, "authToken")
	return resultShape{path: "[*]._value", list: true}, nil
}

func (n *analysis) askGraphite(q *request, settings []byte) (resultShape, error) {
	graphite, err := readSettings[struct {
		Address string `json:"address"`
		Query   string `json:"query"`
	}](settings)
	if err == nil {
		err = q.askGraphite(graphite.Address, strings.Join(strings.Fields(graphite.Query), ""))
	}
	return resultShape{path: "[0].datapoints[*][0]", list: true}, err
}

package importer

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// The markers of a request, beside those of a query.
const (
	markFrom = "\ue000from\ue001"
	markTo   = "\ue000to\ue001"
)

func markSecret(key string) string { return "\ue000secret." + key + "\ue001" }

// request is a JSON query that is being built. Its texts still have markers.
type request struct {
	config.JSONQuery
	// query has the doubts and remarks on all its texts.
	query
	names naming
	// secretElsewhere says that the Secret is not in the policy's namespace yet.
	secretElsewhere bool
}

// reading is one number in a request's answer.
type reading struct {
	path   string
	pick   config.Pick
	equals *string
}

// translated rewrites a text that the user wrote.
func (q *request) translated(text string) string {
	t := q.names.translateText(text)
	q.doubt, q.remarks = cmp.Or(q.doubt, t.doubt), append(q.remarks, t.remarks...)
	return t.text
}

func (q *request) param(name, value string) {
	q.Params = append(q.Params, config.QueryParam{Name: name, Value: value})
}

func (q *request) header(name, value string) {
	q.Headers = append(q.Headers, config.NameValue{Name: name, Value: value})
}

// every sets the interval, within a query's limits. 0 leaves the default.
func (q *request) every(interval time.Duration) {
	if interval > 0 {
		q.Interval = config.NewDuration(min(max(interval, time.Second), time.Hour))
	}
}

func (q *request) within(timeout time.Duration) {
	if timeout > 0 {
		q.Timeout = config.NewDuration(min(max(timeout, time.Second), time.Minute))
	}
}

// written returns the query as a policy has it.
func (q *request) written(namespace string) (config.JSONQuery, error) {
	out := *q.DeepCopy()
	scheme, rest, _ := strings.Cut(out.URL, "://")
	end := strings.IndexAny(rest+"/", "/?")
	host := strings.NewReplacer(markService, cmp.Or(q.names.twin, markService), markNamespace, cmp.Or(namespace, markNamespace)).Replace(rest[:end])
	if marker.MatchString(scheme + host) {
		return out, errors.New("its host comes from a Secret or is known only in a run, and a query's host must be written out: write it under analysis.jsonQueries, with ${secret.KEY} for the rest of the URL")
	}
	out.URL = scheme + "://" + host + rest[end:]
	texts, all := []*string{&out.URL, &out.Body}, []string{out.URL, out.Body}
	for i, p := range out.Params {
		texts, all = append(texts, &out.Params[i].Value), append(all, p.Name+"="+p.Value)
	}
	for i, h := range out.Headers {
		texts, all = append(texts, &out.Headers[i].Value), append(all, h.Name+": "+h.Value)
	}
	if slices.ContainsFunc(all, hasCredential) {
		return out, errors.New("it seems to have a credential written in it, which does not belong in a policy: write it under analysis.jsonQueries, with a Secret")
	}
	for _, text := range texts {
		*text = variables(strings.ReplaceAll(*text, "$", "$$"))
	}
	return out, nil
}

// addRequest adds a criterion on some numbers of a request's answer. condition writes it, given the expression for each number.
func (r *release) addRequest(at place, c check, q *request, readings []reading, condition func(values []string) string) error {
	written, err := q.written(r.origin.Namespace)
	if err != nil {
		return err
	}
	c.query = q.query
	added := r.addCriterion(at, c, func(a *config.Analysis, name string) string {
		values := make([]string, len(readings))
		for i, reading := range readings {
			written.Path, written.Pick, written.Equals = reading.path, reading.pick, reading.equals
			values[i] = "candidate.queries." + addJSONQuery(a, name, written)
		}
		return condition(values)
	})
	if u, err := url.Parse(written.URL); added && err == nil {
		r.noteAccess(at, q, u)
	}
	return nil
}

func (r *release) noteAccess(at place, q *request, u *url.URL) {
	r.note(Todo, at, "unless %s is a Service in the policy's namespace, written with that namespace, have it listed in destinations.queries of Perch's chart", u.Hostname())
	if q.Secret == "" {
		return
	}
	allow := fmt.Sprintf("kubectl annotate secret %s %s=%s://%s", q.Secret, keys.Destinations, u.Scheme, u.Host)
	if q.secretElsewhere {
		r.note(Todo, at, "copy Secret %s into the policy's namespace, and say where it may be sent: %s", q.Secret, allow)
	} else {
		r.note(Todo, at, "say where its Secret may be sent: %s", allow)
	}
}

// addJSONQuery returns the name under which the analysis has the query.
func addJSONQuery(a *config.Analysis, name string, q config.JSONQuery) string {
	for _, known := range a.JSONQueries {
		if q.Name = known.Name; reflect.DeepEqual(q, known) {
			return known.Name
		}
	}
	q.Name = queryName(a, name)
	a.JSONQueries = append(a.JSONQueries, q)
	return q.Name
}

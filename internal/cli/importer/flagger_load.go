package importer

import (
	"cmp"
	"errors"
	"flag"
	"io"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/shlex"
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
)

// startsLoad reports whether Flagger's load tester runs a command in the background. Such a command never fails a release.
func startsLoad(w canaryWebhook) bool {
	return w.Type != "post-rollout" && w.Metadata["cmd"] != "" && cmp.Or(w.Metadata["type"], "cmd") == "cmd"
}

// convertLoad turns a run of hey into synthetic requests. Its notes never repeat the command, which may contain a token.
func (c *canary) convertLoad(at place, command string) {
	load, err := parseHey(command)
	if err == nil {
		err = c.aim(&load)
	}
	if err == nil && !slices.Contains([]string{"", http.MethodGet, http.MethodHead, http.MethodOptions}, load.Method) {
		err = errors.New("its method may change data, and Perch would repeat the request to stable's pods too, until the watch after promotion ends")
	}
	synthetic := cmp.Or(c.policy.Spec.Analysis.Synthetic, &config.Synthetic{})
	if err == nil && (len(load.Validate(nil)) > 0 || len(synthetic.Requests) == config.MaxSyntheticRequests) {
		err = errors.New("its request is not one that Perch can send")
	}
	if err != nil {
		c.note(Todo, at, "this load generator is left out, as %v. If the Service has too little traffic without it, list requests in analysis.synthetic", err)
		return
	}
	synthetic.Requests = append(synthetic.Requests, load.SyntheticRequest)
	interval := c.duration(c.analysis.child("interval"), c.process.Interval, time.Minute)
	added := int32(min(float64(config.MaxSyntheticPerSecond-synthetic.PerSecond), math.Ceil(load.rate(interval))))
	synthetic.PerSecond += added
	c.policy.Spec.Analysis.Synthetic = synthetic
	c.note(Changed, at, "now in analysis.synthetic: Perch itself sends this request to both versions' pods, past any gateway, until the watch after promotion ends, and judges the answers. "+
		"It adds %d to perSecond, which all listed requests share equally", added)
}

// heyLoad is what a command line of hey asks for.
type heyLoad struct {
	config.SyntheticRequest
	url       *url.URL
	host      string
	perSecond float64
	// count is how many requests it sends in all, or 0 if it runs for a time.
	count uint
}

// rate is the requests a second, if the command is started once in each interval.
func (l *heyLoad) rate(interval time.Duration) float64 {
	if l.count == 0 {
		return l.perSecond
	}
	return min(l.perSecond, float64(l.count)/max(1, interval.Seconds()))
}

var (
	// shellSyntax matches what a shell would expand or act on, outside single quotes.
	shellSyntax  = regexp.MustCompile("[$`;|<>\n]|\\s&|&\\s|&&|&$")
	singleQuoted = regexp.MustCompile(`'[^']*'`)
	secretName   = regexp.MustCompile(`(?i)auth|token|key|secret|passw|session|signature`)
)

func parseHey(command string) (load heyLoad, err error) {
	words, err := shlex.Split(command)
	if err != nil || len(words) == 0 || words[0] != "hey" || shellSyntax.MatchString(singleQuoted.ReplaceAllString(strings.TrimSpace(command), "")) {
		return load, errors.New("it is not one plain hey command")
	}
	flags := flag.NewFlagSet("hey", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	workers, rate := flags.Uint("c", 50, ""), flags.Float64("q", 0, "")
	contentType, accept := flags.String("T", "text/html", ""), flags.String("A", "", "")
	flags.StringVar(&load.Method, "m", "", "")
	flags.StringVar(&load.Body, "d", "", "")
	flags.StringVar(&load.host, "host", "", "")
	flags.Func("H", "", func(line string) error {
		name, value, _ := strings.Cut(line, ":")
		load.setHeader(name, strings.TrimSpace(value))
		return nil
	})
	flags.UintVar(&load.count, "n", 200, "")
	lasts := flags.Duration("z", 0, "")
	// These say how it connects and reports. They do not change the request.
	for _, name := range []string{"t", "o", "cpus"} {
		flags.String(name, "", "")
	}
	for _, name := range []string{"h2", "disable-compression", "disable-keepalive", "disable-redirects"} {
		flags.Bool(name, false, "")
	}
	if flags.Parse(words[1:]) != nil || flags.NArg() != 1 {
		return load, errors.New("it has an option that Perch cannot carry over, such as a file, a proxy or a password")
	}
	if load.url, err = url.Parse(flags.Arg(0)); err != nil || load.url.Host == "" {
		return load, errors.New("it has no valid URL")
	}
	load.Path, load.Method, load.perSecond = load.url.RequestURI(), strings.ToUpper(load.Method), config.MaxSyntheticPerSecond
	if limited := *rate * float64(*workers); limited > 0 {
		load.perSecond = limited
	}
	if *lasts > 0 {
		load.count = 0
	}
	load.setHeader("Accept", *accept)
	if load.Body != "" && !slices.ContainsFunc(load.Headers, isHeader("Content-Type")) {
		load.setHeader("Content-Type", *contentType)
	}
	if load.mayHaveSecret() {
		return load, errors.New("it seems to send a credential, which does not belong in a policy")
	}
	return load, nil
}

func isHeader(name string) func(config.NameValue) bool {
	return func(h config.NameValue) bool { return strings.EqualFold(h.Name, name) }
}

func (l *heyLoad) setHeader(name, value string) {
	if value != "" {
		l.Headers = append(slices.DeleteFunc(l.Headers, isHeader(name)), config.NameValue{Name: name, Value: value})
	}
}

func (l *heyLoad) mayHaveSecret() bool {
	return l.url.User != nil || secretName.MatchString(l.url.RawQuery+l.Body) ||
		slices.ContainsFunc(l.Headers, func(h config.NameValue) bool { return secretName.MatchString(h.Name + h.Value) })
}

// aim finds the Service's port that the load reaches, directly or through a gateway.
func (c *canary) aim(load *heyLoad) error {
	name, rest, _ := strings.Cut(load.url.Hostname(), ".")
	namespace, _, _ := strings.Cut(rest, ".")
	own := slices.Contains([]string{c.Service.Name, c.Service.Name + "-canary", c.Service.Name + "-primary"}, name) &&
		(c.origin.Namespace == "" || namespace == "" || namespace == c.origin.Namespace)
	routed := slices.ContainsFunc(c.Service.Hosts, func(h gatewayv1.Hostname) bool { return string(h) == load.url.Hostname() })
	switch {
	case own:
		if port, err := strconv.ParseInt(load.url.Port(), 10, 32); err == nil && int32(port) != c.Service.Port {
			load.Port = new(intstr.FromInt32(int32(port)))
		}
		if load.url.Scheme == "https" {
			load.Scheme = "https"
		}
	case load.host == "" && !routed:
		return errors.New("its URL names neither the Service nor one of its hosts")
	case c.Service.Rewrite != nil:
		return errors.New("it goes through a gateway that rewrites its path")
	default:
		load.host = cmp.Or(load.host, load.url.Hostname())
	}
	load.setHeader("Host", load.host)
	return nil
}

package judge

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// Hosts knows when a Program's hosts were down.
type Hosts interface {
	// Outages is complete up to the time of the call.
	Outages(ctx context.Context, program types.NamespacedName) []evidence.HostOutage
}

// AskHosts keeps a host's failure from counting against a version. Call it before the first Follow.
func (p *Pool) AskHosts(hosts Hosts) { p.hosts = hosts }

// withoutOutages leaves out the scrapes of a time in which a host was down. A gateway does not say which host a request went to,
// so the good ones go too: a step must not pass on them.
func (w *worker) withoutOutages(ctx context.Context, r evidence.Request, scrapes []analysis.Scrape) []analysis.Scrape {
	if !r.OnHosts || w.hosts == nil || len(scrapes) == 0 {
		return scrapes
	}
	outages := w.hosts.Outages(ctx, types.NamespacedName{Namespace: r.Namespace, Name: r.Workload})
	return slices.DeleteFunc(slices.Clone(scrapes), func(s analysis.Scrape) bool {
		w.failedHost = ""
		for _, outage := range outages {
			if s.End.After(outage.From) && s.Start.Before(outage.To) {
				w.failedHost = outage.Host
			}
		}
		return w.failedHost != ""
	})
}

// waitsForHost turns a result into one that holds the step, if the latest scrape was left out and nothing stands against the candidate.
func (w *worker) waitsForHost(r evidence.Request, result *evidence.Result, failed bool) bool {
	if w.failedHost == "" || failed || w.run.Suspects() || !r.Withdrawn.IsZero() {
		return false
	}
	result.Verdict, result.Reason = evidence.Incomplete, "HostFailed"
	result.Message = "host " + w.failedHost + " has stopped accepting connections, so requests are not counted until those that it had have ended"
	if w.last.Step == r.Step {
		result.Measurements = w.last.Measurements
	}
	return true
}

package judge

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/metrics"
	"github.com/perch-delivery/perch/rollout/evidence"
)

const (
	// idlePoll is the time between reads while the scrape interval is not known yet.
	idlePoll = time.Second
	// minLag is the shortest time that a scrape is given to reach Prometheus's storage.
	minLag = 20 * time.Millisecond
)

// worker judges one run. Only its goroutine touches it.
type worker struct {
	connections *connections
	clock       clock.Clock

	run *analysis.Run
	progress
	cursor time.Time

	reader counter
	// readerFor is the source and the versions that reader was created for.
	readerFor readerKey
	// lag is how long after its timestamp a scrape is expected to appear in Prometheus.
	lag time.Duration
	// last is the latest result, and failed says that the latest read was an error.
	last   evidence.Result
	failed bool
	// failedAt is when a read last failed. It is zero once the scrapes up to then have been counted.
	failedAt time.Time
	// readAt is when a read last worked.
	readAt time.Time
	// queried has the latest values of the policy's own queries.
	queried queried
	// noSource says that the run does without a MetricSource.
	noSource bool
	stores   stores
	skew     skew
	hosts    Hosts
	// failedHost names the host for whose outage the latest scrape was left out.
	failedHost string
}

// progress is the worker's own part of a checkpoint. Its field names are stored, so they must not change.
type progress struct {
	Step stepKey
	// Pods is how many pods the candidate had when the step began.
	Pods int32
	// Borrowed names the Services that were switched from stable to the candidate. It is kept during a withdrawal.
	Borrowed string
	// CleanFrom is when scrapes start to count. An earlier one may include requests of another version or an earlier run.
	CleanFrom time.Time
	// LastScrape is the end of the latest scrape.
	LastScrape time.Time
	// PastInDoubt means that stable's past was empty, and Prometheus has returned no samples since. The history is
	// read again once it does.
	PastInDoubt bool
	// PrometheusInterval is the scrape interval in stable's past, or 0 if that had too few samples.
	PrometheusInterval time.Duration
	reading
}

type checkpoint struct {
	progress
	Analysis []byte
}

// evaluate reads new scrapes and judges them. It returns a nil result if nothing has changed, and the time to wait
// before the next evaluation.
func (w *worker) evaluate(ctx context.Context, r evidence.Request) (*evidence.Result, time.Duration) {
	source, err := w.connect(ctx, r)
	if err != nil {
		return w.unavailable(r, err), w.retry()
	}
	r = unrouted(r, source.Spec)
	newStep := w.beginStep(r)
	scrapes, err := w.read(ctx, source, r)
	if w.reader == nil {
		return w.unavailable(r, err), w.retry()
	}
	w.run.Route(analysis.Routing{Routed: w.missedFrom(r), Withdrawn: r.Withdrawn, Restored: r.Restored, Limit: r.Limit})
	if w.PastInDoubt && len(scrapes) > 0 {
		if err := w.readPast(ctx, source, r, w.run); err != nil && !w.Direct {
			w.reader = nil // A new reader will read these scrapes again.
			return w.unavailable(r, err), w.retry()
		}
		w.PastInDoubt = false
	}
	if direct, ok := w.reader.(*metrics.TargetReader); ok {
		w.Totals = direct.Totals()
	}
	w.cursor = w.reader.Cursor()
	failed := w.observe(ctx, r, scrapes)
	if err != nil && !failed && !w.mustWithdraw(r) {
		return w.unavailable(r, err), w.retry()
	}
	recovered := w.failed
	w.failed = false
	// Criteria count evaluations. So evaluate without a new scrape only when one is overdue.
	if len(scrapes) == 0 && !newStep && !recovered && w.clock.Since(w.last.At) < max(2*w.reader.Interval(), 2*idlePoll) {
		return nil, w.untilNextScrape(false)
	}
	w.last = w.judge(ctx, source, r, failed)
	result := w.last
	return &result, w.untilNextScrape(len(scrapes) > 0)
}

// connect makes sure that the run may use its source, and has an analysis and a reader.
func (w *worker) connect(ctx context.Context, r evidence.Request) (*connection, error) {
	source, err := noConnection, error(nil)
	if !w.noSource {
		if source, err = w.connections.get(ctx, r.Analysis.Source, w.failed); err != nil {
			return nil, err
		}
		err = source.checkAccess(ctx, r)
	}
	r = unrouted(r, source.Spec)
	if err == nil && w.run == nil {
		err = w.start(ctx, source, r)
	}
	if err == nil {
		err = w.openReader(source, r)
	}
	return source, err
}

// mustWithdraw reports whether the candidate is suspected and the controller has not withdrawn its traffic yet.
func (w *worker) mustWithdraw(r evidence.Request) bool {
	return w.run != nil && w.run.Suspects() && r.Withdrawn.IsZero() && w.Step == keyOf(r)
}

// start resumes from the checkpoint if there is one. Otherwise it reads stable's past.
func (w *worker) start(ctx context.Context, source *connection, r evidence.Request) error {
	w.readAt = w.clock.Now()
	run, err := analysis.New(sharedPolicy(r))
	if err != nil {
		return invalidAnalysis(err)
	}
	if r.Checkpoint != nil && !bytes.Equal(r.Checkpoint.State, noState) {
		var saved checkpoint
		if err = json.Unmarshal(r.Checkpoint.State, &saved); err == nil {
			err = run.UnmarshalBinary(saved.Analysis)
		}
		if err == nil {
			w.run, w.progress, w.cursor = run, saved.progress, r.Checkpoint.Cursor.Time
			return nil
		}
		log.FromContext(ctx).Error(err, "Judging the step again from its start, as its checkpoint cannot be read", "namespace", r.Namespace, "workload", r.Workload)
	}
	w.reading = firstReading(source, r)
	// Targets that the source lists can be read while its Prometheus is down.
	if err := w.readPast(ctx, source, r, run); err != nil && (!w.Direct || len(source.Spec.Targets) == 0) {
		return err
	}
	w.run, w.cursor = run, cmp.Or(r.Since, r.RunStart)
	return nil
}

// readPast gives the analysis what stable served before the run.
func (w *worker) readPast(ctx context.Context, source *connection, r evidence.Request, run *analysis.Run) error {
	if w.PastInDoubt = true; source.Client == nil {
		return nil
	}
	runStart := cmp.Or(r.RunStart, r.Since)
	reader, err := metrics.NewReader(source.Client, source.Spec, namesOf(r, r.Stable, baseline(r)), namesOf(r, r.Candidate, candidateOnlyServices(r)), runStart.Add(-evidence.PastLength))
	if err != nil {
		return err
	}
	past, err := reader.Read(ctx, runStart)
	if err != nil {
		return err
	}
	w.PastInDoubt, w.PrometheusInterval = len(past) == 0, reader.Interval()
	// A StatefulSet's pods keep their names from version to version.
	mixed := reader.ByService() || r.Method != "" && r.Stable.PodPrefix == ""
	for _, s := range past {
		if rejected := s.End.After(r.Rejected.From) && s.Start.Before(r.Rejected.To); !rejected || !mixed {
			run.Remember(s)
		}
	}
	// The candidate Service has the same name in every run. If the previous run still used it at the last scrape, the
	// next scrape may include that run's requests too.
	if len(past) > 0 && past[len(past)-1].Candidate.Requests > 0 && w.CleanFrom.Before(runStart) {
		w.CleanFrom = runStart
	}
	return nil
}

func (w *worker) beginStep(r evidence.Request) bool {
	if r.Step == 0 {
		return w.last.At.IsZero()
	}
	if w.Step == keyOf(r) {
		w.run.ResumeStep(r.Last, w.reader.CountsUnrouted())
		return false
	}
	again := (w.Step.Step == r.Step && w.Step.Since != 0) || r.Promoted
	if again {
		// The candidate had lost its traffic or its ready pods, so requests from that time are not evidence.
		w.CleanFrom = r.Since
	}
	w.run.BeginStep(withoutRoutes(analysis.Step{
		Start: r.Since, Share: r.Share, Sticky: r.Sticky, CountsUnrouted: w.reader.CountsUnrouted(),
		Last: r.Last, Again: again, NewPods: r.Candidate.Desired > w.Pods, Promoted: r.Promoted,
	}, r))
	w.Step, w.Pods, w.skew.enoughAt = keyOf(r), r.Candidate.Desired, time.Time{}
	return true
}

func (w *worker) observe(ctx context.Context, r evidence.Request, scrapes []analysis.Scrape) (failed bool) {
	if n := len(scrapes); n > 0 {
		w.LastScrape = scrapes[n-1].End
	}
	for _, s := range w.withoutOutages(ctx, r, scrapes) {
		if s, clean := w.attribute(r, s); clean && r.Step == 0 && isStablesAlone(r) {
			w.run.Remember(s)
		} else if clean && r.Step > 0 {
			failed = w.run.Observe(s)
		}
	}
	return failed
}

// attribute assigns a scrape's counts to the version that served them. It returns false if that is not known.
func (w *worker) attribute(r evidence.Request, s analysis.Scrape) (analysis.Scrape, bool) {
	switch {
	case s.Start.Before(w.CleanFrom):
		return s, false
	case r.Withdrawn.IsZero():
		return s, true
	case !w.run.Suspects():
		return s, false
	case w.Borrowed == "":
		return s, true
	case !s.End.After(r.Withdrawn):
		// The Service selects stable again now, but it still selected the candidate during this scrape.
		s.Candidate, s.Stable = s.Candidate.Add(s.Stable), analysis.Counts{}
		return s, true
	}
	return s, !r.Restored.IsZero() && !s.Start.Before(r.Restored)
}

func (w *worker) judge(ctx context.Context, source *connection, r evidence.Request, failed bool) evidence.Result {
	result := evidence.Result{
		Verdict: evidence.Prepared, Step: r.Step, At: w.clock.Now(), Interval: w.reader.Interval(),
		Rate: w.run.Rate(), Limit: w.run.ShareLimit(cmp.Or(w.reader.Interval(), w.PrometheusInterval)), Indirect: w.WhyIndirect != "",
	}
	if r.Step == 0 {
		result.Measurements.Source, result.Checkpoint = w.describeReading(), w.checkpoint(ctx)
		return result
	}
	if w.waitsForHost(r, &result, failed) {
		result.Checkpoint = w.checkpoint(ctx)
		w.noteOutage(r, &result)
		return result
	}
	candidate, stable := gaugesOf(r.Candidate), gaugesOf(r.Stable)
	if !failed && !w.mustWithdraw(r) {
		w.runQueries(ctx, source, r, &candidate, &stable)
		w.stores.read(ctx, r, w.run, w.staleAfter(), &candidate, &stable)
	}
	result.At = w.clock.Now()
	report := w.run.Judge(result.At, candidate, stable)
	result.Verdict, result.Reason, result.Message, result.Check, result.Stuck = evidence.Verdict(report.Verdict), report.Reason, report.Message, report.Name, report.Stuck
	result.Measurements, result.Checkpoint = measurements(report, candidate, stable), w.checkpoint(ctx)
	result.Measurements.Source = w.describeReading()
	w.awaitLateSeries(r, &result)
	switch {
	case result.Verdict == evidence.Fail || (result.Verdict == evidence.Suspect && r.Withdrawn.IsZero()) || result.Verdict == evidence.Cleared:
		return result
	case !r.Withdrawn.IsZero() && result.Verdict != evidence.Suspect:
		result.Verdict, result.Reason, result.Check = evidence.Cleared, "EvidenceLost", ""
		result.Message = "the checkpoint does not say why the candidate lost its traffic, so the step is judged again"
	case report.Verdict == analysis.Inconclusive:
		result.Verdict, result.Reason = evidence.Unavailable, "Inconclusive"
	}
	w.noteOutage(r, &result)
	return result
}

// noteOutage changes the result if the metrics have an outage. A quiet Service is different: its series are still
// scraped, or have never existed.
func (w *worker) noteOutage(r evidence.Request, result *evidence.Result) {
	now, scraped, lastSample := result.At, !w.LastScrape.IsZero() || !w.PastInDoubt, cmp.Or(w.LastScrape, r.Since)
	if w.LastScrape.Add(w.reader.Interval()*3/2).After(w.failedAt) || (!scraped && now.Sub(w.failedAt) > w.staleAfter()) {
		w.failedAt = time.Time{}
	}
	outage := func(reason, message string) {
		result.Verdict, result.Reason, result.Check, result.Stuck = evidence.Unavailable, reason, "", false
		result.Message = fmt.Sprintf("MetricSource %s %s", r.Analysis.Source, message)
	}
	switch {
	case result.Verdict == evidence.NoData && (result.Reason == "PrometheusUnavailable" || result.Reason == "PartialResponse"):
		result.Verdict, w.failed = evidence.Unavailable, true
	case r.Method != "" && !w.run.StableHasRequests() && result.Measurements.Candidate.Requests == 0:
		// There were no requests to lose sight of.
	case scraped && now.Sub(lastSample) > w.staleAfter():
		outage("StaleMetrics", fmt.Sprintf("has had no new sample for either version since %s; check that Prometheus still scrapes them", lastSample.UTC().Format(time.RFC3339)))
	case !w.failedAt.IsZero():
		outage("AwaitingScrape", "answers again, but has no sample yet that covers its outage")
	case !scraped && result.Reason == "TooFewRequests" && now.Sub(r.Since) > w.staleAfter():
		result.Message += fmt.Sprintf("; MetricSource %s has no series for either version", r.Analysis.Source)
	}
}

// staleAfter allows for two missed scrapes, and for the delay of a remote write.
func (w *worker) staleAfter() time.Duration {
	return max(3*cmp.Or(w.reader.Interval(), time.Minute), 15*time.Second)
}

func (w *worker) checkpoint(ctx context.Context) *config.Evidence {
	saved := checkpoint{progress: w.progress}
	var state []byte
	var err error
	if saved.Analysis, err = w.run.MarshalBinary(); err == nil {
		state, err = json.Marshal(saved)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Keeping the last checkpoint")
		return w.last.Checkpoint
	}
	return &config.Evidence{Cursor: metav1.NewMicroTime(w.cursor), State: state}
}

func (w *worker) unavailable(r evidence.Request, err error) *evidence.Result {
	w.failed, w.failedAt = true, w.clock.Now()
	if w.mustWithdraw(r) && w.last.Verdict == evidence.Suspect {
		return new(w.last)
	}
	result := evidence.Result{Verdict: evidence.Unavailable, Step: r.Step, At: w.clock.Now(), Interval: w.last.Interval, Checkpoint: cmp.Or(w.last.Checkpoint, r.Checkpoint)}
	if w.last.Step == r.Step {
		result.Measurements = w.last.Measurements
	}
	result.Reason, result.Message = explain(r.Analysis.Source, err)
	return &result
}

// retry is the wait after an error.
func (w *worker) retry() time.Duration {
	if w.reader == nil {
		return 2 * idlePoll
	}
	return min(max(w.reader.Interval(), idlePoll), secretRefresh)
}

// untilNextScrape times the next read for just after the next scrape is stored, since any delay lets a bad candidate
// fail more requests. The lag shrinks while reads find their scrape, and doubles when a read comes too early.
func (w *worker) untilNextScrape(found bool) time.Duration {
	interval := w.reader.Interval()
	if interval == 0 {
		return idlePoll
	}
	due := w.LastScrape.Add(interval).Sub(w.clock.Now())
	if found {
		w.lag = max(minLag, min(w.lag*4/5, -due+interval))
	}
	if wait := due + w.lag; wait > 0 {
		return min(wait, interval+w.lag)
	}
	wait := max(minLag, w.lag)
	w.lag = min(2*wait, interval)
	return wait
}

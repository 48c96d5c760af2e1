package metrics

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
)

var defaultReplicaLabels = []string{"prometheus_replica", "replica", "__replica__"}

const (
	// chunk is the longest period that one query covers. It is also how far a query looks back while the scrape interval is unknown.
	chunk = 5 * time.Minute
	// lateness is how long a period without samples is queried again, in case they arrive late.
	lateness = 2 * time.Minute
	// assumedInterval is used until two samples of a series have been seen.
	assumedInterval = time.Second
)

// Reader counts two versions' requests, scrape by scrape, from raw samples. It never counts a request twice, and loses
// none when a Read fails. It is not safe for concurrent use.
type Reader struct {
	families
	client        *Client
	replicaLabels []string
	ledger        ledger
	// fixed means that the interval was configured. known means that it was configured or measured.
	fixed, known bool
	// idle says that the last query found nothing new.
	idle bool
	skew time.Duration
}

// NewReader returns a reader of the requests counted after the given time, which may be an earlier reader's Cursor. It
// uses only the source's selectors, scrape interval and replica labels.
func NewReader(client *Client, source config.MetricSourceSpec, stable, candidate Version, after time.Time) (*Reader, error) {
	all, err := familiesOf(source, stable, candidate)
	if err != nil {
		return nil, err
	}
	r := &Reader{families: all, client: client, replicaLabels: source.ReplicaLabels, ledger: newLedger(after)}
	if len(r.replicaLabels) == 0 {
		r.replicaLabels = defaultReplicaLabels
	}
	if source.ScrapeInterval != nil && source.ScrapeInterval.Duration > 0 {
		r.ledger.interval, r.fixed, r.known = source.ScrapeInterval.Duration, true, true
	}
	return r, nil
}

func modelTime(t time.Time) model.Time { return model.Time(t.UnixMilli()) }

// Cursor is the time up to which requests have been counted.
func (r *Reader) Cursor() time.Time { return r.ledger.cursor.Time() }

// Interval is the scrape interval, or 0 while it is not known.
func (r *Reader) Interval() time.Duration {
	if !r.known {
		return 0
	}
	return r.ledger.interval
}

// Read returns the scrapes since the last call, up to the given time. On an error it still returns those that it could count.
func (r *Reader) Read(ctx context.Context, until time.Time) ([]analysis.Scrape, error) {
	var scrapes []analysis.Scrape
	l := &r.ledger
	for end, now := l.cursor, modelTime(until); end < now; {
		end = min(now, end.Add(chunk))
		fresh, err := r.fetchUncounted(ctx, end)
		if err != nil {
			return scrapes, err
		}
		if err := r.findStartingValues(ctx, fresh); err != nil {
			return scrapes, err
		}
		scrapes = append(scrapes, l.count(fresh, end)...)
		nothingNew := len(fresh) == 0 || fresh[len(fresh)-1].at <= l.cursor
		r.idle = nothingNew && end.Sub(l.cursor) > 3*l.interval
		if nothingNew {
			l.cursor = max(l.cursor, end.Add(-lateness))
		}
	}
	return scrapes, nil
}

// fetchUncounted returns the new points up to a time. If some came later than expected, it looks further back for more.
func (r *Reader) fetchUncounted(ctx context.Context, end model.Time) ([]*targetScrape, error) {
	l := &r.ledger
	for {
		lookback := r.lookback()
		streams, err := r.fetch(ctx, func(ctx context.Context, f *family) (model.Matrix, error) {
			return r.client.samples(ctx, span{f, l.cursor.Add(-lookback), end})
		})
		if err != nil {
			return nil, err
		}
		r.learnInterval(streams)
		fresh := l.uncounted(streams)
		if r.AssumeSkew(l.skewOf(fresh)); 2*r.skew <= lookback {
			return fresh, nil
		}
	}
}

// lookback is how far before the cursor a query starts, to include the previous samples and those that came late.
func (r *Reader) lookback() time.Duration {
	if !r.known || (r.idle && !r.fixed) {
		return chunk
	}
	return max(3*r.ledger.interval, 10*time.Second, 2*r.skew)
}

// fetch reads all families at once.
func (r *Reader) fetch(ctx context.Context, query func(context.Context, *family) (model.Matrix, error)) ([]*stream, error) {
	streams := make([][]*stream, len(r.families))
	group, ctx := errgroup.WithContext(ctx)
	for i, f := range r.families {
		group.Go(func() error {
			matrix, err := query(ctx, f)
			if err != nil {
				return err
			}
			streams[i], err = f.streams(i, matrix, r.replicaLabels)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(streams...), err
}

// findStartingValues looks up earlier values for targets that this reader has not seen. A target that was only
// unreachable for a while has old counts, which must not be mistaken for new requests.
func (r *Reader) findStartingValues(ctx context.Context, fresh []*targetScrape) error {
	l := &r.ledger
	unseen := map[targetKey]model.Time{}
	before := l.cursor
	for _, ts := range fresh {
		if _, seen := l.targets[ts.target]; !seen && unseen[ts.target] == 0 {
			unseen[ts.target], before = ts.at, min(before, ts.at-1)
		}
	}
	if len(unseen) == 0 {
		return nil
	}
	streams, err := r.fetch(ctx, func(ctx context.Context, f *family) (model.Matrix, error) {
		return r.client.byName(ctx, f, f.matchers, before.Add(-forgetAfter), before, func(series string) string {
			return fmt.Sprintf("last_over_time(%s[%s])", series, model.Duration(forgetAfter))
		})
	})
	if err != nil {
		return err
	}
	for _, s := range streams {
		if last, known := l.counted[s.key]; unseen[s.target] != 0 && (!known || last.total() < s.points[0].total()) {
			l.counted[s.key] = streamPosition{point: s.points[0], bounds: s.bounds}
		}
	}
	return nil
}

// learnInterval measures the scrape interval as the median time between samples, which a missed scrape does not change.
func (r *Reader) learnInterval(streams []*stream) {
	if r.fixed {
		return
	}
	var gaps []time.Duration
	longest := 0
	for _, s := range streams {
		longest = max(longest, len(s.points)-1)
		for i := 1; i < len(s.points); i++ {
			gaps = append(gaps, s.points[i].at.Sub(s.points[i-1].at))
		}
	}
	if longest == 0 || (r.known && longest < 3) {
		return
	}
	slices.Sort(gaps)
	r.ledger.interval, r.known = max(gaps[(len(gaps)-1)/2].Round(10*time.Millisecond), 10*time.Millisecond), true
}

// Probe reports whether Prometheus now has series, of any workload, that the source's selectors match.
func (c *Client) Probe(ctx context.Context, source config.MetricSourceSpec, at time.Time) (bool, error) {
	selectors, err := selectorsOf(source)
	if err != nil {
		return false, err
	}
	for _, s := range selectors {
		value, err := c.query(ctx, "count("+anySeries(s, labelMatchers(s, anyValue))+")", at)
		if err != nil {
			return false, err
		}
		if vector, ok := value.(model.Vector); ok && len(vector) > 0 {
			return true, nil
		}
	}
	return false, nil
}

package metrics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/model"
)

const (
	// shareGap is the least time between two shared queries of one selector. Reads that come within it go together.
	shareGap = 50 * time.Millisecond
	// maxSharers bounds a shared query's patterns and its answer.
	maxSharers = 25
	// Batches that are due together leave in so many waves, a gap apart. At once, they would take every core of both sides.
	waves = 4
)

// Sharing returns a client whose Readers join reads that fall together into one query, as many runs'
// do after each scrape of a gateway. Each gets the samples of its own query, and a lone one does not wait.
func (c *Client) Sharing() *Client {
	shared := *c
	shared.sharing = &sharing{client: c, gap: shareGap, lanes: map[string]*lane{}}
	return &shared
}

// span is the raw samples of one family after from, up to to.
type span struct {
	family   *family
	from, to model.Time
}

func (c *Client) samples(ctx context.Context, s span) (model.Matrix, error) {
	if c.sharing != nil {
		return c.sharing.samples(ctx, s)
	}
	return c.matrix(ctx, rangeQuery(s.family.query, s.from, s.to), s.to)
}

func rangeQuery(series string, from, to model.Time) string {
	return fmt.Sprintf("%s[%dms]", series, to-from)
}

type sharing struct {
	client *Client
	gap    time.Duration

	mu    sync.Mutex
	lanes map[string]*lane
}

// lane holds the batches of one selector that have yet to leave.
type lane struct {
	waiting []*batch
	// leaves is when they do, or when the last ones did.
	leaves time.Time
}

// batch is one query. Its answers and err are set before done closes.
type batch struct {
	spans   []span
	done    chan struct{}
	answers []model.Matrix
	err     error
}

func (s *sharing) samples(ctx context.Context, wanted span) (model.Matrix, error) {
	b, place := s.join(context.WithoutCancel(ctx), wanted)
	select {
	case <-b.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case b.err == nil:
		return b.answers[place], nil
	case len(b.spans) > 1 && !errors.Is(b.err, errNoAnswer):
		// One workload with too many series, or a limit on a query's size, must not blind the others.
		return s.client.samples(ctx, wanted)
	}
	return nil, b.err
}

func (s *sharing) join(ctx context.Context, wanted span) (b *batch, place int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := wanted.family.lane
	if s.lanes[key] == nil {
		s.lanes[key] = &lane{}
	}
	l := s.lanes[key]
	if len(l.waiting) == 0 {
		wait := max(0, time.Until(l.leaves.Add(s.gap)))
		l.leaves = time.Now().Add(wait)
		time.AfterFunc(wait, func() { s.leave(ctx, l) })
	}
	i := slices.IndexFunc(l.waiting, func(b *batch) bool { return len(b.spans) < maxSharers && b.spans[0].near(wanted) })
	if i < 0 {
		i, l.waiting = len(l.waiting), append(l.waiting, &batch{done: make(chan struct{})})
	}
	b = l.waiting[i]
	b.spans = append(b.spans, wanted)
	return b, len(b.spans) - 1
}

// near keeps a read of the past from making everyone's answer long.
func (s span) near(other span) bool {
	slack := s.to.Sub(s.from) / 4
	return s.from.Sub(other.from).Abs() <= slack && s.to.Sub(other.to).Abs() <= slack
}

func (s *sharing) leave(ctx context.Context, l *lane) {
	s.mu.Lock()
	batches := l.waiting
	l.waiting = nil
	s.mu.Unlock()
	for i, b := range batches {
		time.AfterFunc(time.Duration(i%waves)*s.gap, func() {
			defer close(b.done)
			b.answers, b.err = s.ask(ctx, b.spans)
		})
	}
}

func (s *sharing) ask(ctx context.Context, spans []span) ([]model.Matrix, error) {
	first := spans[0]
	from, to := first.from, first.to
	var values []func(string) string
	for _, one := range spans {
		from, to, values = min(from, one.from), max(to, one.to), append(values, one.family.values...)
	}
	all, err := s.client.matrix(ctx, rangeQuery(seriesQuery(first.family.MetricSelector, values...), from, to), to)
	if err != nil {
		return nil, err
	}
	// A version has dozens of series that differ only in labels which no selector reads.
	groups := map[string]model.Matrix{}
	labels := slices.Sorted(maps.Keys(first.family.Labels))
	for _, series := range all {
		var key strings.Builder
		for _, label := range labels {
			key.WriteString(string(series.Metric[model.LabelName(label)]) + "\x00")
		}
		groups[key.String()] = append(groups[key.String()], series)
	}
	answers := make([]model.Matrix, len(spans))
	for i, one := range spans {
		for _, group := range groups {
			if anyMatches(one.family.versions[:], group[0].Metric) {
				answers[i] = append(answers[i], one.cut(group)...)
			}
		}
	}
	return answers, nil
}

// cut returns the series with the span's samples alone, and leaves out those that have none.
func (s span) cut(matrix model.Matrix) (within model.Matrix) {
	outside := func(at model.Time) bool { return at < s.from || at > s.to }
	for _, series := range matrix {
		part := &model.SampleStream{
			Metric:     series.Metric,
			Values:     slices.DeleteFunc(slices.Clone(series.Values), func(p model.SamplePair) bool { return outside(p.Timestamp) }),
			Histograms: slices.DeleteFunc(slices.Clone(series.Histograms), func(p model.SampleHistogramPair) bool { return outside(p.Timestamp) }),
		}
		if len(part.Values)+len(part.Histograms) > 0 {
			within = append(within, part)
		}
	}
	return within
}

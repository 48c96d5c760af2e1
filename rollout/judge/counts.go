package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/metrics"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// counter counts each request of two versions once. It reads either Prometheus or the targets themselves.
type counter interface {
	// Read returns the scrapes since the last call, up to a time. On an error it still returns those that it could count.
	Read(ctx context.Context, until time.Time) ([]analysis.Scrape, error)
	// Cursor is the time up to which requests have been counted. A new counter can go on from there.
	Cursor() time.Time
	// Interval is the time between scrapes, or 0 while it is not known.
	Interval() time.Duration
	// ByService reports whether the versions are told apart by Service, and not by pod.
	ByService() bool
	// CountsUnrouted reports whether the counts include requests that did not come through a route.
	CountsUnrouted() bool
}

// reading is where a run's requests are counted. It is part of the checkpoint.
// A run changes from the targets to Prometheus at most once, since the scrape that spans a change cannot be used.
type reading struct {
	Direct bool
	// WhyIndirect says why the targets are not read, if they were meant to be.
	WhyIndirect string
	// Totals are the targets' counters at the cursor.
	Totals metrics.Totals
}

// firstReading is for a run with no checkpoint. The targets' counters say nothing of when a request came,
// so only Prometheus can count those of a step that has already begun.
func firstReading(source *connection, r evidence.Request) reading {
	switch {
	case source.Spec.PrometheusOnly:
		return reading{}
	case r.Step > 0 && !r.Promoted:
		return reading{WhyIndirect: "the step had begun before the targets could be read"}
	}
	return reading{Direct: true}
}

type readerKey struct {
	source            *connection
	stable, candidate metrics.Version
}

// openReader creates a new reader whenever the source or the Services have changed.
func (w *worker) openReader(source *connection, r evidence.Request) (err error) {
	key := readerKey{source, namesOf(r, r.Stable, r.Stable.Services), namesOf(r, r.Candidate, r.Candidate.Services)}
	if hasNoRequests(source, r) {
		// As when the targets are read, the policy's own queries keep Prometheus's pace.
		w.reader, w.readerFor, w.reading = &noRequests{w.cursor}, key, reading{Direct: true}
		return nil
	}
	if w.reader != nil && reflect.DeepEqual(key.stable, w.readerFor.stable) && reflect.DeepEqual(key.candidate, w.readerFor.candidate) && w.keepsReader(source) {
		return nil
	}
	if w.Direct && source.Spec.PrometheusOnly {
		w.leaveTargets("")
	}
	var reader counter
	if w.Direct = w.Direct || source.Client == nil; w.Direct {
		reader, err = w.readTargets(key, r.Namespace)
	} else {
		reader, err = metrics.NewReader(source.Client, source.Spec, key.stable, key.candidate, w.cursor)
	}
	if err != nil {
		return err
	}
	w.reader, w.readerFor = reader, key
	if borrowed := serviceNames(switchedServices(r)); borrowed != w.Borrowed && reader.ByService() && r.Withdrawn.IsZero() {
		w.Borrowed, w.CleanFrom = borrowed, r.Since
	}
	return nil
}

// keepsReader reports whether the reader is still good for a connection. One that was only opened again, for
// Prometheus's sake, changes nothing for the targets.
func (w *worker) keepsReader(source *connection) bool {
	was := w.readerFor.source
	return source == was || (w.Direct && source.Client != nil && source.uid == was.uid && source.generation == was.generation)
}

func (w *worker) readTargets(key readerKey, namespace string) (reader counter, err error) {
	source := key.source
	find := source.Listed(namespace)
	if len(source.Spec.Targets) == 0 {
		if find, err = source.Discover(source.Spec, key.stable, key.candidate); err != nil {
			return nil, err
		}
	}
	return metrics.NewTargetReader(source.Pages, find, source.Spec, key.stable, key.candidate, w.Totals, w.cursor)
}

// read returns the new scrapes. If the targets are out of reach and there is a Prometheus, it goes on with that.
func (w *worker) read(ctx context.Context, source *connection, r evidence.Request) ([]analysis.Scrape, error) {
	scrapes, err := w.reader.Read(ctx, w.clock.Now())
	if err == nil {
		w.readAt = w.clock.Now()
		w.followSkew(ctx, source)
	}
	if errors.Is(err, metrics.ErrNoTarget) && source.Client == nil && r.Method != "" && !w.run.StableHasRequests() {
		return nil, nil // The source lists other apps' pods.
	}
	lasting := errors.Is(err, metrics.ErrOutOfReach) || (errors.Is(err, metrics.ErrTargets) && w.clock.Since(w.readAt) > targetsPatience)
	if !lasting || source.Client == nil {
		return scrapes, err
	}
	w.leaveTargets(err.Error())
	if err := w.openReader(source, r); err != nil {
		return nil, err
	}
	if scrapes, err = w.reader.Read(ctx, w.clock.Now()); err == nil {
		w.followSkew(ctx, source)
	}
	return scrapes, err
}

// targetsPatience is how long listed targets may fail before Prometheus is read in their place.
const targetsPatience = 20 * time.Second

func (w *worker) leaveTargets(why string) {
	// Prometheus's next scrape also has requests that are counted already.
	if w.Step.Step > 0 && w.cursor.After(w.CleanFrom) {
		w.CleanFrom = w.cursor
	}
	w.reading, w.reader = reading{WhyIndirect: why}, nil
}

// describeReading is for the run's status.
func (w *worker) describeReading() string {
	if direct, ok := w.reader.(*metrics.TargetReader); ok {
		return fmt.Sprintf("the targets themselves, %d in all, every %s", direct.Targets(), direct.Interval().Round(100*time.Millisecond))
	}
	text := "Prometheus"
	if interval := w.reader.Interval(); interval > 0 {
		text += ", every " + interval.Round(100*time.Millisecond).String()
	}
	if w.WhyIndirect != "" {
		text += ", because " + w.WhyIndirect
	}
	return text
}

// queryInterval is how often Prometheus gets new samples for a policy's own queries.
func (w *worker) queryInterval() time.Duration {
	if w.Direct {
		return cmp.Or(w.PrometheusInterval, 30*time.Second)
	}
	return w.reader.Interval()
}

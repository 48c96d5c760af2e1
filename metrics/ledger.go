package metrics

import (
	"maps"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/perch-delivery/perch/analysis"
)

// ledger remembers how far each stream has been counted. It is the part of a Reader that does no I/O.
type ledger struct {
	// cursor is the end of the last scrape that was returned.
	cursor   model.Time
	interval time.Duration
	// floor is where counting began.
	floor   model.Time
	counted map[streamKey]streamPosition
	targets map[targetKey]targetPosition
}

func newLedger(after time.Time) ledger {
	return ledger{
		cursor: modelTime(after), floor: modelTime(after), interval: assumedInterval,
		counted: map[streamKey]streamPosition{}, targets: map[targetKey]targetPosition{},
	}
}

// streamPosition is the last counted point of a stream.
type streamPosition struct {
	point
	bounds []float64
	// adopted means that this is a starting value from another replica, and nothing has been counted from it yet.
	adopted bool
}

// targetPosition is a target's last counted scrape, and the replica that it came from.
type targetPosition struct {
	at      model.Time
	replica string
	streams int
}

// largeCount is a count so high that a counter cannot be reset and reach it again within a scrape or two.
const largeCount = 1000

// forgetAfter is how long a stream that has vanished is remembered.
const forgetAfter = time.Hour

// targetScrape is the points of one target at one time.
type targetScrape struct {
	target  targetKey
	replica string
	at      model.Time
	streams []*stream
	points  []point
}

// byScrape regroups streams by target and time, in order of time.
func byScrape(streams []*stream) []*targetScrape {
	type key struct {
		target  targetKey
		replica string
		at      model.Time
	}
	index := map[key]*targetScrape{}
	var scrapes []*targetScrape
	for _, s := range streams {
		for _, p := range s.points {
			k := key{s.target, s.replica, p.at}
			if index[k] == nil {
				index[k] = &targetScrape{target: s.target, replica: s.replica, at: p.at}
				scrapes = append(scrapes, index[k])
			}
			index[k].streams, index[k].points = append(index[k].streams, s), append(index[k].points, p)
		}
	}
	slices.SortFunc(scrapes, func(a, b *targetScrape) int { return int(a.at - b.at) })
	return scrapes
}

// oneReplica keeps, for each target, the first replica by name among those that are up to date. The choice depends only
// on the samples, so a restarted controller makes the same one.
func (l *ledger) oneReplica(streams []*stream) []*stream {
	type copyKey struct {
		target  targetKey
		replica string
	}
	latest, latestOfCopy := map[targetKey]model.Time{}, map[copyKey]model.Time{}
	for _, s := range streams {
		at, key := s.points[len(s.points)-1].at, copyKey{s.target, s.replica}
		latest[s.target], latestOfCopy[key] = max(latest[s.target], at), max(latestOfCopy[key], at)
	}
	chosen := map[targetKey]string{}
	for key, at := range latestOfCopy {
		if current, ok := chosen[key.target]; latest[key.target].Sub(at) <= l.interval*5/2 && (!ok || key.replica < current) {
			chosen[key.target] = key.replica
		}
	}
	return slices.DeleteFunc(streams, func(s *stream) bool { return s.replica != chosen[s.target] })
}

// uncounted returns the points that have not been counted yet, by scrape. Points up to the floor only set starting values.
func (l *ledger) uncounted(streams []*stream) []*targetScrape {
	return slices.DeleteFunc(byScrape(l.oneReplica(streams)), func(ts *targetScrape) bool {
		last, known := l.targets[ts.target]
		switch {
		case known && last.replica != ts.replica && ts.at <= last.at.Add(l.interval/2):
			// Two replicas' samples that are close in time may be out of order, which would look like a reset.
			for i, s := range ts.streams {
				if m, known := l.counted[s.key]; !known || m.adopted {
					l.counted[s.key] = streamPosition{point: ts.points[i], bounds: s.bounds, adopted: true}
				}
			}
			return true
		case ts.at <= l.floor:
			l.add(l.unseen(ts), &analysis.Scrape{})
			return true
		}
		return len(l.unseen(ts).streams) == 0
	})
}

// unseen drops the points of a scrape that are already counted. Remote write can deliver one scrape in several parts.
func (l *ledger) unseen(ts *targetScrape) *targetScrape {
	n := 0
	for i, s := range ts.streams {
		if m, known := l.counted[s.key]; !known || ts.at > m.at {
			ts.streams[n], ts.points[n] = s, ts.points[i]
			n++
		}
	}
	ts.streams, ts.points = ts.streams[:n], ts.points[:n]
	return ts
}

// count groups the targets' scrapes into rounds. Each target appears once in a round, so that both versions cover the
// same period. If the last round may still grow at time now, it is left for the next call.
func (l *ledger) count(scrapes []*targetScrape, now model.Time) []analysis.Scrape {
	var rounds []analysis.Scrape
	for len(scrapes) > 0 {
		n, complete := l.nextRound(scrapes, now)
		if !complete {
			break
		}
		end := scrapes[n-1].at
		round := analysis.Scrape{Start: l.previousRound(scrapes[:n]).Time(), End: end.Time()}
		for _, ts := range scrapes[:n] {
			l.add(ts, &round)
		}
		round.Candidate, round.Stable = withinRequests(round.Candidate), withinRequests(round.Stable)
		rounds, scrapes = append(rounds, round), scrapes[n:]
		l.advance(end)
	}
	return rounds
}

// advance moves the cursor, and forgets what has long been gone.
func (l *ledger) advance(to model.Time) {
	l.cursor = to
	maps.DeleteFunc(l.counted, func(_ streamKey, m streamPosition) bool { return to.Sub(m.at) > forgetAfter })
	maps.DeleteFunc(l.targets, func(_ targetKey, m targetPosition) bool { return to.Sub(m.at) > forgetAfter })
}

// previousRound is when the targets of a round were last counted.
func (l *ledger) previousRound(round []*targetScrape) model.Time {
	var previous model.Time
	for _, ts := range round {
		previous = max(previous, l.targets[ts.target].at)
	}
	if previous == 0 {
		return round[len(round)-1].at.Add(-l.interval)
	}
	return previous
}

// nextRound returns the number of scrapes in the first round. Late scrapes, from before the cursor, join that round.
func (l *ledger) nextRound(scrapes []*targetScrape, now model.Time) (n int, complete bool) {
	late := slices.IndexFunc(scrapes, func(ts *targetScrape) bool { return ts.at > l.cursor })
	if late < 0 {
		return 0, false
	}
	first := scrapes[late].at
	// seen says, for each target in the round, whether it has as many streams as in its last scrape.
	seen := map[targetKey]bool{}
	for n = late; n < len(scrapes); n++ {
		ts := scrapes[n]
		if _, again := seen[ts.target]; again || ts.at.Sub(first) >= l.interval {
			return n, true
		}
		seen[ts.target] = len(ts.streams) >= l.targets[ts.target].streams
	}
	if now.Sub(first) >= l.interval*3/2 {
		return n, true
	}
	for target, last := range l.targets {
		if !seen[target] && first.Sub(last.at) < l.interval*11/10 {
			return n, false
		}
	}
	return n, true
}

// add counts one target's scrape into a round.
func (l *ledger) add(ts *targetScrape, round *analysis.Scrape) {
	restarted := l.restarted(ts)
	for i, s := range ts.streams {
		if increase := l.increase(s, ts.points[i], restarted[s.side]); increase != nil {
			s.addTo(round, increase)
		}
	}
	switch last := l.targets[ts.target]; {
	case ts.at > last.at:
		l.targets[ts.target] = targetPosition{ts.at, ts.replica, len(ts.streams)}
	case ts.at == last.at:
		last.streams += len(ts.streams)
		l.targets[ts.target] = last
	}
}

// restarted reports, for each version, whether its largest counter on this target was reset. If so, all its counters
// were, even a small one that is already back at its old value.
func (l *ledger) restarted(ts *targetScrape) (restarted [2]bool) {
	if ts.target.instance == "" {
		return restarted
	}
	var largest [2]float64
	for i, s := range ts.streams {
		if last, ok := l.counted[s.key]; ok && last.total() > largest[s.side] && last.at >= l.targets[ts.target].at {
			largest[s.side], restarted[s.side] = last.total(), wasReset(last.total(), ts.points[i].total())
		}
	}
	// A gateway drops the candidate's series between runs, but stable's only when it restarts.
	restarted[candidate] = restarted[candidate] || (restarted[stable] && largest[candidate] < largeCount)
	return restarted
}

// wasReset reports whether a counter was reset. A small step back is not a reset: a querier such as Thanos causes one
// when it switches between replicas.
func wasReset(before, now float64) bool {
	return now < before && (before < largeCount || now < 0.95*before)
}

// increase returns what a stream has counted since its position, and moves the position to p.
func (l *ledger) increase(s *stream, p point, restarted bool) []float64 {
	last, known := l.counted[s.key]
	fromZero := !known || restarted || wasReset(last.total(), p.total()) || l.recreated(s, last, p)
	if !fromZero && p.total() < last.total() {
		l.counted[s.key] = streamPosition{point: point{p.at, last.values}, bounds: last.bounds}
		return nil
	}
	l.counted[s.key] = streamPosition{point: p, bounds: s.bounds}
	increase := slices.Clone(p.values)
	if !fromZero {
		if !slices.Equal(last.bounds, s.bounds) {
			return nil
		}
		for i := range increase {
			increase[i] -= last.values[i]
		}
	}
	// An exporter that does not read all buckets at once can report counts that are not cumulative.
	for i := len(increase) - 2; i >= 0; i-- {
		increase[i] = max(0, min(increase[i], increase[i+1]))
	}
	return increase
}

// recreated reports whether a stream was missing from a scrape of its target. An exporter
// drops the series of a backend that is gone, and starts them from zero when it is back.
func (l *ledger) recreated(s *stream, last streamPosition, p point) bool {
	return s.target.instance != "" && last.total() < largeCount &&
		l.targets[s.target].at.Sub(last.at) > l.interval/2 && p.at.Sub(last.at) > l.interval*3/2
}

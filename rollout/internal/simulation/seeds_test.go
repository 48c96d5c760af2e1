package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	histories      = flag.Uint64("histories", 3000, "how many histories to run")
	groupHistories = flag.Uint64("group-histories", 300, "how many histories of a group to run")
	shapeHistories = flag.Uint64("shape-histories", 600, "how many histories of each other shape to run")
	firstSeed      = flag.Uint64("seed", 0, "the first history's seed")
	keepGoing      = flag.Bool("keep-going", false, "report every history that fails, and not only the first")
)

const (
	progressEvery = 50_000
	// maxStories is how many failures are shown with what led to them.
	maxStories = 5
)

// tally counts what happened in histories.
type tally struct {
	histories, runs, rehearsals, promotions, rollbacks, takenBack, suspicions, alerted, decisions, writes, staleReads, crashes, failures int
}

func (t *tally) add(u tally) {
	t.histories += u.histories
	t.runs += u.runs
	t.rehearsals += u.rehearsals
	t.promotions += u.promotions
	t.rollbacks += u.rollbacks
	t.takenBack += u.takenBack
	t.suspicions += u.suspicions
	t.alerted += u.alerted
	t.decisions += u.decisions
	t.writes += u.writes
	t.staleReads += u.staleReads
	t.crashes += u.crashes
	t.failures += u.failures
}

func (t tally) String() string {
	return fmt.Sprintf("%d histories, %d failed: %d runs, %d promotions, %d rollbacks (%d alerted, %d after the commit), %d suspicions, %d decisions, %d writes, %d stale reads, %d crashes",
		t.histories, t.failures, t.runs, t.promotions, t.rollbacks, t.alerted, t.takenBack, t.suspicions, t.decisions, t.writes, t.staleReads, t.crashes)
}

func TestHistories(t *testing.T) { liveAll(t, *histories, routed.live) }

// The other shapes meet the same users, faults and invariants.
func TestOtherShapes(t *testing.T) {
	for _, s := range otherShapes {
		t.Run(string(s), func(t *testing.T) { liveAll(t, *shapeHistories, s.live) })
	}
}

// A group's history has two or three Services.
func TestGroupHistories(t *testing.T) { liveAll(t, *groupHistories, liveInGroup) }

// life lives one history. If told, it notes what happens.
type life func(seed uint64, told bool) *history

func liveAll(t *testing.T, histories uint64, live life) tally {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // Next to nothing stays alive.
	var (
		taken   atomic.Uint64
		workers sync.WaitGroup
		mu      sync.Mutex
		total   tally
	)
	if testing.Short() {
		histories /= 10 // The race detector makes each history ten times as slow.
	}
	began := time.Now()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= histories && (*keepGoing || !t.Failed()); n = taken.Add(1) {
				seed := *firstSeed + n - 1
				h := live(seed, false)
				mu.Lock()
				total.add(h.tally)
				switch {
				case h.failure == "":
				case total.failures <= maxStories:
					t.Errorf("seed %d: %s\n%s", seed, h.failure, story(live, seed, histories))
				default:
					t.Errorf("seed %d: %s", seed, h.failure)
				}
				if total.histories%progressEvery == 0 && uint64(total.histories) < histories {
					t.Logf("so far, in %s: %s", time.Since(began).Round(time.Second), total)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("in %s: %s", time.Since(began).Round(time.Second), total)
	return total
}

// story lives a history again, and this time notes what happens.
func story(live life, seed, histories uint64) string {
	lines := live(seed, true).lines
	if histories > 1 {
		lines = lines[max(0, len(lines)-60):]
	}
	return strings.Join(lines, "\n")
}

func TestASeedGivesOneHistory(t *testing.T) {
	for seed := range uint64(20) {
		live := append(otherShapes, routed)[int(seed)%(len(otherShapes)+1)].live
		first, second := story(live, seed, 1), story(live, seed, 1)
		if quiet, told := live(seed, false), live(seed, true); quiet.tally != told.tally || first != second {
			t.Errorf("seed %d gave two histories: %s, and %s", seed, quiet.tally, told.tally)
		}
	}
}

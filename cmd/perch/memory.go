package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// gcPercent is under Go's default, which leaves the cache spread over more pages. Much less, and collections delay admission.
	gcPercent = 70
	// The controller counts as quiet if it allocates less than quietBytes in quietFor.
	quietFor, quietBytes = 5 * time.Second, 4 << 20
)

// spareMemory hands back what a burst of work has left, once it is over. Go would keep that as room for the next.
func spareMemory(ctx context.Context) {
	unmapProgram()
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(gcPercent)
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var atLastLook, atLastReturn uint64
	for ticks := time.Tick(quietFor); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-atLastLook < quietBytes && now-atLastReturn > quietBytes {
			runtime.GC() // Buffer pools empty only at the second collection.
			debug.FreeOSMemory()
			atLastReturn = now
		}
		atLastLook = now
	}
}

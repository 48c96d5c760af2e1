package analysis

import (
	"fmt"
	"time"
)

// silence is a stretch in which the candidate had no requests. A gateway answers for a backend that it
// cannot reach, and counts those failures under no backend, so this is the only trace that they leave.
type silence struct {
	Since          time.Time
	Scrapes        int
	StableRequests float64
}

const (
	// silenceDuration leaves a gateway time to act on a new route.
	silenceDuration = 15 * time.Second
	// Chance alone withholds this many expected requests once in 10^13 times.
	silenceRequests = 30
)

func (q *silence) observe(s Scrape, stepStart time.Time) {
	switch {
	case s.Candidate.Requests > 0:
		*q = silence{}
	case s.Start.Before(stepStart) || s.Stable.Requests == 0:
	default:
		if q.Scrapes++; q.Scrapes == 1 {
			q.Since = s.Start
		}
		q.StableRequests += s.Stable.Requests
	}
}

// suspicious reports whether the candidate should have had requests by now.
func (q *silence) suspicious(share float64) bool {
	// Stable's requests are the trials; at a large share, a few of them stand for many of the candidate's.
	return share > 0 && share < 1 && q.StableRequests*share >= silenceRequests
}

func (q *silence) describe(share float64, now time.Time) string {
	return fmt.Sprintf("candidate should get %s of the traffic, but had no request in %s while stable had %s; the gateway cannot reach it, or its requests never end",
		percent(share), span(now.Sub(q.Since)), count(q.StableRequests))
}

func (q *silence) failure(share float64, now time.Time) *Check {
	if !q.suspicious(share) || q.Scrapes < failureStrikes || now.Sub(q.Since) < silenceDuration {
		return nil
	}
	return &Check{Name: checkTraffic, Verdict: Fail, Reason: "NoTraffic", Message: q.describe(share, now)}
}

package metrics

import (
	"context"
	"strings"
	"time"
)

// A store's skew is how much later than the rest of its scrape a series may show there. Remote write sends a scrape in
// parts, and VictoriaMetrics finds a new series only once it has cleared a cache, which it does every 10 to 11 s.
// A candidate's first errors are such a series, so until the skew has passed, a scrape without errors proves nothing.

// usualSkew is assumed for any store that does not scrape for itself as Prometheus does.
const usualSkew = 15 * time.Second

// Skew returns the skew to assume for the store. It is 0 only for a Prometheus that takes no pushed samples, since
// that stores each scrape in one piece.
func (c *Client) Skew(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, sizeLimit{}, int64(maxValueBytes)), queryTimeout)
	defer cancel()
	flags, err := c.api.Flags(ctx)
	if _, isPrometheus := flags["storage.tsdb.path"]; err != nil || !isPrometheus {
		return usualSkew
	}
	if flags["web.enable-remote-write-receiver"] == "true" || flags["web.enable-otlp-receiver"] == "true" ||
		strings.Contains(flags["enable-feature"], "write-receiver") {
		return usualSkew
	}
	return 0
}

// Skew is the largest skew that the reader has seen, or was told to assume.
func (r *Reader) Skew() time.Duration { return r.skew }

// AssumeSkew has the reader look for series that show that late.
func (r *Reader) AssumeSkew(skew time.Duration) { r.skew = max(r.skew, min(skew, lateness)) }

// skewOf measures the skew on points that have shown only after a later scrape of their target was counted.
func (l *ledger) skewOf(fresh []*targetScrape) (skew time.Duration) {
	for _, ts := range fresh {
		if counted := l.targets[ts.target].at; ts.at < counted {
			skew = max(skew, counted.Sub(ts.at)+l.interval)
		}
	}
	return skew
}

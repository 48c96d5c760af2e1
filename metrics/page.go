package metrics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"k8s.io/utils/clock"
)

const (
	pageTimeout  = 3 * time.Second
	maxPageBytes = 32 << 20
	// A page is read once a second, or as much less often as it has more samples than samplesPerSecond.
	pageInterval, samplesPerSecond = time.Second, 30_000
	// pageKept is how long a page stays in memory after its last read.
	pageKept = time.Minute
	// pageFormats prefers the one that has native histograms, and is cheapest for both sides.
	pageFormats = expfmt.ProtoFmt + " encoding=delimited;q=0.9,text/plain;version=0.0.4;q=0.5"
)

// paceFor is the time between reads of so many samples.
func paceFor(samples int) time.Duration {
	return max(pageInterval, time.Duration(samples)*time.Second/samplesPerSecond)
}

// page is one read of a target's metrics.
type page struct {
	at       time.Time
	families []*dto.MetricFamily
	samples  int
	// started is when the target's process started, or zero if the page does not say.
	started time.Time

	// indexes are the page's series as each selector groups them, by the selector's batchKey.
	mu      sync.Mutex
	indexes map[string]index
}

// Pages reads targets' metrics. All who ask for a page at about the same time share one read, and nothing is read unasked.
type Pages struct {
	client *http.Client
	clock  clock.PassiveClock

	mu    sync.Mutex
	reads map[string]*pageRead
}

// pageRead has its page or its error once done is closed.
type pageRead struct {
	began time.Time
	done  chan struct{}
	page  *page
	err   error
	// expiry drops the read from memory.
	expiry *time.Timer
}

// NewPages returns a reader of pages that follows no redirect.
func NewPages(transport http.RoundTripper, clock clock.PassiveClock) *Pages {
	return &Pages{clock: clock, reads: map[string]*pageRead{}, client: &http.Client{
		Transport: transport, Timeout: pageTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Probe returns an error if there are targets, and none gives a page.
func (p *Pages) Probe(ctx context.Context, find Finder) error {
	found, err := find(ctx, p.clock.Now())
	for _, target := range found.Targets[:min(len(found.Targets), parallelReads)] {
		if _, err = p.get(ctx, target.URL); err == nil {
			break
		}
		err = fmt.Errorf("%w: %s: %s", ErrTargets, target.host(), cut(err.Error()))
	}
	return err
}

func (p *Pages) get(ctx context.Context, address string) (*page, error) {
	read := p.current(context.WithoutCancel(ctx), address)
	select {
	case <-read.done:
		return read.page, read.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// current returns the read that is under way or still fresh, or else starts one.
func (p *Pages) current(ctx context.Context, address string) *pageRead {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, last := p.clock.Now(), p.reads[address]
	if last != nil {
		if !last.stale(now) {
			return last
		}
		last.expiry.Stop()
	}
	read := &pageRead{began: now, done: make(chan struct{})}
	read.expiry = time.AfterFunc(pageKept, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.reads[address] == read {
			delete(p.reads, address)
		}
	})
	p.reads[address] = read
	go func() {
		defer close(read.done)
		read.page, read.err = p.fetch(ctx, address, now)
	}()
	return read
}

func (r *pageRead) stale(now time.Time) bool {
	select {
	case <-r.done:
	default:
		return false
	}
	pace := pageInterval
	if r.page != nil {
		pace = paceFor(r.page.samples)
	} else if errors.Is(r.err, errPageTooLarge) {
		pace = pageKept // It is costly to read, and will be no smaller a second later.
	}
	return now.Sub(r.began) >= pace*9/10
}

var (
	errPageTooLarge = fmt.Errorf("its page is larger than %d MiB", maxPageBytes>>20)
	errPageSlow     = fmt.Errorf("its page took longer than %s", pageTimeout)
	// The decoder's own error would quote the page.
	errPageMalformed = errors.New("its page is not in a format of Prometheus's")
	errPageDelayed   = errors.New("its page has timestamps, so it passes on old counts from elsewhere")
)

func (p *Pages) fetch(ctx context.Context, address string, at time.Time) (*page, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("its address is not a URL")
	}
	request.Header.Set("Accept", pageFormats)
	response, err := p.client.Do(request)
	if err != nil {
		return nil, pageError(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	// The whole page is read first, so that one that is too large is refused before any of it is decoded.
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxPageBytes))
	if err != nil {
		return nil, pageError(err)
	}
	return decodePage(body, expfmt.ResponseFormat(response.Header), at)
}

// pageError leaves out the URL, whose parameters may contain a key.
func pageError(err error) error {
	var slow interface{ Timeout() bool }
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return errPageTooLarge
	} else if errors.As(err, &slow) && slow.Timeout() {
		return errPageSlow
	} else if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}

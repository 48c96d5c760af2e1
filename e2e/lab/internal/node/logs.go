package node

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"
)

const keptLines = 1000

type logLine struct {
	time time.Time
	text string
}

// A containerLog contains the last lines of one run of a container.
type containerLog struct {
	mu      sync.Mutex
	lines   []logLine
	written int
	changed chan struct{} // closed by the next line; nil once the run has ended
}

func (l *containerLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed != nil {
		l.lines = append(l.lines[max(0, len(l.lines)-keptLines+1):], logLine{time.Now(), string(line)})
		l.written++
		close(l.changed)
		l.changed = make(chan struct{})
	}
	return len(line), nil
}

func (l *containerLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.changed)
	l.changed = nil
}

// after returns what follows the first n lines, and how many were written in all.
func (l *containerLog) after(n int) (lines []logLine, written int, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines[max(0, len(l.lines)-(l.written-n)):], l.written, l.changed
}

func (w *worker) openLog() *containerLog {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log = &containerLog{changed: make(chan struct{})}
	return w.log
}

// retireLog makes the run that just ended the previous one. As with a kubelet, it stays the current one too until the restart.
func (w *worker) retireLog() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.previousLog = w.log
}

func (w *worker) findLog(container string, previous bool) (*containerLog, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isApp := container == w.container.Name
	switch {
	case previous && (!isApp || w.previousLog == nil):
		return nil, fmt.Errorf("previous terminated container %q in pod %q not found", container, w.pod.Name)
	case previous:
		return w.previousLog, nil
	case !isApp:
		return &containerLog{}, nil
	case w.log == nil:
		return nil, fmt.Errorf("container %q in pod %q is waiting to start", container, w.pod.Name)
	}
	return w.log, nil
}

func (n *Node) findWorker(namespace, name string) *worker {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range n.workers {
		if w.pod.Namespace == namespace && w.pod.Name == name {
			return w
		}
	}
	return nil
}

// kubeletHandler serves what the API server asks of a kubelet for pods/log and pods/portforward.
func (n *Node) kubeletHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(rw http.ResponseWriter, r *http.Request) {
		w := n.findWorker(r.PathValue("namespace"), r.PathValue("pod"))
		if w == nil {
			http.NotFound(rw, r)
			return
		}
		log, err := w.findLog(r.PathValue("container"), r.URL.Query().Get("previous") == "true")
		if err != nil {
			http.Error(rw, err.Error(), http.StatusBadRequest)
			return
		}
		rw.Header().Set("Content-Type", "text/plain")
		log.stream(rw, r)
	})
	mux.HandleFunc("/portForward/{namespace}/{pod}", n.portForward)
	return mux
}

func (l *containerLog) stream(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	room := number(query, "limitBytes", math.MaxInt)
	since, _ := time.Parse(time.RFC3339, query.Get("sinceTime"))
	if seconds := number(query, "sinceSeconds", 0); seconds > 0 {
		since = time.Now().Add(-time.Duration(seconds) * time.Second)
	}
	lines, seen, changed := l.after(0)
	lines = lines[max(0, len(lines)-number(query, "tailLines", keptLines)):]
	for {
		for _, line := range lines {
			if line.time.Before(since) {
				continue
			}
			if query.Get("timestamps") == "true" {
				line.text = line.time.UTC().Format(time.RFC3339Nano) + " " + line.text
			}
			sent, _ := io.WriteString(w, line.text[:min(room, len(line.text))])
			room -= sent
		}
		if query.Get("follow") != "true" || changed == nil || room == 0 || http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-changed:
			lines, seen, changed = l.after(seen)
		case <-r.Context().Done():
			return
		}
	}
}

func number(query url.Values, name string, otherwise int) int {
	if n, err := strconv.Atoi(query.Get(name)); err == nil && n >= 0 {
		return n
	}
	return otherwise
}

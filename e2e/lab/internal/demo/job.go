package demo

import (
	"context"
	"log"
	"net/http"
	"time"
)

// RunJob is the demo program as a Job runs it. It returns the exit code.
func RunJob(ctx context.Context, b Behavior, client *http.Client, logger *log.Logger) int {
	select {
	case <-time.After(b.Run):
	case <-ctx.Done():
		return 143 // SIGTERM
	}
	if b.SmokeURL != "" && !smokeTest(ctx, b.SmokeURL, client, logger) {
		return 1
	}
	if b.Crash {
		logger.Print(CrashMessage)
		return 1
	}
	logger.Printf("finished with exit code %d", b.Exit)
	return b.Exit
}

// CrashMessage is the last line that a crashing app logs.
const CrashMessage = "panic: cannot open the orders database"

func smokeTest(ctx context.Context, url string, client *http.Client, logger *log.Logger) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		logger.Printf("smoke test: %v", err)
		return false
	}
	response, err := client.Do(request)
	if err != nil {
		logger.Printf("smoke test: %v", err)
		return false
	}
	defer response.Body.Close()
	logger.Printf("smoke test: %s answered %d from version %s", url, response.StatusCode, response.Header.Get(VersionHeader))
	return response.StatusCode < http.StatusBadRequest
}

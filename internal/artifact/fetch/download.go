// Package fetch downloads files, checks them as they stream, and caches them by digest.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	maxDownload = 8 << 30
	attempts    = 3
	// A server that sends less than stallBytes in stallLimit has stalled.
	stallLimit = time.Minute
	stallBytes = 16 << 10
)

var errTooLarge = errors.New("the file is over 8 GiB")

// StatusError is a server's refusal.
type StatusError struct{ Code int }

func (e *StatusError) Error() string {
	return fmt.Sprintf("the server answers %d %s", e.Code, http.StatusText(e.Code))
}

// Download hands the body of url to use, and tries again after passing errors.
func Download(ctx context.Context, client *http.Client, url string, use func(io.Reader) error) error {
	delays := retry.Doubling(500*time.Millisecond, time.Second)
	for attempt := 1; ; attempt++ {
		err := downloadOnce(ctx, client, url, use)
		if err == nil {
			return nil
		}
		if attempt == attempts || !isTemporary(err) {
			return fmt.Errorf("downloading %s: %w", url, err)
		}
		if err := retry.Sleep(ctx, retry.RealClock, delays.Step()); err != nil {
			return err
		}
	}
}

func isTemporary(err error) bool {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code >= http.StatusInternalServerError || status.Code == http.StatusTooManyRequests
	}
	_, mismatch := errors.AsType[*MismatchError](err)
	return !mismatch && !errors.Is(err, errTooLarge)
}

func downloadOnce(ctx context.Context, client *http.Client, url string, use func(io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(errors.New("the server sent less than 16 KiB in a minute")) })
	defer stall.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	// Otherwise a .tar.gz that is served as gzip-encoded would arrive unpacked.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the wrapper only repeats the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return &StatusError{response.StatusCode}
	}
	if response.ContentLength > maxDownload {
		return errTooLarge
	}
	err = use(io.TeeReader(http.MaxBytesReader(nil, response.Body, maxDownload), &heartbeat{timer: stall}))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return errTooLarge
	} else if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

type heartbeat struct {
	timer *time.Timer
	bytes int
}

func (h *heartbeat) Write(p []byte) (int, error) {
	h.bytes += len(p)
	if h.bytes >= stallBytes {
		h.bytes = 0
		h.timer.Reset(stallLimit)
	}
	return len(p), nil
}

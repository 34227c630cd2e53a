package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	// steady outlasts the start of a kubelet that refuses its config or its runtime.
	steady         = 5 * time.Second
	healthPatience = 2 * time.Minute
	maxCrashes     = 3
)

// AwaitHealthy returns once one process of the kubelet has been healthy for some seconds. It needs no API server.
func AwaitHealthy(ctx context.Context, settings api.KubeletSettings) error {
	first, err := systemd.Inspect(ctx, Unit)
	if err != nil {
		return err
	}
	last, since := first, time.Now()
	for start := since; ; {
		now, err := systemd.Inspect(ctx, Unit)
		if err == nil && (now.PID == 0 || now != last) {
			err = errors.New("it exits")
		}
		if err = cmp.Or(err, Healthy(ctx, settings)); err != nil {
			last, since = now, time.Now()
		}
		if time.Since(since) >= steady {
			return nil
		} else if err != nil && (now.Restarts >= first.Restarts+maxCrashes || time.Since(start) > healthPatience) {
			return fmt.Errorf("the kubelet is not healthy: %w; see `journalctl -u kubelet`", err)
		}
		if err := retry.Sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

// Healthy asks the kubelet once.
func Healthy(ctx context.Context, settings api.KubeletSettings) error {
	port := cmp.Or(string(settings["healthzPort"]), "10248")
	if port == "0" {
		return nil
	}
	host := cmp.Or(strings.Trim(string(settings["healthzBindAddress"]), `"`), "127.0.0.1")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, port)+"/healthz", nil)
	if err != nil {
		return err
	}
	// A transport of its own takes no proxy from the environment.
	response, err := (&http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New("/healthz answers " + response.Status)
	}
	return nil
}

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

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/network"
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
func AwaitHealthy(ctx context.Context, m *machine.Machine, settings api.KubeletSettings) error {
	first, err := m.Systemd.Inspect(ctx, Unit)
	if err != nil {
		return err
	}
	start := m.Clock.Now()
	last, healthySince := first, start
	return retry.Poll(ctx, m.Clock, retry.Every(500*time.Millisecond), retry.Forever, func() (bool, error) {
		now, err := m.Systemd.Inspect(ctx, Unit)
		if err == nil && (now.PID == 0 || now != last) {
			err = errors.New("it exits")
		}
		if err = cmp.Or(err, Healthy(ctx, m, settings)); err == nil {
			return m.Clock.Since(healthySince) >= steady, nil
		}
		if now.Restarts >= first.Restarts+maxCrashes || m.Clock.Since(start) > healthPatience {
			return false, fmt.Errorf("the kubelet is not healthy: %w; see `journalctl -u kubelet`", err)
		}
		last, healthySince = now, m.Clock.Now()
		return false, nil
	})
}

// Healthy asks the kubelet once.
func Healthy(ctx context.Context, m *machine.Machine, settings api.KubeletSettings) error {
	port := cmp.Or(string(settings["healthzPort"]), "10248")
	if port == "0" {
		return nil
	}
	host := cmp.Or(strings.Trim(string(settings["healthzBindAddress"]), `"`), "127.0.0.1")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, port)+"/healthz", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Timeout: 5 * time.Second, Transport: network.Direct(m.Network)}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New("/healthz answers " + response.Status)
	}
	return nil
}

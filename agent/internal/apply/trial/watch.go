package trial

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const (
	// steady covers two of the daemon's rounds.
	steady = 25 * time.Second
	// A new agent has reportPatience to report while the API server answers. An outage is waited out for outagePatience.
	reportPatience, outagePatience = 2 * time.Minute, 30 * time.Minute
)

// Watch has the staged agent run as the daemon, judges it, and brings the current one back. Cut short, it can run again.
func Watch(ctx context.Context, m *machine.Machine) error {
	services := service.Runner{Machine: m}
	if known, _ := m.ReadFile(verdict); known == nil {
		outcome := passed
		if err := try(ctx, services); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			outcome = fmt.Sprintf("the new agent did not come up healthy: %v", err)
		}
		if err := m.WriteFile(verdict, []byte(outcome), 0o600); err != nil {
			return err
		}
	}
	if err := errors.Join(m.Remove(dropIn), m.Systemd.Reload(ctx)); err != nil {
		return err
	}
	return services.Restart(ctx, systemd.AgentUnit)
}

func try(ctx context.Context, services service.Runner) error {
	m := services.Machine
	staged, _, errStaged := m.Store().Linked(store.Staged)
	config, errConfig := applied.Config(m, m.Path(spec.NodeConfigPath))
	if err := errors.Join(errStaged, errConfig); err != nil {
		return err
	}
	text := "[Service]\nExecStart=\nExecStart=" + staged.Dir(api.Agent) + "/nodekiln-agent run\nRestart=no\n"
	if err := errors.Join(m.WriteFile(dropIn, []byte(text), 0o644), m.Systemd.Reload(ctx)); err != nil {
		return err
	}
	if err := services.Restart(ctx, systemd.AgentUnit); err != nil {
		return err
	}
	first, err := m.Systemd.Inspect(ctx, systemd.AgentUnit)
	if err != nil {
		return err
	}
	reported, start := false, m.Clock.Now()
	answeringSince := start
	return retry.Poll(ctx, m.Clock, retry.Every(2*time.Second), retry.Forever, func() (bool, error) {
		if now, err := m.Systemd.Inspect(ctx, systemd.AgentUnit); err != nil || now.PID == 0 || now != first {
			return false, errors.Join(errors.New("it exited; see `journalctl -u nodekiln-agent`"), err)
		}
		if reported {
			return m.Clock.Since(start) >= steady, nil
		}
		running, err := reportedAgent(ctx, m, config)
		reported = running == staged.Components[api.Agent].SHA256
		if err != nil {
			answeringSince = m.Clock.Now()
		}
		if !reported && (m.Clock.Since(answeringSince) > reportPatience || m.Clock.Since(start) > outagePatience) {
			return false, errors.Join(errors.New("it did not report; see `journalctl -u nodekiln-agent`"), err)
		}
		return false, nil
	})
}

func reportedAgent(ctx context.Context, m *machine.Machine, config *api.NodeConfig) (string, error) {
	client, err := m.AsNode(config.Cluster.Server)
	if err != nil {
		return "", err
	}
	record, err := kube.Get[api.KilnNode](ctx, client, kube.KilnNodes+"/"+join.Name(m))
	if err != nil {
		return "", err
	}
	return record.Status.Running[api.Agent].SHA256, nil
}

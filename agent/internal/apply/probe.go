package apply

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodekiln/nodekiln/agent/internal/apply/canary"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// probeContainerd starts a container on the set's containerd.
func (p *Plan) probeContainerd(ctx context.Context, spareKubelet bool) error {
	m := p.Services.Machine
	daemon, err := containerd.Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	answer, err := daemon.Version(ctx)
	if err != nil {
		return err
	} else if pinned := p.Set.Components[api.Containerd].Version; !versions.Same(answer, pinned) {
		return fmt.Errorf("CRI says it is containerd %s, not %s", answer, pinned)
	}
	image, err := p.Setup.SandboxImage(ctx, m, p.Set)
	if err != nil {
		return err
	}
	return p.tryUndisturbed(ctx, spareKubelet, func() error { return daemon.Probe(ctx, image) })
}

// tryUndisturbed fails a set only on a try that no kubelet can have disturbed.
func (p *Plan) tryUndisturbed(ctx context.Context, spareKubelet bool, try func() error) (err error) {
	for range 4 {
		if err = try(); !errors.Is(err, containerd.ErrContainer) {
			return err
		}
	}
	if spareKubelet {
		return err
	}
	if err := p.Services.Machine.Systemd.Stop(ctx, kubelet.Unit); err != nil {
		return err
	}
	return try()
}

// probeKubelet starts it, and waits for its health if it is new or has just been changed.
func (p *Plan) probeKubelet(ctx context.Context, isNew bool) error {
	m := p.Services.Machine
	start, before := m.Clock.Now(), len(m.Changes)
	err := p.StartKubelet(ctx)
	if err == nil && (isNew || len(m.Changes) > before) {
		err = kubelet.AwaitHealthy(ctx, m, p.Config.Kubelet)
	}
	return p.Services.Explain(ctx, err, kubelet.Unit, start)
}

// reach returns nil if the config's API server answers, and the node trusts it.
func (p *Plan) reach(ctx context.Context) error {
	m := p.Services.Machine
	access := kube.NodeAccess(m.Root, p.Config.Cluster.Server)
	if ca := p.Config.Cluster.CA; ca != "" && join.ReplacesCA(p.Services.Journal, p.Config) {
		access.CAData = []byte(ca)
	}
	// A dialer of its own gets a connection of its own. One that is open already may outlast what keeps new ones from being made.
	access.Dial = (&net.Dialer{}).DialContext
	access.Timeout = 5 * time.Second
	client, err := m.Cluster.Connect(access)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = kube.Get[struct{}](ctx, client, kube.Nodes+"/"+p.Name)
	if _, answered := errors.AsType[*apierrors.StatusError](err); err == nil || answered {
		return nil
	}
	return join.Unreachable(ctx, m, p.Config.Cluster.Server, err)
}

const reachPatience = time.Minute

func (p *Plan) awaitReach(ctx context.Context) error {
	err := retry.Until(ctx, p.Services.Machine.Clock, retry.Every(2*time.Second), reachPatience, func() error { return p.reach(ctx) })
	if err != nil {
		return fmt.Errorf("the change cuts the node off: %w", err)
	}
	return nil
}

// probeRuntimes starts a container under each runtime that the change has replaced.
func (c Change) probeRuntimes(ctx context.Context) error {
	replaced := slices.DeleteFunc(api.Runtimes(c.To.Set.Components), func(name api.ComponentName) bool { return !c.replaces(name) })
	if len(replaced) == 0 {
		return nil
	}
	return c.To.withTest(ctx, func(test canary.Test) error {
		for _, name := range replaced {
			try := func() error { return test.Daemon.ProbeHandler(ctx, test.Image, name.Handler()) }
			if err := c.To.tryUndisturbed(ctx, false, try); err != nil {
				return fmt.Errorf("under %s: %w", name, err)
			}
		}
		return c.To.StartKubelet(ctx) // the probe may have stopped it
	})
}

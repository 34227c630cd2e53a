package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/spare"
	"github.com/nodekiln/nodekiln/agent/internal/system/redact"
)

// PrepareHost sets up the operating system.
func (p *Plan) PrepareHost(ctx context.Context) error {
	j, settings := p.Services.Journal, p.KubeletSettings()
	n := host.Node{Image: p.Image.BootImage, Name: p.Name, Config: p.Config, KeepsSwap: string(settings["failSwapOn"]) == "false"}
	if j.Member != nil {
		n.Direct = j.Member.Service
	}
	var domain string
	if json.Unmarshal(settings["clusterDomain"], &domain) == nil && domain != "" && domain != "cluster.local" {
		n.Direct = append(slices.Clone(n.Direct), "."+domain)
	}
	if p.First != nil && cloud.CNIAttachesNICs(j.Instance) {
		n.OwnENIs = p.First.NICs
	}
	return p.Setup.PrepareHost(ctx, p.Services.Machine, n)
}

// Guard sets up the guard, and the block of the metadata service.
func (p *Plan) Guard(ctx context.Context) error {
	m := p.Services.Machine
	if err := guard.Enforce(ctx, m, p.Config.RouterAdvertisements); err != nil {
		return err
	}
	return guard.EnforceMetadata(ctx, m, p.Config, p.First != nil)
}

// Tune loads the modules and sets the sysctls. It comes after Guard, since a sysctl may turn IPv6 forwarding on.
func (p *Plan) Tune(ctx context.Context) error {
	m := p.Services.Machine
	err := host.Tune(ctx, m, p.Config)
	if p.Setup.OwnsHost() {
		if err := host.RaiseSysctls(m, p.Config.Sysctls); err != nil {
			slog.Warn(err.Error()) // a node runs with the kernel's defaults too
		}
	}
	return err
}

// StartContainerd makes the set current, and leaves its containerd running.
func (p *Plan) StartContainerd(ctx context.Context) error {
	return containerd.Start(ctx, p.Services, p.Set, p.Setup.Containerd(), p.Config.Containerd.Mirrors)
}

// Kubelet returns what the kubelet's files are made of.
func (p *Plan) Kubelet() kubelet.Node {
	return kubelet.Node{Name: p.Name, Config: p.Config, Set: p.Set, Providers: p.Image.Providers}
}

// StartKubelet runs the set's kubelet on a node that has joined. It needs no API server.
func (p *Plan) StartKubelet(ctx context.Context) error {
	return p.Setup.StartKubelet(ctx, p.Services, p.Kubelet())
}

// Restore repeats what the boot steps did on the machine itself, but for the guard and the images. It needs no API server,
// and one part that fails does not hold up the others. The warnings name programs that it cannot put back.
func (p *Plan) Restore(ctx context.Context) (warnings []string, err error) {
	if updating, err := Updating(p.Services.Machine); updating || err != nil {
		return nil, cmp.Or(err, ErrUpdating)
	}
	warnings, err = spare.Restore(p.Services.Machine, p.Set)
	return warnings, errors.Join(err, p.PrepareHost(ctx), p.Tune(ctx), p.StartContainerd(ctx), p.StartKubelet(ctx))
}

// configure does all that the config asks of the machine, beside its two services.
func (p *Plan) configure(ctx context.Context) error {
	errHost, errGuard := p.PrepareHost(ctx), p.Guard(ctx)
	if errGuard != nil {
		return errors.Join(errHost, errGuard)
	}
	return errors.Join(errHost, p.Tune(ctx), containerd.WriteRegistryFiles(p.Services.Machine, p.Set, p.Config.Containerd.Mirrors))
}

// runContainerd is for a set that a switch has made current.
func (p *Plan) runContainerd(ctx context.Context) error {
	start := p.Services.Machine.Clock.Now()
	return p.Services.Explain(ctx, containerd.Run(ctx, p.Services, p.Set, p.Setup.Containerd(), p.Config), containerd.Unit, start)
}

// Run starts the current set, and probes it. It leaves the kubelet running even if the set fails, so that the cluster hears of it.
// A caller that tries again and again passes spareKubelet.
func (p *Plan) Run(ctx context.Context, spareKubelet bool) error {
	err := p.runContainerd(ctx)
	if err == nil {
		err = p.probeContainerd(ctx, spareKubelet)
	}
	if err != nil {
		return errors.Join(err, p.StartKubelet(ctx))
	}
	return p.probeKubelet(ctx, true)
}

// Describe words an error for a KilnNode, which every node can read.
func (p *Plan) Describe(err error) string { return ShortMessage(redact.Of(p.Config).Hide(err.Error())) }

// ShortMessage fits a text into a KilnNode.
func ShortMessage(text string) string {
	return fmt.Sprintf("%.1000s", strings.ToValidUTF8(strings.Join(strings.Fields(text), " "), "?"))
}

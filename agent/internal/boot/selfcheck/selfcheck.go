// Package selfcheck tries a disk from the inside, with no cluster, for `nodekiln boot`.
package selfcheck

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Run sends its result to the port that `nodekiln boot` attaches. Without that port it changes nothing.
func Run(ctx context.Context, m *machine.Machine) error {
	port, err := os.OpenFile(m.Path("/dev/virtio-ports/"+checks.SelfCheckPort), os.O_WRONLY, 0)
	if err != nil {
		return exit.Refuse("%w; only `nodekiln boot` runs the self-check", err)
	}
	// On a disk with kubeadm, the boot steps run too, and wait for it.
	if err := m.Systemd.Stop(ctx, systemd.UpUnit); err != nil {
		return errors.Join(err, port.Close())
	}
	result := checks.Result{OK: true}
	try := func(name string, check func() (string, error)) {
		if result.OK {
			detail, err := check()
			result.AddOutcome(name, detail, err)
		}
	}
	var plan *apply.Plan
	try("root", func() (string, error) { return host.RootFillsDisk(m) })
	try("image", func() (string, error) {
		j, err := journal.Open(m)
		if err != nil {
			return "", err
		}
		// With no cloud to name it, Flatcar calls itself localhost.
		config := &api.NodeConfig{
			Name: "selfcheck", Cloud: api.CloudNone, RouterAdvertisements: api.RouterAdvertisements{Policy: api.GuardUplink},
		}
		if plan, err = apply.New(service.Runner{Machine: m, Journal: j}, render.Config{Node: config}); err != nil {
			return "", err
		}
		return fmt.Sprintf("%s, %s %s", plan.Image.Name, plan.Image.Distro, plan.Image.Release), nil
	})
	for _, step := range boot.Local {
		try(step.Name, func() (string, error) {
			m.Changes = nil
			err := step.Run(&boot.Node{Plan: plan}, ctx)
			return fmt.Sprintf("changes made: %d", len(m.Changes)), err
		})
	}
	try("filter", func() (string, error) { return filterIsActive(m) })
	try("sandbox", func() (string, error) { return startSandbox(ctx, m, plan.Image.Sandbox()) })
	return errors.Join(json.NewEncoder(port).Encode(checks.DiskResult{Result: result}), port.Close())
}

func filterIsActive(m *machine.Machine) (string, error) {
	status, err := guard.Observe(m, api.GuardUplink)
	if err == nil && (status.State != api.GuardActive || len(status.Uplinks) == 0) {
		err = fmt.Errorf("the guard is %s, with uplinks %v; "+
			"check that the image has a driver for its NIC, and that nothing flushes nftables", status.State, status.Uplinks)
	}
	return "advertisements are heard on " + strings.Join(status.Uplinks, ", ") + " alone", err
}

// startSandbox goes through CRI, the shim and runc, with the sandbox image.
func startSandbox(ctx context.Context, m *machine.Machine, image string) (string, error) {
	daemon, err := containerd.Connect(m)
	if err != nil {
		return "", err
	}
	defer daemon.Close()
	version, err := daemon.Version(ctx)
	if err != nil {
		return "", err
	}
	return "containerd " + version + " started a pod sandbox and a container", daemon.Probe(ctx, image)
}

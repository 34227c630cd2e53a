package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/apply/canary"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const (
	guardUnit = "nodekiln-guard.service"
	pathUnit  = "nodekiln-up.path"
)

// Release has the services run from the machine's own programs again. It needs no API server, and can run again if it was cut short.
func Release(ctx context.Context, m *machine.Machine) (warnings []string, err error) {
	s := m.Store()
	image, errImage := s.Image()
	set, _, errSet := s.Current()
	update, errUpdate := journal.ReadUpdate(m)
	switch err := errors.Join(errImage, errSet, errUpdate); {
	case err != nil:
		return nil, err
	case image.Adopted == nil:
		return nil, exit.Refuse("nodekiln joined this node, so it has no former owner; " +
			"it runs on as it is, and `nodekiln-agent reset` takes it out of the cluster")
	case update.Phase.InSwitch():
		return nil, errors.New("a switch is under way; run this again once `nodekiln-agent status` shows its end")
	}
	for _, name := range []api.ComponentName{api.Containerd, api.Runc, api.Kubelet} {
		program, running := image.Adopted.Programs[name], set.Components[name].Version
		own, err := versionOf(ctx, m, program, "--version")
		switch {
		case err != nil:
			return nil, exit.Refuse("%w; install the machine's own %s again", err, name)
		case versions.StepFor(name, running, own) == versions.Drain && versions.IsOlder(own, running):
			return nil, exit.Refuse("%s is %s, and running pods do not survive that step back from %s; "+
				"upgrade it first, or have the pool roll its pin back", program, own, running)
		case versions.IsOlder(own, running):
			warnings = append(warnings, fmt.Sprintf("%s goes back from %s to %s; upgrade %s", name, running, own, program))
		}
	}
	if err := containerd.CheckRestart(ctx, m); err != nil {
		return nil, err
	}
	if err := giveBack(ctx, m, image); err != nil {
		return warnings, err
	}
	return append(warnings, "pods that started since the adoption still run from "+store.Dir+"; remove that after the next reboot"), nil
}

func giveBack(ctx context.Context, m *machine.Machine, image store.Image) error {
	own, dropIns, err := host.AdoptedFiles(image)
	if err != nil {
		return err
	}
	services := service.Runner{Machine: m}
	if err := services.StopRunning(ctx, pathUnit, systemd.UpUnit, systemd.AgentUnit); err != nil {
		return err
	}
	unlock, err := m.AwaitLock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	config, _, errConfig := spec.LoadNodeConfig(m.Path(spec.NodeConfigPath))
	if j, err := journal.Open(m); err == nil && errConfig == nil {
		report.Withdraw(ctx, m, config.Cluster.Server, j.Member)
	}
	_ = canary.Remove(m) // there is one only if the daemon was killed
	// The drop-ins go first: while containerd requires the guard, it would stop with it.
	for _, file := range dropIns {
		if err := m.Remove(file.Path); err != nil {
			return err
		}
		removeIfEmpty(m, path.Dir(file.Path))
	}
	if err := errors.Join(host.Tune(ctx, m, &api.NodeConfig{}), containerd.WriteRegistryFiles(m, store.Set{}, nil)); err != nil {
		return err
	}
	if err := errors.Join(m.ReloadSystemd(ctx), restartOwn(ctx, m, image)); err != nil {
		return err
	}
	// Its sysctls last until the next boot. A CNI may by now count on IPv6 forwarding.
	err = errors.Join(services.StopRunning(ctx, guardUnit), guard.Enforce(ctx, m, api.RouterAdvertisements{Policy: api.GuardUnmanaged}),
		guard.RemoveMetadataBlock(m), setPackageHold(ctx, m, image, false))
	if err != nil {
		return err
	}
	for _, name := range []string{journal.Dir, machine.Cache, machine.Run, store.Previous, store.Staged} {
		err = errors.Join(err, m.RemoveAll(name))
	}
	// The agent's own link goes last of these, so that this can be run again.
	for _, file := range slices.Backward(own) {
		err = errors.Join(err, m.Remove(file.Path))
	}
	if err = errors.Join(err, m.ReloadSystemd(ctx)); err != nil {
		return err
	}
	defer removeIfEmpty(m, path.Dir(spec.NodeConfigPath))
	return errors.Join(m.Remove(store.ImageFile), m.Remove(spec.NodeConfigPath))
}

func removeIfEmpty(m *machine.Machine, dir string) {
	_ = m.DoQuietly(func() error { return os.Remove(m.Path(dir)) }) // it fails for one that is in use
}

func restartOwn(ctx context.Context, m *machine.Machine, image store.Image) error {
	services := service.Runner{Machine: m}
	if err := containerd.Restart(ctx, services); err != nil {
		return err
	}
	if err := containerd.Preload(ctx, m, setup.Of(image, api.Cluster{}).Containerd(), nil); err != nil {
		return err
	}
	if err := services.Restart(ctx, kubelet.Unit); err != nil || m.DryRun {
		return err
	}
	return kubelet.AwaitHealthy(ctx, m, nil)
}

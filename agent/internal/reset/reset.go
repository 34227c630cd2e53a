// Package reset takes a node out of its cluster, and back to what its image was.
package reset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/apply/canary"
	"github.com/nodekiln/nodekiln/agent/internal/apply/trial"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/node/storage"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/redact"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Retired is where the NodeConfig goes, so that the next boot does not join again.
const Retired = spec.NodeConfigPath + ".reset"

// Run needs no API server, and can run again if it was cut short. It returns how the node had joined, if it had.
func Run(ctx context.Context, m *machine.Machine) (*journal.Member, error) {
	image, _ := m.Store().Image() // a reset must also work on a damaged machine
	config, _ := applied.Config(m, m.Path(spec.NodeConfigPath))
	cluster := cmp.Or(config, &api.NodeConfig{}).Cluster
	if err := setup.Of(image, cluster).CheckReset(m); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(m.Path(spec.NodeConfigPath)); err == nil {
		move := func() error { return os.Rename(m.Path(spec.NodeConfigPath), m.Path(Retired)) }
		if err := m.Do("moved "+spec.NodeConfigPath+" to "+Retired, move); err != nil {
			return nil, fmt.Errorf("setting the config aside: %w", err)
		}
	}
	if err := errors.Join(trial.Clear(ctx, m), stop(ctx, m, systemd.UpUnit, systemd.AgentUnit)); err != nil {
		return nil, err
	}
	unlock, err := m.AwaitLock(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; end it, and reset again", err)
	}
	defer unlock()
	j, err := journal.Open(m)
	if err != nil {
		return nil, err
	}
	report.Withdraw(ctx, m, cluster.Server, j.Member)
	if err := removeSecrets(m); err != nil {
		return nil, fmt.Errorf("taking the secrets out of %s: %w; remove that file, and reset again", Retired, err)
	}
	for _, step := range []func() error{
		func() error { return canary.Remove(m) },
		func() error { return stop(ctx, m, kubelet.Unit) },
		func() error { return removePods(ctx, m) },
		// The guard's unit takes containerd along, and must run again before that does.
		func() error { return stop(ctx, m, containerd.Unit, "nodekiln-guard.service") },
		func() error { return kubelet.Undo(m) },
		func() error {
			// The root has a kubelet's folder of its own beneath the storage's, with the node's key.
			if wasMounted, err := storage.Unmount(ctx, m); err != nil || !wasMounted {
				return err
			}
			return kubelet.Undo(m)
		},
		func() error { return kubelet.DropKubeadm(ctx, m) },
		func() error { return containerd.Undo(m, j) },
		func() error { return guard.Enforce(ctx, m, api.RouterAdvertisements{Policy: api.GuardUnmanaged}) },
		func() error { return guard.RemoveMetadataBlock(m) },
		func() error { return host.Undo(ctx, m) },
		func() error {
			return errors.Join(emptyCache(m), m.RemoveAll(journal.Dir), m.Quiet().RemoveAll(machine.Run))
		},
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return j.Member, nil
}

// retiredHeader starts a file whose secrets are out.
const retiredHeader = "# This node was reset. Its token, its passwords and containerd.config were taken out.\n"

func removeSecrets(m *machine.Machine) error {
	raw, err := m.ReadFile(Retired)
	if raw == nil || bytes.HasPrefix(raw, []byte(retiredHeader)) {
		return err
	}
	text, secrets, err := redact.Config(m.Path(Retired))
	if err != nil {
		return err
	}
	if text == nil {
		text = []byte(secrets.Hide(string(raw))) // it is not even YAML, so only their shapes tell
	}
	return m.WriteFile(Retired, append([]byte(retiredHeader), text...), 0o600)
}

func stop(ctx context.Context, m *machine.Machine, units ...string) error {
	for _, unit := range units {
		process, err := m.Systemd.Inspect(ctx, unit)
		if err = cmp.Or(err, m.Systemd.Stop(ctx, unit)); err != nil {
			return err
		} else if process.PID != 0 {
			m.Changed("stopped " + unit)
		}
	}
	return nil
}

// removePods goes through CRI, so that each pod's CNI frees its address. Pods outlive a containerd that is down.
func removePods(ctx context.Context, m *machine.Machine) error {
	daemon, err := containerd.Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	removed := 0
	err = daemon.RemoveSandboxes(ctx, func(*cri.PodSandbox) bool {
		removed++
		return true
	})
	if err != nil && containerd.HasShims(m) {
		return fmt.Errorf("%w; start containerd or reboot, and reset again", err)
	} else if removed > 0 {
		m.Changed("removed the pods")
	}
	return nil
}

// emptyCache keeps what is left of the unpacked images, so that the next daemon completes an import that this one has not.
func emptyCache(m *machine.Machine) error {
	if _, err := os.Stat(m.Path(store.UnpackedDir)); err != nil {
		return m.RemoveAll(machine.Cache)
	}
	entries, err := os.ReadDir(m.Path(machine.Cache))
	for _, entry := range entries {
		if name := machine.Cache + "/" + entry.Name(); name != store.UnpackedDir {
			err = errors.Join(err, m.RemoveAll(name))
		}
	}
	return err
}

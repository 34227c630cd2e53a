// Package early runs before cloud-init. If the user data holds only a node's config, it does what a node needs of cloud-init, and
// holds that back until the node has started. In any doubt it leaves the boot to cloud-init, which writes the same files again.
package early

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"strings"
	"sync"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/reset"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// instance is what a datasource says of the machine.
type instance struct {
	id, hostname string
	userData     []byte
	// netplan is its network's config. If that is nil, oddNetwork says why only cloud-init can write it.
	netplan    []byte
	oddNetwork error
}

// datasources holds a reader for those that the agent knows, by cloud-init's names for them.
var datasources = map[string]func(context.Context, *machine.Machine, settings) (instance, error){"NoCloud": readSeed, "Ec2": readEC2}

// Run tells systemd when the boot may go on. The boot steps then wait until the root has grown, since it has the agent's lock.
func Run(ctx context.Context, m *machine.Machine) error {
	var checks sync.WaitGroup
	defer checks.Wait()
	unlock, err := m.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	errAhead := getAhead(ctx, m)
	if _, err := notify.SdNotify(false, notify.SdNotifyReady); err != nil {
		return fmt.Errorf("telling systemd of readiness: %w", err)
	}
	own := m.Copy()
	checks.Go(func() { checkPrograms(ctx, own) })
	if errAhead != nil {
		slog.Info("cloud-init goes first: " + errAhead.Error())
		return nil
	}
	slog.Info("the node starts ahead of cloud-init")
	if err := growRoot(ctx, m); err != nil {
		slog.Warn(err.Error()) // cloud-init tries again
	}
	return nil
}

// checkPrograms uses the time in which the network of a first boot comes up. The boot steps report what fails.
func checkPrograms(ctx context.Context, m *machine.Machine) {
	if set, _, err := m.Store().Current(); err == nil && set.Config == nil {
		_ = containerd.CheckImage(ctx, m, set, api.Containerd, api.Runc)
		_ = containerd.CheckImage(ctx, m, set, api.Kubelet, api.Kubeadm)
	}
}

func getAhead(ctx context.Context, m *machine.Machine) error {
	s, err := readSettings(m)
	if err != nil {
		return err
	}
	read := datasources[s.datasource]
	if read == nil {
		return fmt.Errorf("its datasource is %s", s.datasource)
	}
	found, err := read(ctx, m, s)
	if err != nil {
		return err
	}
	config, err := configIn(found.userData)
	if err != nil {
		return err
	}
	if strings.ContainsAny(found.id, "/ \n") || strings.Trim(found.id, ".") == "" {
		return fmt.Errorf("the instance has the odd id %q", found.id)
	}
	// This is cloud-init's own record that it has written an instance's files.
	written := path.Join(cloudDir, "instances", found.id, "sem/config_write_files")
	if !exists(m, written) {
		if err := setUp(ctx, m, found, config); err != nil {
			return err
		}
		if err := m.WriteFile(written, nil, 0o644); err != nil {
			return err
		}
	}
	if !exists(m, spec.NodeConfigPath) && (config != nil || exists(m, reset.Retired)) {
		return errors.New("the machine has no NodeConfig")
	}
	if err := m.WriteFile(distros.StartsWell, nil, 0o600); err != nil {
		return err
	}
	return m.WriteFile(distros.CloudInitHeld, nil, 0o600)
}

func exists(m *machine.Machine, name string) bool {
	_, err := os.Lstat(m.Path(name))
	return err == nil
}

// setUp does what cloud-init does once for each instance. config is nil if the user data is for nodeadm.
func setUp(ctx context.Context, m *machine.Machine, found instance, config []byte) error {
	hostname, _, _ := strings.Cut(found.hostname, ".")
	// cloud-init makes another name of an address.
	if validation.IsDNS1123Label(hostname) != nil || strings.Trim(hostname, "0123456789") == "" || strings.Contains(found.hostname, " ") {
		return fmt.Errorf("the instance has the odd name %q", found.hostname)
	}
	if found.netplan == nil {
		return found.oddNetwork
	}
	if err := writeNetwork(ctx, m, found.netplan); err != nil {
		return err
	}
	err := errors.Join(m.WriteFile("/etc/hostname", []byte(hostname+"\n"), 0o644),
		os.WriteFile(m.KernelPath("/proc/sys/kernel/hostname"), []byte(hostname), 0o644))
	if err != nil || config == nil {
		return err
	}
	return m.WriteFile(spec.NodeConfigPath, config, 0o600)
}

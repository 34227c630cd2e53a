// Package guard lets router advertisements in on uplinks alone. Three layers do
// it, since each has a gap: nftables, per-link sysctls, and networkd's policy.
// It also keeps pods from the cloud's metadata service.
package guard

import (
	"context"
	"fmt"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Apply sets up the guard in the current network namespace. It needs no
// systemd, so it only reports whether networkd has yet to read new files.
func Apply(m *machine.Machine, settings api.RouterAdvertisements) (reload bool, err error) {
	if settings.Policy == api.GuardUnmanaged {
		if err := removeTables(m, tableName); err != nil {
			return false, err
		}
		return removeDropIns(m)
	}
	links, err := classify(m, settings)
	if err != nil {
		return false, err
	}
	if err := installFilter(m, links); err != nil {
		return false, fmt.Errorf(
			"installing the packet filter: %w; run as root, on a kernel with nftables for the inet and bridge families", err)
	}
	if err := setSysctls(m, links); err != nil {
		return false, err
	}
	if err := removeLearned(m, links); err != nil {
		return false, fmt.Errorf("removing what denied links have learned: %w", err)
	}
	if reload, err = writeDropIns(m, links); err != nil {
		return false, err
	}
	// Last, because the kernel now drops the learned route of any link that is not at accept_ra=2.
	return reload, sysctl(m, "all", "forwarding", "1")
}

// Enforce is Apply on a running node.
func Enforce(ctx context.Context, m *machine.Machine, settings api.RouterAdvertisements) error {
	reload, err := Apply(m, settings)
	if err != nil || !reload {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return m.Do("reloaded systemd-networkd", func() error {
		if _, err := m.Programs.Output(ctx, "networkctl", "reload"); err != nil {
			return fmt.Errorf("%w; run that by hand", err)
		}
		return nil
	})
}

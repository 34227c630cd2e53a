package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kernel"
	"github.com/nodekiln/nodekiln/agent/internal/node/mapped"
	"github.com/nodekiln/nodekiln/agent/internal/node/packages"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
)

// changesPackages is false for a pin that finds the node as it should be.
func (c Change) changesPackages() bool {
	return c.Packages != nil && (c.Packages.Moves != nil || c.Packages.Kernel != nil)
}

func (c Change) reboots() bool { return c.Packages != nil && c.Packages.Reboot != "" }

// notePackages saves a change to the journal's part for packages.
func (a *activeSwitch) notePackages(edit func(*journal.PackageChange)) error {
	state, next := a.Record.State(), *a.Packages
	edit(&next)
	state.Packages = &next
	if err := a.Record.Save(state); err != nil {
		return err
	}
	a.Packages = &next
	return nil
}

// installPackages returns once the new ones run, which may be in the next boot.
func (a *activeSwitch) installPackages(ctx context.Context) error {
	if !a.changesPackages() {
		return nil
	}
	c, m, boot := a.Packages, a.machine, a.Services.Journal.Boot
	if c.RebootedFrom != "" && c.RebootedFrom != boot {
		if c.Kernel != nil && host.Kernel(m) != c.Kernel.To {
			return fmt.Errorf("the kernel %s did not bring a healthy node, and %s is back; see the machine's console log", c.Kernel.To,
				host.Kernel(m))
		}
		return nil
	}
	if err := packages.Install(ctx, m, c); err != nil {
		return err
	}
	if !a.reboots() {
		_, err := restartReplaced(ctx, a.Switch, nil)
		return err
	}
	if c.Kernel != nil {
		if err := kernel.Try(ctx, m, *c.Kernel); err != nil {
			return err
		}
	}
	if err := a.notePackages(func(c *journal.PackageChange) { c.RebootedFrom = boot }); err != nil {
		return err
	}
	return a.To.Reboot(ctx)
}

// restartReplaced restarts these units, and each that runs a replaced file. It says whether only a reboot would end all of those.
func restartReplaced(ctx context.Context, s Switch, units []string) (needsReboot bool, err error) {
	work, err := packages.Replaced(ctx, s.Services.Machine)
	if err != nil {
		return false, err
	}
	units = slices.Compact(slices.Sorted(slices.Values(slices.Concat(units, work.Units))))
	return work.Reboot != "", mapped.Restart(ctx, s.Services, units)
}

// commitPackages comes after the probe, so that a service which fails after a moment has shown it.
func (a *activeSwitch) commitPackages(ctx context.Context) error {
	if a.Packages == nil {
		return nil
	}
	if err := mapped.CheckActive(ctx, a.machine, a.Packages.Units); err != nil {
		return err
	}
	return packages.Commit(ctx, a.machine, a.Packages)
}

// revertPackages returns once the old ones run, which may be in the next boot. The journal then no longer holds them.
func (a *activeSwitch) revertPackages(ctx context.Context) error {
	if a.Packages == nil {
		return nil
	}
	c, m, boot := a.Packages, a.machine, a.Services.Journal.Boot
	err := packages.Revert(ctx, m, c)
	needsReboot := c.Kernel != nil && host.Kernel(m) == c.Kernel.To
	if a.changesPackages() && !needsReboot {
		// A service that the new version has killed runs no file at all.
		failed := slices.DeleteFunc(slices.Clone(c.Units), func(unit string) bool {
			return mapped.CheckActive(ctx, m, []string{unit}) == nil
		})
		isStale, errRestart := restartReplaced(ctx, a.Switch, failed)
		needsReboot, err = isStale && a.reboots(), errors.Join(err, errRestart)
	}
	if needsReboot && ctx.Err() == nil && (c.BackFrom == "" || c.BackFrom == boot) {
		if err := a.notePackages(func(c *journal.PackageChange) { c.BackFrom = boot }); err != nil {
			return err
		}
		return errors.Join(err, a.From.Reboot(ctx))
	}
	if c.Kernel != nil {
		err = errors.Join(err, kernel.EndDeadline(ctx, m))
	}
	if err != nil {
		return fmt.Errorf("putting the old packages back: %w", err)
	}
	state := a.Record.State()
	state.Packages = nil
	return a.Record.Force(state)
}

// RevertPackages tries again to put back what a failed rollback has left. It does not reboot, since the node may have pods by now.
func (s Switch) RevertPackages(ctx context.Context) error {
	state := s.Record.State()
	if state.Packages == nil {
		return nil
	}
	if err := packages.Revert(ctx, s.Services.Machine, state.Packages); err != nil {
		return fmt.Errorf("putting the old packages back: %w", err)
	}
	if _, err := restartReplaced(ctx, s, nil); err != nil {
		return err
	}
	state.Packages = nil
	return s.Record.Force(state)
}

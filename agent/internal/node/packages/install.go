package packages

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/node/kernel"
	"github.com/nodekiln/nodekiln/agent/internal/node/mapped"
	"github.com/nodekiln/nodekiln/agent/internal/system/dpkg"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// Install makes the moves. It can run again after a cut at any point.
func Install(ctx context.Context, m *machine.Machine, c *journal.PackageChange) error {
	if c.Kernel != nil {
		if err := kernel.Hold(ctx, m, *c.Kernel); err != nil {
			return err
		}
	}
	n, err := resume(ctx, m)
	if err != nil {
		return err
	}
	for _, file := range c.Edited {
		if err := dpkg.Keep(ctx, m, file); err != nil {
			return err
		}
	}
	for _, step := range c.Steps {
		if args := n.leftOf(step, c.Moves); args != nil {
			options := []string{"--no-triggers", "--auto-deconfigure", string(step.Action)}
			if step.Action == journal.Remove {
				options = append(options, "--force-depends") // as apt does, when what takes its place comes next
			}
			if err := dpkg.Run(ctx, m, append(options, args...)...); err != nil {
				return err
			}
			if n, err = readNode(m); err != nil {
				return err
			}
		}
	}
	if err := finish(ctx, m, c.Moves, func(move journal.Move) string { return move.To }); err != nil || c.Kernel == nil {
		return err
	}
	return kernel.BuildModules(ctx, m, *c.Kernel)
}

// resume has dpkg take in the notes of a run that was cut short, and reads the node.
func resume(ctx context.Context, m *machine.Machine) (node, error) {
	n, err := readNode(m)
	if err != nil || n.db.CheckClean() == nil {
		return n, err
	}
	if err := dpkg.Run(ctx, m, "--no-triggers", "--configure", "--pending"); ctx.Err() != nil {
		return n, err // any other failure is for the steps that follow to mend
	}
	return readNode(m)
}

// leftOf returns dpkg's arguments for the part of a step that has not been done.
func (n node) leftOf(step journal.PackageStep, moves []journal.Move) (args []string) {
	for _, name := range step.Packages {
		move := moves[slices.IndexFunc(moves, func(m journal.Move) bool { return m.Name == name })]
		switch {
		case n.has(name, move.To):
		case step.Action == journal.Unpack:
			args = append(args, n.machine.Path(move.File))
		case step.Action == journal.Configure || n.db.Native[name] != nil:
			args = append(args, n.db.Argument(name))
		}
	}
	return args
}

// has reports whether a package is set up in a version or, for none, is gone.
func (n node) has(name, version string) bool {
	return n.db.Version(name) == version && (version == "" || n.db.IsConfigured(name))
}

// finish runs the triggers, and checks that each package is as it should be.
func finish(ctx context.Context, m *machine.Machine, moves []journal.Move, wanted func(journal.Move) string) error {
	if len(moves) == 0 {
		return nil
	}
	if err := dpkg.Run(ctx, m, "--configure", "--pending"); err != nil {
		return err
	}
	n, err := readNode(m)
	if err != nil {
		return err
	}
	for _, move := range moves {
		if !n.has(move.Name, wanted(move)) {
			return fmt.Errorf("dpkg has left %s at %q, and not at %q; see /var/log/dpkg.log", move.Name, n.db.Version(move.Name),
				wanted(move))
		}
	}
	// dpkg syncs its own files, and not those that scripts write.
	if _, err := m.Programs.Output(ctx, "sync", "--file-system", "/usr", "/boot"); err != nil {
		return fmt.Errorf("writing the packages to the disk: %w", err)
	}
	return n.db.CheckClean()
}

// Revert puts back what Install has changed, from the node's own disk. It can run again, and must after the reboot that
// leaves a new kernel: the one that runs is not removed.
func Revert(ctx context.Context, m *machine.Machine, c *journal.PackageChange) error {
	n, err := resume(ctx, m)
	if err != nil {
		return err
	}
	moves := slices.DeleteFunc(slices.Clone(c.Moves), func(move journal.Move) bool {
		return move.From == "" && n.kernel != "" && deb.KernelABI(move.Name) == deb.ReleaseABI(n.kernel)
	})
	var files, added []string
	for _, move := range slices.Backward(moves) {
		switch {
		case n.has(move.Name, move.From):
		case move.From == "":
			added = append(added, n.db.Argument(move.Name))
		default:
			files = append(files, m.Path(move.Back))
		}
	}
	// They all were installed together before, so what seems to conflict on the way does not at its end.
	force := []string{"--no-triggers", "--force-depends,breaks,conflicts,overwrite,remove-reinstreq"}
	if files != nil {
		err = dpkg.Run(ctx, m, slices.Concat(force, []string{"--unpack"}, files)...)
	}
	if added != nil {
		err = errors.Join(err, dpkg.Run(ctx, m, slices.Concat(force, []string{"--remove"}, added)...))
	}
	if err = errors.Join(err, finish(ctx, m, moves, func(move journal.Move) string { return move.From })); err == nil {
		err = c.Before.Save(m)
	}
	if c.Kernel != nil {
		err = errors.Join(err, kernel.Settle(ctx, m, c.Kernel.From))
	}
	return err
}

// Replaced returns what it takes until no service runs a file that is gone.
func Replaced(ctx context.Context, m *machine.Machine) (mapped.Work, error) {
	n, err := readNode(m)
	if err != nil {
		return mapped.Work{}, err
	}
	return n.work(ctx, nil)
}

// Commit is for a change that has passed its probe.
func Commit(ctx context.Context, m *machine.Machine, c *journal.PackageChange) error {
	if c.Kernel != nil {
		if err := errors.Join(kernel.EndDeadline(ctx, m), kernel.Settle(ctx, m, c.Kernel.To)); err != nil {
			return err
		}
		if err := pruneKernels(ctx, m, *c.Kernel); err != nil {
			slog.Warn("removing old kernels: " + err.Error()) // they only take room
		}
	}
	return c.After.Save(m)
}

// pruneKernels leaves the running one, the previous one, and those that another package needs.
func pruneKernels(ctx context.Context, m *machine.Machine, c journal.KernelChange) error {
	n, err := readNode(m)
	if err != nil {
		return err
	}
	stays := map[string]bool{"": true, deb.ReleaseABI(c.From): true, deb.ReleaseABI(c.To): true}
	for _, s := range n.db.All {
		for _, need := range slices.Concat(s.Needs()...) {
			stays[deb.KernelABI(need)] = stays[deb.KernelABI(need)] || deb.KernelABI(s.Name()) == ""
		}
		stays[deb.KernelABI(s.Name())] = stays[deb.KernelABI(s.Name())] || n.db.IsHeld(s.Name())
	}
	var old []string
	for _, s := range n.db.All {
		if abi := deb.KernelABI(s.Name()); !stays[abi] && deb.Compare(abi, deb.ReleaseABI(c.To)) < 0 {
			old = append(old, s.Name())
		}
	}
	if old == nil {
		return nil
	}
	return m.Do(fmt.Sprint("removed ", old), func() error { return dpkg.Run(ctx, m, append([]string{"--purge"}, old...)...) })
}

// Prune removes the files that no undo needs. It is for a node that has no order.
func Prune(m *machine.Machine) error {
	entries, _ := os.ReadDir(m.Path(Dir)) // most nodes have no such folder
	if entries == nil {
		return nil
	}
	taken, err := journal.ReadPackages(m)
	if err != nil {
		return err
	}
	needed := map[string]bool{setFile(taken.Pin): true}
	for name, origin := range taken.Origins {
		needed[keptFile(name, origin.Own)] = true
	}
	for name, version := range taken.Previous {
		needed[keptFile(name, version)] = true
	}
	for _, entry := range entries {
		if name := Dir + "/" + entry.Name(); !needed[name] {
			err = errors.Join(err, m.Quiet().RemoveAll(name))
		}
	}
	return err
}

package packages

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/node/kernel"
	"github.com/nodekiln/nodekiln/agent/internal/node/mapped"
	"github.com/nodekiln/nodekiln/agent/internal/system/dpkg"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// Request is what an order asks of the packages. With no Pin, Set is empty, and the node goes back to its own.
type Request struct {
	Pin            string
	Set            *api.PackageSet
	AllowDowngrade bool
	KernelTrial    time.Duration
	// Config has the node's mirror and proxy.
	Config *api.NodeConfig
}

// Stage fetches and checks all that a change and its way back need, and touches nothing that runs. It returns nil for no change.
func Stage(ctx context.Context, m *machine.Machine, r Request) (*journal.PackageChange, error) {
	if taken, err := journal.ReadPackages(m); err != nil || taken.Pin == "" && r.Pin == "" {
		return nil, err
	}
	n, err := readNode(m)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(dpkg.CheckFree(m), n.db.CheckClean(), os.MkdirAll(m.Path(Dir), 0o755)); err != nil {
		return nil, err
	}
	c := &choice{node: n, Request: r}
	if err := c.choose(ctx); err != nil {
		return nil, err
	}
	change := &journal.PackageChange{Before: n.taken, After: c.record()}
	next := c.nextKernel()
	if len(c.moves) == 0 && next == "" && r.Pin == n.taken.Pin {
		return nil, c.saveSet()
	}
	if next != "" {
		if change.Kernel, err = c.planKernel(ctx, next); err != nil {
			return nil, err
		}
	}
	for _, step := range []func(context.Context, *journal.PackageChange) error{c.simulate, c.checkRoom, c.keepWayBack, c.findCost} {
		if err := step(ctx, change); err != nil {
			return nil, err
		}
	}
	return change, c.saveSet()
}

func (c *choice) saveSet() error {
	if c.Pin == "" {
		return nil
	}
	text, _ := json.Marshal(c.Set) // it holds only strings
	return c.machine.Quiet().WriteFile(setFile(c.Pin), text, 0o644)
}

func (c *choice) planKernel(ctx context.Context, next string) (*journal.KernelChange, error) {
	if c.kernelPackage(c.kernel) == "" {
		return nil, exit.Refuse("no package holds the kernel that runs, %s, so there is no way back from a new one; reboot the node first",
			c.kernel)
	}
	if err := kernel.CheckLoader(ctx, c.machine); err != nil {
		return nil, err
	}
	modules, err := kernel.Modules(ctx, c.machine, c.kernel)
	return &journal.KernelChange{From: c.kernel, To: next, Trial: max(c.KernelTrial, time.Minute), Modules: modules}, err
}

var actions = map[string]journal.PackageAction{
	dpkg.VerbUnpack: journal.Unpack, dpkg.VerbConfigure: journal.Configure, dpkg.VerbRemove: journal.Remove,
}

// simulate takes the order of the steps from apt, which knows what must be set up before what is unpacked.
func (c *choice) simulate(ctx context.Context, change *journal.PackageChange) error {
	if len(c.moves) == 0 {
		return nil
	}
	var files, removed []string
	for _, name := range slices.Sorted(maps.Keys(c.moves)) {
		if m := c.moves[name]; m.To == "" {
			removed = append(removed, name)
		} else {
			files = append(files, m.File)
		}
	}
	const remedy = "add what it names to the Image's packages, or remove that from the node"
	plan, err := dpkg.Simulate(ctx, c.machine, files, removed)
	if err != nil {
		return cmp.Or(ctx.Err(), exit.Refuse("%w; %s", err, remedy))
	}
	for _, line := range plan {
		m, isChosen := c.moves[line.Name]
		action := actions[line.Verb]
		if !isChosen || (action == journal.Remove) != (m.To == "") {
			return exit.Refuse("the change would remove %s, which nothing has named; %s", line.Name, remedy)
		}
		if action != journal.Configure {
			change.Moves = append(change.Moves, m)
		}
		if last := len(change.Steps) - 1; last >= 0 && change.Steps[last].Action == action {
			change.Steps[last].Packages = append(change.Steps[last].Packages, m.Name)
		} else {
			change.Steps = append(change.Steps, journal.PackageStep{Action: action, Packages: []string{m.Name}})
		}
	}
	if len(change.Moves) != len(c.moves) {
		return exit.Refuse("apt would change only %d of %d packages; see its preferences on the node", len(change.Moves), len(c.moves))
	}
	return nil
}

// spareRoom is for what scripts write, such as an initramfs.
const spareRoom = 200 << 20

// checkRoom counts the old files too, since dpkg removes them last, and their copies for the way back.
func (c *choice) checkRoom(_ context.Context, change *journal.PackageChange) error {
	size := func(s deb.Stanza) int64 {
		kib, _ := strconv.ParseInt(s.Field("Installed-Size"), 10, 64) // a package need not say
		return kib << 10
	}
	needs := map[string]int64{}
	for _, m := range change.Moves {
		needs["/usr"] = max(needs["/usr"], spareRoom) + size(c.after[m.Name]) + size(c.db.Native[m.Name])
	}
	if change.Kernel != nil {
		for _, file := range []string{"/boot/vmlinuz-", "/boot/initrd.img-"} {
			if info, err := os.Stat(c.machine.Path(file + c.kernel)); err == nil {
				needs["/boot"] += 2 * info.Size()
			}
		}
	}
	for dir, need := range needs {
		var disk unix.Statfs_t
		if err := unix.Statfs(c.machine.Path(dir), &disk); err != nil {
			return fmt.Errorf("measuring the room in %s: %w", dir, err)
		} else if free := int64(disk.Bavail) * disk.Bsize; free < need {
			return exit.Refuse("the packages need %d MiB in %s, which has %d; free some or grow the disk, and run `nodekiln rollout retry`",
				need>>20, dir, free>>20)
		}
	}
	return nil
}

func (c *choice) keepWayBack(ctx context.Context, change *journal.PackageChange) error {
	for i := range change.Moves {
		m := &change.Moves[i]
		if m.From == "" {
			continue
		}
		edited, err := c.db.Edited(m.Name)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		change.Edited, m.Back = append(change.Edited, edited...), keptFile(m.Name, m.From)
		if !exists(c.machine, m.Back) {
			if err := c.db.Repack(m.Name, m.Back); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *choice) findCost(ctx context.Context, change *journal.PackageChange) error {
	if len(change.Moves) == 0 && change.Kernel == nil {
		return nil
	}
	changing := map[string]bool{}
	for _, m := range change.Moves {
		if m.From == "" {
			continue
		}
		files, err := c.db.Files(c.db.Native[m.Name])
		if err != nil {
			return err
		}
		for _, file := range files {
			changing[dpkg.Merged(file)] = true
		}
	}
	work, err := c.work(ctx, changing)
	change.Units, change.Reboot = work.Units, work.Reboot
	if change.Kernel != nil {
		change.Reboot = "the kernel changes"
	}
	return err
}

// work returns what it takes until no service runs one of these files, or one that has been replaced.
func (n node) work(ctx context.Context, files map[string]bool) (mapped.Work, error) {
	return mapped.Judge(ctx, n.machine, func() ([]mapped.Process, error) { return mapped.Running(mapped.Scan(n.machine), n.db, files) })
}

// Cost says what a change takes. It may be nil.
func Cost(change *journal.PackageChange) api.Cost {
	switch {
	case change != nil && change.Reboot != "":
		return api.CostReboot
	case change != nil && change.Units != nil:
		return api.CostRestart
	}
	return api.CostNothing
}

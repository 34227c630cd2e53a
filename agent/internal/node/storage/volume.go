package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

// unformattedMark is there from before a disk is first written until its file system is whole.
// A new array may still show the file system of the one that it replaces.
const unformattedMark = journal.Dir + "/storage-unformatted"

const arrayDevice = "/dev/md/nodekiln"

// volume finds or makes the device that holds the node's file system.
type volume struct {
	machine *machine.Machine
	// uuid is that of this machine's array, and of its file system.
	uuid string
}

func (v volume) prepare(ctx context.Context, disks []disk) (device string, err error) {
	var members, blank []disk
	for _, d := range disks {
		switch {
		case d.isOnly(fileSystem, v.uuid):
			return d.path, v.finishFormat(ctx, d.path)
		case d.isOnly(arrayMember, v.uuid):
			members = append(members, d)
		case d.isBlank():
			blank = append(blank, d)
		}
	}
	switch {
	case len(members) > 0:
		device, err = v.reopenArray(ctx, members, blank)
	case len(blank) > 1:
		device, err = v.createArray(ctx, blank)
	case len(blank) == 1:
		device, err = blank[0].path, v.markUnformatted()
	default:
		return "", exit.Refuse("no disk for `storage` is blank: %v; if that data may be lost, erase one with `wipefs --all`", disks)
	}
	if err != nil {
		return "", err
	}
	return device, v.finishFormat(ctx, device)
}

var arraySize = regexp.MustCompile(`(?m)^MD_DEVICES=(\d+)$`)

// reopenArray starts anew if some of the array's disks have come back empty. One that is missing may yet come back whole.
func (v volume) reopenArray(ctx context.Context, members, blank []disk) (string, error) {
	m := v.machine
	out, err := m.Programs.Output(ctx, "mdadm", "--examine", "--export", members[0].path)
	found := arraySize.FindStringSubmatch(out)
	if found == nil {
		return "", fmt.Errorf("reading the array on %s: %w", members[0].path, cmp.Or(err, errors.New("it has no size")))
	}
	size, _ := strconv.Atoi(found[1]) // the pattern has taken only digits
	if len(members)+len(blank) < size {
		return "", fmt.Errorf("the array has %d of its %d disks; bring the others back, or erase these with `wipefs --all`",
			len(members), size)
	}
	// udev may have assembled it, whole or in part.
	var holders []string
	for _, member := range members {
		holders = append(holders, member.holders...)
	}
	slices.Sort(holders)
	for _, holder := range slices.Compact(holders) {
		state, _ := m.ReadFile("/sys/class/block/" + path.Base(holder) + "/md/array_state")
		if len(members) == size && state != nil && string(state) != "inactive\n" {
			return holder, nil
		} else if err := m.RunProgram(ctx, "stopped "+holder, "mdadm", "--stop", holder); err != nil {
			return "", fmt.Errorf("stopping the array: %w", err)
		}
	}
	if len(members) < size {
		return v.createArray(ctx, append(members, blank[:size-len(members)]...))
	}
	if err := m.RunProgram(ctx, "assembled "+arrayDevice, "mdadm", v.arguments(members, "--assemble")...); err != nil {
		return "", fmt.Errorf("assembling the array: %w", err)
	}
	return arrayDevice, nil
}

func (v volume) createArray(ctx context.Context, disks []disk) (string, error) {
	m := v.machine
	if !m.Programs.Has("mdadm") {
		return "", exit.Refuse("a RAID 0 of %d disks needs mdadm; add it to the Image's packages", len(disks))
	}
	if err := v.markUnformatted(); err != nil {
		return "", err
	}
	arguments := v.arguments(disks, "--create", "--run", "--level=0", fmt.Sprint("--raid-devices=", len(disks)), "--homehost=any")
	if err := m.RunProgram(ctx, fmt.Sprintf("made a RAID 0 of %d disks", len(disks)), "mdadm", arguments...); err != nil {
		return "", fmt.Errorf("making the array: %w", err)
	}
	return arrayDevice, nil
}

func (v volume) arguments(disks []disk, mode string, options ...string) []string {
	arguments := append([]string{mode, arrayDevice, "--uuid=" + v.uuid}, options...)
	for _, d := range disks {
		arguments = append(arguments, d.path)
	}
	return arguments
}

func (v volume) markUnformatted() error {
	return v.machine.Quiet().WriteFile(unformattedMark, []byte(v.uuid), 0o600)
}

// finishFormat does nothing unless a format was begun.
func (v volume) finishFormat(ctx context.Context, device string) error {
	m := v.machine
	if mark, err := m.ReadFile(unformattedMark); string(mark) != v.uuid {
		return err
	}
	// A discard of terabytes would take minutes.
	arguments := []string{"-q", "-F", "-U", v.uuid, "-L", "nodekiln", "-m", "0", "-E", "nodiscard,lazy_journal_init", device}
	if err := m.RunProgram(ctx, "formatted "+device, "mkfs."+fileSystem, arguments...); err != nil {
		return fmt.Errorf("formatting %s: %w", device, err)
	}
	if err := m.Quiet().Remove(unformattedMark); err != nil {
		return err
	}
	// If the mark came back after a power cut, the next boot would format the disk again.
	return place.Sync(m.Path(journal.Dir))
}

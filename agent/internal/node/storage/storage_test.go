package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/units/filetree"
)

const (
	instanceDisk = "Amazon EC2 NVMe Instance Storage"
	ebs          = "Amazon Elastic Block Store"
)

// bench stands in for the programs that handle disks. Like the real ones, it overwrites whatever it is told to.
type bench struct {
	machine.Programs

	t    *testing.T
	root string
	// content holds what wipefs prints for each device. An array's outlasts the array.
	content   map[string]string
	arraySize int
	calls     []string
	// callsLeft is how many changes are made before the process dies. It is negative for one that lives.
	callsLeft int
}

// idle is a systemd on which nothing runs.
type idle struct{ systemd.Manager }

func (idle) State(context.Context, string) (systemd.State, error) { return systemd.State{}, nil }

func newBench(t *testing.T, disks ...[2]string) *bench {
	b := &bench{t: t, root: t.TempDir(), content: map[string]string{}, callsLeft: -1}
	b.write("/etc/machine-id", strings.Repeat("a", 32)+"\n")
	for i, d := range disks {
		name := fmt.Sprintf("nvme%dn1", i)
		b.write("/sys/block/"+name+"/device/model", d[0]+"   \n")
		transport := "pcie\n"
		if d[0] == "Linux" {
			transport = "tcp\n"
		}
		b.write("/sys/block/"+name+"/device/transport", transport)
		b.write("/dev/"+name, "")
		b.content["/dev/"+name] = d[1]
	}
	return b
}

func (b *bench) write(name, text string) {
	if err := place.Entry(b.root, filetree.File(name, text)); err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) Has(string) bool { return true }

func (b *bench) Output(_ context.Context, program string, args ...string) (string, error) {
	last := args[len(args)-1]
	switch {
	case program == "wipefs" && b.content[last] == "unreadable":
		return "", errors.New("input/output error")
	case program == "wipefs":
		return b.content[last], nil
	case args[0] == "--examine":
		return fmt.Sprintf("MD_DEVICES=%d\n", b.arraySize), nil
	case program == "udevadm":
		return "", nil
	case b.callsLeft == 0:
		return "", errors.New("killed")
	}
	b.callsLeft--
	switch {
	case args[0] == "--create":
		members := args[slices.Index(args, "--homehost=any")+1:]
		for _, member := range members {
			b.content[member] = "linux_raid_member " + strings.TrimPrefix(args[2], "--uuid=")
		}
		b.calls, b.arraySize = append(b.calls, "create "+strings.Join(members, " ")), len(members)
	case program == "mkfs.ext4":
		b.calls, b.content[last] = append(b.calls, "format "+last), "ext4 "+args[slices.Index(args, "-U")+1]
	case program == "mount" && last == Dir && b.content[args[len(args)-2]] == "":
		return "", errors.New("wrong fs type")
	case program == "mount":
		table, _ := os.ReadFile(b.root + "/proc/self/mountinfo")
		b.write("/proc/self/mountinfo", string(table)+"1 1 0:0 / "+last+" rw\n")
	}
	return "", nil
}

// boot returns the writes to disks, and the error.
func (b *bench) boot(want api.Storage) string {
	b.write("/proc/self/mountinfo", "")
	if err := os.RemoveAll(b.root + machine.Run); err != nil {
		b.t.Fatal(err)
	}
	b.calls = nil
	if err := Mount(b.t.Context(), &machine.Machine{Root: b.root, Parts: machine.Parts{Programs: b, Systemd: idle{}}}, want); err != nil {
		b.calls = append(b.calls, err.Error())
	}
	return strings.Join(b.calls, "; ")
}

func (b *bench) expect(want api.Storage, outcome string) {
	b.t.Helper()
	if got := b.boot(want); got != outcome && (outcome == "" || !strings.HasPrefix(got, outcome+"; if")) {
		b.t.Fatalf("want %q, got %q", outcome, got)
	}
}

var local = api.Storage{LocalNVMe: true}

func TestOnlyBlankLocalDisksAreTaken(t *testing.T) {
	b := newBench(t, [2]string{ebs, ""}, [2]string{instanceDisk, ""}, [2]string{instanceDisk, "gpt \nPMBR \n"},
		[2]string{instanceDisk, "linux_raid_member 1234"}, [2]string{"Linux", ""}, [2]string{"Some SSD", ""},
		[2]string{"MSFT NVMe Accelerator v1.0", ""}, [2]string{instanceDisk, ""}, [2]string{instanceDisk, "xfs 1234"})
	b.write("/sys/class/block/nvme7n1/holders/dm-0", "")
	b.expect(local, "create /dev/nvme1n1 /dev/nvme5n1; format "+arrayDevice)
}

func TestNamedDiskIsFormattedOnceAndOnlyIfBlank(t *testing.T) {
	b := newBench(t, [2]string{ebs, "ext4 1234"}, [2]string{ebs, ""}, [2]string{ebs, "unreadable"})
	b.expect(api.Storage{Device: "/dev/nvme0n1"}, "no disk for `storage` is blank: [/dev/nvme0n1 holds ext4]")
	b.expect(api.Storage{Device: "/dev/nvme2n1"}, "reading /dev/nvme2n1: input/output error")
	b.expect(api.Storage{Device: "/dev/nvme1n1"}, "format /dev/nvme1n1")
	b.expect(api.Storage{Device: "/dev/nvme1n1"}, "")
	b.write("/etc/machine-id", strings.Repeat("b", 32))
	b.expect(api.Storage{Device: "/dev/nvme1n1"}, "no disk for `storage` is blank: [/dev/nvme1n1 holds ext4]")
}

func TestArrayIsFoundAgainOrMadeAnew(t *testing.T) {
	const anew = "create /dev/nvme0n1 /dev/nvme1n1; format " + arrayDevice
	b := newBench(t, [2]string{instanceDisk, ""}, [2]string{instanceDisk, ""})
	b.expect(local, anew)
	b.expect(local, "")
	b.content["/dev/nvme1n1"] = ""
	b.expect(local, anew)
	b.content["/dev/nvme0n1"], b.content["/dev/nvme1n1"] = "", ""
	b.expect(local, anew)
	b.content["/dev/nvme1n1"] = "xfs 1234"
	b.expect(local, "the array has 1 of its 2 disks; bring the others back, or erase these with `wipefs --all`")
}

func TestPowerCutAtAnyStepEndsWithOneFormat(t *testing.T) {
	for calls := range 8 {
		b := newBench(t, [2]string{instanceDisk, ""}, [2]string{instanceDisk, ""})
		b.callsLeft = calls
		first := b.boot(local)
		b.callsLeft = -1
		if second := b.boot(local); strings.Count(first+second, "format /") != 1 || strings.Contains(second, ":") {
			t.Errorf("after %d calls: %q, and then %q", calls, first, second)
		}
	}
}

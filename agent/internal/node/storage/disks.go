package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// disk is a block device, and what is on it.
type disk struct {
	path string
	// signatures is empty on a blank disk.
	signatures []signature
	// holders names the devices that the kernel has built on it.
	holders []string
}

type signature struct{ kind, uuid string }

const (
	fileSystem  = "ext4"
	arrayMember = "linux_raid_member"
)

func (d disk) isBlank() bool { return len(d.signatures)+len(d.holders) == 0 }

// isOnly is true for a disk that has that signature and no other.
func (d disk) isOnly(kind, uuid string) bool {
	return len(d.signatures) > 0 && !slices.ContainsFunc(d.signatures, func(s signature) bool { return s != signature{kind, uuid} })
}

func (d disk) String() string {
	switch {
	case len(d.signatures) > 0:
		return d.path + " holds " + d.signatures[0].kind
	case len(d.holders) > 0:
		return d.path + " is in use"
	}
	return d.path + " is blank"
}

// probe asks wipefs, which lists every signature and fails on a disk that it cannot read. blkid would call that one blank.
func probe(ctx context.Context, m *machine.Machine, device string) (disk, error) {
	d := disk{path: device}
	out, err := m.Programs.Output(ctx, "wipefs", "--no-act", "--noheadings", "--output", "TYPE,UUID", device)
	if err != nil {
		return d, fmt.Errorf("reading %s: %w", device, err)
	}
	for line := range strings.Lines(out) {
		if kind, uuid, _ := strings.Cut(strings.TrimSpace(line), " "); kind != "" {
			d.signatures = append(d.signatures, signature{kind, strings.TrimSpace(uuid)})
		}
	}
	holders, _ := os.ReadDir(m.Path("/sys/class/block/" + path.Base(device) + "/holders")) // a device that is gone has none
	for _, holder := range holders {
		d.holders = append(d.holders, "/dev/"+holder.Name())
	}
	return d, nil
}

var (
	// A cloud's network volumes are NVMe disks too, and may be blank while they belong to a pod.
	localModels   = regexp.MustCompile(`^(Amazon EC2 NVMe Instance Storage|Microsoft NVMe Direct Disk)`)
	cloudModels   = regexp.MustCompile(`^(Amazon|Microsoft|MSFT|nvme_card-pd)`)
	namespaceName = regexp.MustCompile(`^nvme\d+n\d+$`)
)

// localNVMe lists the NVMe disks that are inside the machine.
func localNVMe(m *machine.Machine) (devices []string) {
	entries, _ := os.ReadDir(m.Path("/sys/block")) // the caller says that there are none
	for _, entry := range entries {
		if !namespaceName.MatchString(entry.Name()) {
			continue
		}
		dir := "/sys/block/" + entry.Name() + "/device/"
		model, _ := m.ReadFile(dir + "model")
		if localModels.Match(model) || !cloudModels.Match(model) && isOnPCI(m, dir) {
			devices = append(devices, "/dev/"+entry.Name())
		}
	}
	return devices
}

// isOnPCI takes the folder of a controller or, with multipath, of a subsystem that holds controllers.
func isOnPCI(m *machine.Machine, dir string) bool {
	files := []string{dir + "transport"}
	controllers, _ := os.ReadDir(m.Path(dir)) // it then has no transport either
	for _, controller := range controllers {
		files = append(files, dir+controller.Name()+"/transport")
	}
	return slices.ContainsFunc(files, func(file string) bool {
		transport, _ := m.ReadFile(file)
		return string(transport) == "pcie\n"
	})
}

func candidates(ctx context.Context, m *machine.Machine, want api.Storage) (disks []disk, err error) {
	devices := localNVMe(m)
	if want.Device != "" {
		target, err := filepath.EvalSymlinks(m.Path(want.Device))
		if err != nil {
			return nil, fmt.Errorf("there is no %s; attach that disk, or correct storage.device", want.Device)
		}
		devices = []string{"/dev/" + filepath.Base(target)}
	} else if devices == nil {
		return nil, errors.New("the machine has no local NVMe disk; choose a type that has one, or remove `storage`")
	}
	for _, device := range devices {
		d, err := probe(ctx, m, device)
		if err != nil {
			return nil, err
		}
		disks = append(disks, d)
	}
	return disks, nil
}

package host

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// ErrSmallRoot holds the remedy for a root that is far smaller than its disk.
var ErrSmallRoot = errors.New("check that nothing keeps the first boot from growing it")

// Root is the root file system, and where it lies. Sizes are in bytes.
type Root struct {
	// Disk and Partition are the kernel's names.
	Disk, Partition string
	Number          int64

	Size, Start, PartitionSize, DiskSize int64
}

// IsSmall reports whether it has not grown.
func (r Root) IsSmall() bool { return r.Size < (r.DiskSize-r.Start)/100*85 }

// MeasureRoot fails for a root that is on no partition.
func MeasureRoot(m *machine.Machine) (Root, error) {
	var (
		usage unix.Statfs_t
		root  unix.Stat_t
	)
	if err := errors.Join(unix.Statfs(m.Root, &usage), unix.Stat(m.Root, &root)); err != nil {
		return Root{}, fmt.Errorf("measuring the root: %w", err)
	}
	partition, failure := filepath.EvalSymlinks(m.Path(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(root.Dev), unix.Minor(root.Dev))))
	number := func(file string) int64 {
		text, errRead := os.ReadFile(filepath.Join(partition, file))
		value, errParse := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		failure = cmp.Or(failure, errRead, errParse)
		return value
	}
	const sector = 512
	r := Root{
		Disk: filepath.Base(filepath.Dir(partition)), Partition: filepath.Base(partition), Number: number("partition"),
		Size: int64(usage.Blocks) * usage.Bsize, Start: number("start") * sector, PartitionSize: number("size") * sector,
		DiskSize: number("../size") * sector,
	}
	if failure != nil {
		return r, fmt.Errorf("measuring the disk: %w", failure)
	}
	return r, nil
}

// RootFillsDisk describes the root. Its error is ErrSmallRoot if that has not grown.
func RootFillsDisk(m *machine.Machine) (string, error) {
	r, err := MeasureRoot(m)
	if err != nil {
		return "", err
	}
	detail := fmt.Sprintf("%.1f GiB of a %.1f GiB disk, on %s", float64(r.Size)/(1<<30), float64(r.DiskSize)/(1<<30), r.Partition)
	if r.IsSmall() {
		return "", fmt.Errorf("%s; %w", detail, ErrSmallRoot)
	}
	return detail, nil
}

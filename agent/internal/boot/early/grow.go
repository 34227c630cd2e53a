package early

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// leastGrowth is more than stays free at the end of a disk.
const leastGrowth = 16 << 20

// growPartition is the heart of growpart, which would also wait until udev has seen to every device.
const growPartition = `echo ,+ | sfdisk --quiet --no-reread --no-tell-kernel -N "$1" "$0"; partx --update --nr "$1" "$0"`

// growRoot comes before the kubelet, which measures the root only when it starts.
func growRoot(ctx context.Context, m *machine.Machine) error {
	root, err := host.MeasureRoot(m)
	if err != nil {
		return err
	}
	hasRoom := root.DiskSize-root.Start-root.PartitionSize > leastGrowth
	if !hasRoom && !root.IsSmall() {
		return nil
	}
	var errPartition error
	if hasRoom {
		_, errPartition = m.Programs.Output(ctx, "sh", "-ec", growPartition, "/dev/"+root.Disk, fmt.Sprint(root.Number))
	}
	_, errSystem := m.Programs.Output(ctx, "resize2fs", "/dev/"+root.Partition)
	if err := errors.Join(errPartition, errSystem); err != nil {
		return fmt.Errorf("growing the root: %w", err)
	}
	return nil
}

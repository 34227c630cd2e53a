package host

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// ErrSmallRoot holds the remedy for a root that is far smaller than its disk.
var ErrSmallRoot = errors.New("check that nothing keeps the first boot from growing it")

// RootFillsDisk measures the root. Its error is ErrSmallRoot if that has not grown.
func RootFillsDisk(m *machine.Machine) (string, error) {
	var (
		usage unix.Statfs_t
		root  unix.Stat_t
	)
	if err := errors.Join(unix.Statfs(m.Root, &usage), unix.Stat(m.Root, &root)); err != nil {
		return "", fmt.Errorf("measuring the root: %w", err)
	}
	// The path is not cleaned, since its .. must follow the link.
	partition := m.Path(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(root.Dev), unix.Minor(root.Dev)))
	bytesIn := func(file string) (float64, error) {
		text, err := os.ReadFile(partition + "/" + file)
		if err != nil {
			return 0, err
		}
		sectors, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		return sectors * 512, err
	}
	whole, errWhole := bytesIn("../size")
	before, errBefore := bytesIn("start")
	if err := errors.Join(errWhole, errBefore); err != nil {
		return "", fmt.Errorf("measuring the disk: %w", err)
	}
	size, disk := float64(usage.Blocks)*float64(usage.Bsize)/(1<<30), whole/(1<<30)
	link, _ := os.Readlink(partition) // it was read through just now
	device := path.Base(link)
	detail := fmt.Sprintf("%.1f GiB of a %.1f GiB disk, on %s", size, disk, device)
	if size < 0.85*(whole-before)/(1<<30) {
		return "", fmt.Errorf("%s; %w", detail, ErrSmallRoot)
	}
	return detail, nil
}

// Package storage puts the data of containerd and the kubelet on local NVMe disks, or on a data disk.
package storage

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

const (
	// Dir is where the file system is mounted.
	Dir = "/var/lib/nodekiln-storage"
	// mountedMark holds the api.Storage that was set up in this boot.
	mountedMark = machine.Run + "/storage"

	kubeletDir = "/var/lib/kubelet"
	// credentials stay on the root, so that a node whose disks come back empty is still itself.
	credentials = kubeletDir + "/pki"
	// rootCredentials keeps that folder in reach once the kubelet's is mounted over.
	rootCredentials = Dir + "/pki"
)

// moved lists the folders that lie on the storage. The kubelet counts the pods' logs as part of its own file system.
var moved = []string{"/var/lib/containerd", kubeletDir, "/var/log/pods"}

// Mount must come before containerd and the kubelet. Cut short, it can run again.
func Mount(ctx context.Context, m *machine.Machine, want api.Storage) error {
	wanted, _ := json.Marshal(want) // it holds only plain values
	switch mark, err := m.ReadFile(mountedMark); {
	case err != nil:
		return err
	case mark != nil && !bytes.Equal(mark, wanted):
		return exit.Refuse("`storage` has changed since it was mounted; reboot the machine")
	case mark != nil || want == api.Storage{}, want.Optional && localNVMe(m) == nil:
		return nil
	case m.DryRun:
		m.Changed("set up the storage")
		return nil
	}
	// It runs already on a machine that waited for kubeadm until a script wrote its NodeConfig.
	if err := (service.Runner{Machine: m}).StopRunning(ctx, "containerd.service"); err != nil {
		return err
	}
	if err := mountAll(ctx, m, want); err != nil {
		return err
	}
	return m.Quiet().WriteFile(mountedMark, wanted, 0o600)
}

func mountAll(ctx context.Context, m *machine.Machine, want api.Storage) error {
	isMounted, err := mountPoints(m)
	if err != nil {
		return err
	}
	if !isMounted[Dir] {
		device, err := findDevice(ctx, m, want)
		if err != nil {
			return err
		}
		// Private, or each volume of a pod would be mounted here too, and its driver could not detach it.
		if err := mount(ctx, m, device, Dir, "--types", fileSystem, "--options", "noatime,private"); err != nil {
			return err
		}
	}
	if !isMounted[rootCredentials] {
		if err := mount(ctx, m, credentials, rootCredentials, "--bind", "--make-private"); err != nil {
			return err
		}
	}
	for _, dir := range moved {
		if isMounted[dir] {
			continue
		}
		home := path.Join(Dir, path.Base(dir))
		if err := seed(ctx, m, dir, home); err != nil {
			return fmt.Errorf("copying %s to the storage: %w", dir, err)
		}
		if err := mount(ctx, m, home, dir, "--bind"); err != nil {
			return err
		}
	}
	if isMounted[credentials] {
		return nil
	}
	return mount(ctx, m, rootCredentials, credentials, "--bind")
}

func findDevice(ctx context.Context, m *machine.Machine, want api.Storage) (string, error) {
	id, err := m.ReadFile("/etc/machine-id")
	if id = bytes.TrimSpace(id); len(id) != 32 {
		return "", cmp.Or(err, errors.New("the machine has no id yet, by which it would know its own disks"))
	}
	// Until then, a disk may be missing, and udev may be assembling the array.
	if _, err := m.Programs.Output(ctx, "udevadm", "settle"); err != nil {
		return "", fmt.Errorf("waiting for the disks: %w", err)
	}
	disks, err := candidates(ctx, m, want)
	if err != nil {
		return "", err
	}
	return volume{m, uuid.NewSHA1(uuid.NameSpaceURL, append([]byte("nodekiln.dev/storage/"), id...)).String()}.prepare(ctx, disks)
}

// seed gives a new file system what the image has in a folder, such as seccomp profiles.
func seed(ctx context.Context, m *machine.Machine, dir, home string) error {
	if _, err := os.Stat(m.Path(home)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	partial := home + ".partial"
	if err := errors.Join(place.Folder(m.Path(dir), 0o750), os.RemoveAll(m.Path(partial)), os.Mkdir(m.Path(partial), 0o700)); err != nil {
		return err
	}
	entries, err := os.ReadDir(m.Path(dir))
	for _, entry := range entries {
		if from := path.Join(dir, entry.Name()); from != credentials && err == nil {
			_, err = m.Programs.Output(ctx, "cp", "--archive", from, partial)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(m.Path(partial), 0o755), os.Rename(m.Path(partial), m.Path(home)))
}

func mount(ctx context.Context, m *machine.Machine, source, target string, options ...string) error {
	err := place.Folder(m.Path(target), 0o700)
	if source == credentials {
		err = errors.Join(err, place.Folder(m.Path(source), 0o700))
	}
	if err == nil {
		err = m.RunProgram(ctx, "mounted "+target, "mount", append(options, source, target)...)
	}
	if err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

func mountPoints(m *machine.Machine) (map[string]bool, error) {
	table, err := m.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("listing mounts: %w", err)
	}
	points := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 {
			points[fields[4]] = true // none of ours has a character that the kernel escapes
		}
	}
	return points, nil
}

// Unmount brings the root's own folders back, and reports whether they were hidden. The disks keep their data.
func Unmount(ctx context.Context, m *machine.Machine) (wasMounted bool, err error) {
	isMounted, err := mountPoints(m)
	if err != nil || !isMounted[Dir] {
		return false, err
	}
	for _, dir := range append(slices.Clone(moved), Dir) {
		if !isMounted[dir] {
			continue
		}
		if err := m.RunProgram(ctx, "unmounted "+dir, "umount", "--recursive", dir); err != nil {
			return true, fmt.Errorf("unmounting %s: %w; end what uses it, and reset again", dir, err)
		}
	}
	return true, nil
}

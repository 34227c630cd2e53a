// Package ext4 reads and writes the files of a file system inside a disk file, through debugfs: no mount, no root.
package ext4

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// FS is the file system at Offset in the file Disk.
type FS struct {
	Disk   string
	Offset int64
}

// Usage is what a superblock says.
type Usage struct {
	BlockSize, FreeBlocks int64
	// Created is in Unix seconds. It dates all that this package writes.
	Created int64
}

// Usage reads the superblock.
func (f FS) Usage() (Usage, error) {
	disk, err := os.Open(f.Disk)
	if err != nil {
		return Usage{}, err
	}
	defer disk.Close()
	super := make([]byte, 1024)
	if _, err := disk.ReadAt(super, f.Offset+1024); err != nil {
		return Usage{}, fmt.Errorf("reading the superblock of %s: %w", f.Disk, err)
	}
	if binary.LittleEndian.Uint16(super[0x38:]) != 0xEF53 {
		return Usage{}, fmt.Errorf("%s holds no ext4 file system", f.Disk)
	}
	field := func(offset int) int64 { return int64(binary.LittleEndian.Uint32(super[offset:])) }
	return Usage{BlockSize: 1024 << field(0x18), FreeBlocks: field(0x0C), Created: field(0x108)}, nil
}

// Grow makes a file system that has a file to itself larger.
func (f FS) Grow(ctx context.Context, size int64) error {
	usage, err := f.Usage()
	if err != nil {
		return err
	}
	if err := os.Truncate(f.Disk, size); err != nil {
		return err
	}
	cmd := tool.Command(ctx, "resize2fs", "-f", "./"+filepath.Base(f.Disk))
	cmd.Dir, cmd.Env = filepath.Dir(f.Disk), append(cmd.Env, clock(usage)...)
	_, err = tool.Output(cmd)
	return err
}

func clock(usage Usage) []string {
	return []string{fmt.Sprint("E2FSPROGS_FAKE_TIME=", usage.Created), fmt.Sprint("SOURCE_DATE_EPOCH=", usage.Created)}
}

// debugfs runs commands in the disk's folder, and returns what they print.
func (f FS) debugfs(ctx context.Context, write bool, commands ...string) (string, error) {
	usage, err := f.Usage()
	if err != nil {
		return "", err
	}
	args := []string{"-f", "-", fmt.Sprintf("./%s?offset=%d", filepath.Base(f.Disk), f.Offset)}
	if write {
		args = append([]string{"-w"}, args...)
	}
	var complaints strings.Builder
	cmd := tool.Command(ctx, "debugfs", args...)
	cmd.Dir, cmd.Env = filepath.Dir(f.Disk), append(cmd.Env, append(clock(usage), "DEBUGFS_PAGER=__none__")...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(commands, "\n")+"\n"), &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("running debugfs: %w: %s", err, tool.Tail(complaints.String(), 3))
	}
	// debugfs exits with 0 after a failed command. Only its banner is no complaint.
	if _, rest, _ := strings.Cut(complaints.String(), "\n"); strings.TrimSpace(rest) != "" {
		first, _, _ := strings.Cut(strings.TrimSpace(rest), "\n")
		return "", fmt.Errorf("debugfs: %s", first)
	}
	return string(out), nil
}

func quote(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

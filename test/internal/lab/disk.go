package lab

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/diskfs/go-diskfs/partition/gpt"
)

// Disk is the folder of one built disk.
type Disk string

// File returns the disk's path.
func (d Disk) File() string { return filepath.Join(string(d), "disk.raw") }

func (d Disk) rootOffset(t T) uint64 {
	t.Helper()
	file, err := os.Open(d.File())
	Must(t, err)
	defer file.Close()
	table, err := gpt.Read(file, 512, 512)
	Must(t, err)
	return table.Partitions[1].Start * 512
}

// Mount returns a folder where the kernel shows the disk's root, read-only.
func (d Disk) Mount(t T) string {
	t.Helper()
	dir := Dir(t, "root")
	Run("mount", "-o", fmt.Sprint("loop,ro,offset=", d.rootOffset(t)), d.File(), dir).Out(t)
	t.Cleanup(func() { Run("umount", "--lazy", dir).Out(t) })
	return dir
}

// RootDevice names the root file system as e2fsprogs takes it.
func (d Disk) RootDevice(t T) string {
	t.Helper()
	return fmt.Sprintf("%s?offset=%d", d.File(), d.rootOffset(t))
}

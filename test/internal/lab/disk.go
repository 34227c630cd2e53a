package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/nodekiln/nodekiln/api"
)

// Disk is the folder of one built disk.
type Disk string

// Manifest is the part of manifest.json that tests read.
type Manifest struct {
	Image    api.BootImage
	Platform api.Platform
	Files    map[string]string
}

// Manifest reads it.
func (d Disk) Manifest(t T) (m Manifest) {
	t.Helper()
	Must(t, json.Unmarshal([]byte(ReadFile(t, filepath.Join(string(d), "manifest.json"))), &m))
	return m
}

// File returns the disk's path.
func (d Disk) File() string {
	if strings.HasPrefix(filepath.Base(string(d)), "azure-") {
		return filepath.Join(string(d), "disk.vhd")
	}
	return filepath.Join(string(d), "disk.raw")
}

// Changed returns a copy in whose root a script has run.
func (d Disk) Changed(t T, script string) Disk {
	t.Helper()
	changed, root := Disk(filepath.Join(Dir(t, "disk"), filepath.Base(string(d)))), Dir(t, "root")
	Run("cp", "--archive", "--sparse=always", string(d), string(changed)).Out(t)
	Run("mount", "-o", fmt.Sprint("loop,offset=", d.rootOffset(t)), changed.File(), root).Out(t)
	defer func() { Run("umount", root).Out(t) }()
	cmd := Command("sh", "-ec", script)
	cmd.Dir = root
	Finish(cmd).Out(t)
	return changed
}

var vendors Disk

// VendorImage stands in for Debian's own cloud image: it is the example, less all of the node layer.
func VendorImage(t T) Disk {
	t.Helper()
	if disk := Example(t).Disk(); vendors == "" {
		script := "rm -r opt/nodekiln opt/cni etc/nodekiln var/cache/nodekiln-agent"
		for name := range disk.Manifest(t).Files {
			script += "\nrm -f ." + name
		}
		vendors = disk.Changed(t, script)
	}
	return vendors
}

func (d Disk) rootOffset(t T) uint64 {
	t.Helper()
	file, err := os.Open(d.File())
	Must(t, err)
	defer file.Close()
	table, err := gpt.Read(file, 512, 512)
	Must(t, err)
	return table.Partitions[len(table.Partitions)-1].Start * 512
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

package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/nodekiln/nodekiln/api"
)

// FlatcarVersion is what the stand-in for Flatcar's release site calls its one release.
const FlatcarVersion = "4593.2.5"

// Flatcar stands in for Flatcar's release site. Its disks have Flatcar's
// partition table at a smaller size, and nothing in them that could boot.
type Flatcar struct {
	Key Key
	// Site is the folder to serve, and Disk the generic disk before compression.
	Site, Disk string
}

var flatcarTable = []struct {
	index int
	name  string
	mib   uint64
	kind  gpt.Type
	// fill writes $part.
	fill string
}{
	{1, "EFI-SYSTEM", 16, gpt.EFISystemPartition, `mkfs.vfat -n EFI-SYSTEM $part; mkdir -p esp/flatcar esp/EFI/boot
		touch esp/flatcar/first_boot esp/EFI/boot/bootx64.efi esp/EFI/boot/bootaa64.efi; mcopy -s -i $part esp/* ::`},
	{2, "BIOS-BOOT", 2, gpt.BIOSBoot, ""},
	{3, "USR-A", 8, "5DFBF5F4-2848-4BAC-AA5E-0D9A20B745A6", "dd if=/dev/urandom of=$part bs=1M count=8"},
	{4, "USR-B", 8, "5DFBF5F4-2848-4BAC-AA5E-0D9A20B745A6", ""},
	{
		6, "OEM", 32, gpt.LinuxFilesystem,
		`mkdir oem; echo 'set oem_id="ec2"' >oem/grub.cfg; mkfs.btrfs --mixed --label OEM --rootdir oem $part`,
	},
	{7, "OEM-CONFIG", 2, "C95DC21A-DF0E-4340-8D7B-26CBFA9A03E0", ""},
	{
		9, "ROOT", 1100, "3884DD41-8582-4404-B9A8-E9B84F2DF50E",
		"mkdir -p root/boot root/oem root/usr; mke2fs -t ext4 -b 4096 -i 4096 -I 256 -L ROOT -d root $part",
	},
}

var flatcar Flatcar

// FlatcarSite returns the stand-in, which is made once in a run.
func FlatcarSite(t T) Flatcar {
	t.Helper()
	if flatcar.Site != "" {
		return flatcar
	}
	dir := Dir(t, "flatcar")
	f := Flatcar{Key: NewKey(t), Site: filepath.Join(dir, "site"), Disk: filepath.Join(dir, "disk")}
	sh := func(script string) {
		cmd := Command("sh", "-ec", script)
		cmd.Dir = dir
		Finish(cmd).Out(t)
	}
	table, at := gpt.Table{LogicalSectorSize: 512, PhysicalSectorSize: 512, ProtectiveMBR: true}, uint64(2)
	for _, p := range flatcarTable {
		sh(fmt.Sprintf("part=part%d; truncate -s %dM $part\n%s\ndd if=$part of=disk bs=1M seek=%d conv=sparse,notrunc", p.index, p.mib,
			p.fill, at))
		table.Partitions = append(table.Partitions,
			&gpt.Partition{Index: p.index, Name: p.name, Type: p.kind, Start: at << 11, Size: p.mib << 20})
		at += p.mib
	}
	file, err := os.OpenFile(f.Disk, os.O_RDWR, 0)
	Must(t, err)
	size := int64(at+2) << 20
	Must(t, errors.Join(file.Truncate(size), table.Write(file, size), file.Close()))

	release := filepath.Join(f.Site, "amd64-usr", FlatcarVersion)
	WriteFile(t, release+"/flatcar_production_image_packages.txt",
		"sys-libs/glibc-2.41-r6::portage-stable\nsys-apps/util-linux-2.41.1::portage-stable\n")
	WriteFile(t, release+"/version.txt", "FLATCAR_BUILD=4593\nFLATCAR_VERSION="+FlatcarVersion+"\nFLATCAR_SDK_VERSION=4593.0.0\n")
	// bzip2 streams may be joined, so the footer is compressed alone.
	sh(strings.ReplaceAll(`lbzip2 <disk >NAME_image.bin.bz2; ln NAME_image.bin.bz2 NAME_ami_image.bin.bz2
		qemu-img convert -f raw -O vpc -o subformat=fixed,force_size disk disk.vhd
		tail -c 512 disk.vhd | lbzip2 | cat NAME_image.bin.bz2 - >NAME_azure_image.vhd.bz2
		ln -s `+FlatcarVersion+` site/amd64-usr/current; ln -s amd64-usr site/arm64-usr`, "NAME", release+"/flatcar_production"))
	files, err := filepath.Glob(release + "/*")
	Must(t, err)
	for _, file := range files {
		f.Key.Sign(t, file, file+".sig")
	}
	flatcar = f
	return f
}

// Project returns the example on Flatcar, from the stand-in.
func (f Flatcar) Project(t T, edits ...func(*api.Image)) Project {
	t.Helper()
	url := ServeFolder(t, f.Site)
	return NewProject(t, append([]func(*api.Image){func(image *api.Image) {
		image.Distro, image.Release, image.Packages = "flatcar", "stable", nil
		image.Archive = api.Archive{URL: url, Keyring: f.Key.File}
	}}, edits...)...).OwnCache(t)
}

// flatcarLike gives Debian what makes Flatcar hard. Its containerd is in /usr itself, where no link turns it off.
const flatcarLike = `
printf 'ID=flatcar\nVERSION_ID=` + FlatcarVersion + `\n' >usr/lib/os-release
tar -C usr -xzf %s
units=usr/lib/systemd/system
printf '[Service]\nType=notify\nExecStart=/usr/bin/containerd\nRestart=always\nOOMScoreAdjust=0\n' >$units/containerd.service
printf '[Service]\nExecStart=/bin/sleep infinity\n' >$units/locksmithd.service
ln -s ../containerd.service ../locksmithd.service $units/multi-user.target.wants/
mkdir -p $units/multi-user.target.d usr/libexec/kubernetes/kubelet-plugins/volume var/kubernetes/exec
printf '[Unit]\nUpholds=containerd.service\n' >$units/multi-user.target.d/10-containerd.conf
ln -s /var/kubernetes/exec usr/libexec/kubernetes/kubelet-plugins/volume/exec
chroot . useradd --create-home core
rm usr/bin/apt* usr/bin/dpkg* usr/bin/python3*
`

var flatcarSystem Disk

// NewFlatcarLike boots a stand-in for a running Flatcar: Debian, with a read-only /usr that brings its own containerd
// and updater. Unless disk is empty, that disk's ROOT lies over it, as it does over Flatcar's default /etc.
func NewFlatcarLike(t T, disk Disk, hostname string, prepare ...func(*Container)) *Container {
	t.Helper()
	if flatcarSystem == "" {
		flatcarSystem = VendorImage(t).Changed(t, fmt.Sprintf(flatcarLike, work("parts/trixie/containerd.tar.gz")))
	}
	system := flatcarSystem.Mount(t)
	lower := system
	if disk != "" {
		lower = disk.Mount(t) + ":" + system
	}
	return newContainer(t, lower, hostname, append([]func(*Container){func(n *Container) {
		Run("mount", "--bind", system+"/usr", n.Path("/usr")).Out(t)
	}}, prepare...))
}

//go:build lab

package e2e

import (
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestVerifyNamesEachLeftover(t *testing.T) {
	p := lab.Example(t)
	lab.Contains(t, lab.Finish(p.Offline("verify", "out/qemu-amd64")).Out(t), "ok  identity", "ok  secrets", "ok  generated", "ok  drivers",
		"ok  layer", "ok  digest", "ok  sbom")

	planted := p.Disk().Changed(t, `
		plant() { mkdir -p "$(dirname "$1")"; echo 0123456789abcdef0123456789abcdef >"$1"; }
		for file in etc/machine-id var/lib/dbus/machine-id etc/ssh/ssh_host_ed25519_key var/lib/kubelet/pki/kubelet-client-current.pem \
			home/builder/.aws/credentials root/.ssh/authorized_keys etc/nodekiln/node.yaml \
			etc/nodekiln/node.yaml.reset var/lib/next/id; do plant $file; done
		mkdir -p var/lib/cloud; ln -s /var/lib/cloud/instances/gone var/lib/cloud/instance
		rm usr/lib/modules/*/kernel/drivers/scsi/virtio_scsi.ko*
		head -c 64 /dev/urandom >early.key
		initrd=$(echo boot/initrd.img-*); chroot . sh -ec "
			mkdir /tmp/i; cd /tmp/i; unmkinitramfs /$initrd .; find . -name 'virtio_blk.ko*' -delete
			mv /early.key etc/
			find . | cpio --quiet -o -H newc | zstd -1 >/$initrd; rm -r /tmp/i"
		echo more >>opt/nodekiln/current/containerd
		ln -sfn /dev/null etc/systemd/system/multi-user.target.wants/nodekiln-up.service`)
	r := lab.Finish(p.Offline("verify", string(planted)))
	lab.Refused(t, r, 3, "do not publish it")
	lab.Contains(t, r.Stdout, "/etc/machine-id is a machine-id", "/var/lib/dbus/machine-id is a machine-id",
		"ssh_host_ed25519_key is an SSH host key",
		"kubelet-client-current.pem is a kubelet's certificate", "/home/builder/.aws/credentials", "/root/.ssh/authorized_keys",
		"node.yaml is a join token",
		"/var/lib/cloud/instance is cloud-init's", "virtio_scsi is missing from /lib/modules", "virtio_blk is missing from the initramfs",
		"node.yaml.reset is a join token", "/var/lib/next/id is a random secret or id", ":/etc/early.key is a random secret",
		"2 are missing or changed", "/containerd", "nodekiln-up.service", "disk.raw has changed since it was built")
}

func TestBuildKeepsNoDiskThatFailsVerification(t *testing.T) {
	p := lab.LockedProject(t)
	p.Edit(t, func(image *api.Image) {
		image.Files = []api.File{{Path: "/var/lib/kubelet/pki/kubelet.key"}, {Path: "/root/.ssh/authorized_keys"}}
	})
	r := build(p)
	lab.Refused(t, r, 3, "/var/lib/kubelet/pki/kubelet.key is a kubelet's")
	if left := leftovers(t, p.Path("out")); left != "" || strings.Contains(r.Stderr, "authorized_keys") {
		t.Errorf("a key that the spec lists was refused, or out holds:\n%s", left)
	}
}

// bill returns the package URLs and names of a disk's SBOM.
func bill(t *testing.T, disk lab.Disk) string {
	t.Helper()
	var bom cdx.BOM
	lab.Must(t, cdx.NewBOMDecoder(strings.NewReader(lab.ReadFile(t, string(disk)+"/sbom.cdx.json")), cdx.BOMFileFormatJSON).Decode(&bom))
	var lines []string
	for _, c := range *bom.Components {
		lines = append(lines, c.Name+" "+c.Version+" "+c.PackageURL)
	}
	return "\n" + strings.Join(lines, "\n")
}

func TestSBOMListsWhatDpkgDoes(t *testing.T) {
	disk := lab.Example(t).Disk()
	listed := bill(t, disk)
	installed := strings.Split(lab.Run("dpkg-query", "--admindir", disk.Mount(t)+"/var/lib/dpkg", "-W", "-f",
		"${Package} ${Version}\n").Out(t), "\n")
	for _, p := range installed {
		lab.Contains(t, listed, "\n"+p+" pkg:deb/debian/")
	}
	if n := strings.Count(listed, "pkg:deb/"); n != len(installed) {
		t.Errorf("the SBOM has %d packages, and dpkg %d", n, len(installed))
	}
	lab.Contains(t, listed, "pkg:golang/github.com/containerd/containerd/v2@v2.3.7", "\nrunc 1.1.5 ", "\nkubelet 1.34.3 ", "\ncni 1.1.1 ",
		"\nagent ", lab.PauseImage)
}

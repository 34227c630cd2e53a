//go:build lab

package publish

import (
	"fmt"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// bootsLocally also checks that the boot leaves the disk as it was.
func bootsLocally(t *testing.T, p lab.Project, target, device string) {
	t.Helper()
	lab.Contains(t, lab.Finish(p.Offline("boot", "out/"+target)).Out(t), "on "+device, "started a pod sandbox")
	lab.Finish(p.Offline("verify", "out/"+target)).Out(t)
}

func forPlatform(platform api.Platform) func(*api.Image) {
	return func(image *api.Image) { image.Platforms = []api.Platform{platform} }
}

func TestAWSDiskBootsFromNVMe(t *testing.T) {
	p := lab.NewProject(t, forPlatform(api.AWS))
	p.Build(t)
	disk := p.DiskFor("aws-amd64")
	lab.Contains(t, lab.Run("chroot", disk.Mount(t), "sh", "-ec", `lsinitramfs /boot/initrd.img-* | grep -E '/(ena|nvme).ko' || true
		grep -rh datasource_list /etc/cloud; chronyd -p; cat /boot/grub/grub.cfg; ls /etc/systemd/system/*.wants /sbin/dh*`).Out(t),
		"ena.ko", "[Ec2, None]", "server 169.254.169.123", "console=ttyS0", "chrony.service", "/sbin/dhcpcd")
	bootsLocally(t, p, "aws-amd64", "nvme0n1p2")

	stripped := disk.Changed(t, "find usr/lib/modules -name 'ena.ko*' -delete")
	lab.Contains(t, lab.Finish(p.Offline("verify", string(stripped))).Stdout, "the driver ena is missing")
}

func TestAzureVHDBootsFromSCSI(t *testing.T) {
	p := lab.NewProject(t, forPlatform(api.Azure))
	p.Build(t)
	disk := p.DiskFor("azure-amd64")
	info := lab.JSON[struct {
		Size int64 `json:"virtual-size"`
	}](t, lab.Run("qemu-img", "info", "-f", "vpc", "--output", "json", disk.File()))
	if size := lab.Run("stat", "-c", "%s", disk.File()).Out(t); info.Size%(1<<20) != 0 || fmt.Sprint(info.Size+512) != size {
		t.Errorf("qemu-img reads %d bytes in a file of %s", info.Size, size)
	}
	lab.Contains(t, lab.Run("chroot", disk.Mount(t), "sh", "-ec",
		`lsinitramfs /boot/initrd.img-* | grep -E '/(hv_|udf|pci-hyperv)'; grep -rh datasource_list /etc/cloud; chronyd -p`).Out(t),
		"hv_storvsc.ko", "hv_netvsc.ko", "udf.ko", "[Azure, None]", "/dev/ptp_hyperv")
	bootsLocally(t, p, "azure-amd64", "sda2")
}

func TestFlatcarCloudDisksKeepTheVendorsFooter(t *testing.T) {
	p := lab.FlatcarSite(t).Project(t, func(image *api.Image) {
		image.Release, image.Platforms = "lts/v"+lab.FlatcarVersion, []api.Platform{api.AWS, api.Azure}
	})
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	lab.Contains(t, lab.ReadFile(t, p.Path("image.lock")), "flatcar_production_ami_image.bin.bz2", "flatcar_production_azure_image.vhd.bz2")
	lab.Contains(t, lab.Finish(p.Offline("verify", "out/azure-amd64")).Out(t), "a fixed VHD of")
	clouds := lab.StartClouds(t)
	lab.Contains(t, lab.Finish(clouds.For(p.Offline("publish", "aws", "out/aws-amd64", "--region", "eu-west-1"))).Out(t), "ami-")
	lab.Contains(t, clouds.AWS.Region("eu-west-1").Images[0].Attributes["bootMode"], "uefi-preferred")
	if published := lab.Finish(clouds.For(p.Offline(append([]string{"publish", "azure", "out/azure-amd64", "-o", "json"},
		lab.AzureFlags()...)...))); lab.JSON[struct{ TrustedLaunch bool }](t, published).TrustedLaunch {
		t.Error("a loader with no signature got Trusted Launch")
	}

	// This disk cannot boot, so QEMU is given time only to start on the switched copy.
	boot := p.Offline("boot", "out/azure-amd64", "--timeout", "1h")
	stop := lab.Start(t, boot)
	defer stop()
	lab.Eventually(t, "QEMU", func() error { return lab.Run("sh", "-c", "ls "+p.Path("nodekiln-boot-*/console.log")).Err() })
	lab.Contains(t, lab.Run("sh", "-ec",
		`cd "$0"/nodekiln-boot-*; dd if=disk.vhd of=oem bs=1M skip=36 count=32; mkdir files; btrfs restore oem files
		btrfs filesystem label ./oem; cat files/grub.cfg config.ign`, string(p)).Out(t), "OEM\n", `set oem_id="qemu"`,
		"nodekiln-agent selfcheck", "extend-filesystems.service")
}

//go:build lab

package boot

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// udevLinks has the disk's own udev run its rules on a described device: QEMU has no VMBus, and no NVMe of Azure's name.
const udevLinks = `
mount -t tmpfs tmpfs $0/sys; mount -t tmpfs tmpfs $0/run; mount -t tmpfs tmpfs $0/dev; mount -t proc proc $0/proc; mknod $0/dev/null c 1 3
at=$0/sys/devices
for level in $1; do
	name=${level%%,*}; at=$at/$name; mkdir -p $at; : >$at/uevent
	for attribute in $(echo "${level#*,}" | tr , ' '); do
		case $attribute in
		subsystem=*) mkdir -p $0/sys/class/${attribute#*=}; ln -s /sys/class/${attribute#*=} $at/subsystem ;;
		DEVTYPE=*) printf 'MAJOR=240\nMINOR=1\nDEVNAME=%s\n%s\n' $name $attribute >$at/uevent ;;
		*) echo "${attribute#*=}" | tr '~' ' ' >$at/${attribute%%=*} ;;
		esac
	done
done
SYSTEMD_DEVICE_VERIFY_SYSFS=0 chroot $0 udevadm test ${at#$0} 2>/dev/null | grep -o '/dev/disk/azure/[^ ]*' | sort -u | xargs`

// linksAzureDisks needs a udev before 256: later ones run no PROGRAM in a test.
func linksAzureDisks(t *testing.T, root string) {
	t.Helper()
	const (
		scsi = "vmbus,device_id={f8b3781%s-1e82-4818-a1c3-63d806ec15bb} 1:0:0:%d,subsystem=scsi sdc,subsystem=block,DEVTYPE=disk"
		nvme = "nvme0,model=MSFT~NVMe~Accelerator~v1.0~~~ nvme0n9,subsystem=block,DEVTYPE=disk,nsid=%d"
	)
	for device, want := range map[string]string{
		fmt.Sprintf(scsi, "a", 0): "os root scsi0/lun0",
		fmt.Sprintf(scsi, "a", 1) + " sdc1,subsystem=block,DEVTYPE=partition": "resource-part1 scsi0/lun1-part1",
		fmt.Sprintf(scsi, "b", 12): "data/by-lun/12 scsi1/lun12",
		fmt.Sprintf(scsi, "f", 0):  "",
		fmt.Sprintf(nvme, 1):       "os root",
		fmt.Sprintf(nvme, 5):       "data/by-lun/3",
	} {
		if got := strings.ReplaceAll(lab.Run("unshare", "--mount", "sh", "-ec", udevLinks, root, device).Out(t), "/dev/disk/azure/",
			""); got != want {
			t.Errorf("%s gets %q, want %q", device, got, want)
		}
	}
}

package lab

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/internal/node/store"
)

// StartedAhead checks a first boot whose user data held only a NodeConfig and a key.
func StartedAhead(t *testing.T, c *Cluster, vm *VM) {
	t.Helper()
	journal := vm.Sh("cloud-init status --wait; journalctl -b -o cat _PID=1 + _SYSTEMD_UNIT=nodekiln-early.service").Out(t)
	before, after, _ := strings.Cut(journal, "Starting nodekiln-up.service")
	if strings.Contains(before, "Starting cloud-init") || !strings.Contains(after, "Finished cloud-final.service") ||
		strings.Contains(journal, "ordering cycle") {
		t.Errorf("the boot steps did not begin ahead of cloud-init:\n%s", journal)
	}
	if gib := c.AwaitReady(t, vm.Name).Status.Capacity.StorageEphemeral().Value() >> 30; gib < 17 {
		t.Errorf("the kubelet has found a root of %d GiB", gib)
	}
	// A snapshot that containerd has filled itself is younger than the image.
	vm.Sh(`cd /var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots
		test -e 1/fs/*; test -z "$(find 1/fs -type f -cnewer ` + store.ImageFile + `)"`).Out(t)
	// The services go first only while the machine boots.
	AwaitOutput(t, vm, `for unit in containerd kubelet; do
		echo $unit $(systemctl show --value -p StartupCPUWeight $unit) $(cat /sys/fs/cgroup/system.slice/$unit.service/cpu.weight).; done`,
		"containerd 1000 100.\nkubelet 1000 100.")
	Contains(t, vm.Sh("nodekiln-agent doctor").Stdout, "no file wins over nodekiln's")
}

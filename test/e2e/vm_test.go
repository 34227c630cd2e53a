//go:build lab

package e2e

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestRealBoot(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	config := lab.Config(c.PoolToken(t, "web"), "web")
	config.Labels = map[string]string{"team": "payments"}
	vm := lab.NewVM(t, lab.Example(t).Disk(), "vm-1", config)

	first := c.AwaitReady(t, vm.Name)
	if _, ok := first.Labels[roleLabel]; !ok || first.Labels["team"] != "payments" || first.Labels[api.PoolLabel] != "web" {
		t.Errorf("the labels are %v", first.Labels)
	}
	if result := c.Advertise(t, vm.Name, vm); result.RogueGotThrough() {
		t.Errorf("the node believed its pod:\n%s", result.Routes)
	}
	c.Kubectl("delete", "pod", "rogue-"+vm.Name).Out(t)

	lab.Contains(t, vm.Sh(`test -d /sys/firmware/efi; test -f /initrd.img; cloud-init status --wait; systemctl is-system-running --wait
		stat -c '%a %n' /etc/nodekiln/node.yaml; cat /etc/systemd/network/*/*nodekiln*; grep resolvConf /var/lib/kubelet/config.yaml
		grep 'open files' /proc/$(systemctl show --value -p MainPID containerd)/limits; lsmod`).Out(t),
		"status: done", "running", "600 /etc/nodekiln/node.yaml", "IPv6AcceptRA=yes", "/run/systemd/resolve/resolv.conf", "1048576",
		"br_netfilter")
	if profiles := vm.Sh("cat /sys/kernel/security/apparmor/profiles").Out(t); !strings.Contains(profiles,
		"cri-containerd.apparmor.d (enforce)") || strings.Contains(profiles, "(unconfined)") {
		t.Errorf("AppArmor must confine pods, and load nothing that confines nothing:\n%s", profiles)
	}
	if gib, err := strconv.Atoi(vm.Sh("df --output=size -BG / | tr -dc 0-9").Out(t)); err != nil || gib < 17 {
		t.Errorf("the root has %d GiB: %v", gib, err)
	}
	lab.StartedAhead(t, c, vm)
	secondUpChangesNothing(t, vm)

	// The reboot goes through GRUB's own menu, as after a kernel update, with swap on and the token gone.
	c.Kubectl("delete", "secret", "-n", "kube-system", "bootstrap-token-"+config.Cluster.Token[:6]).Out(t)
	vm.Sh(`/etc/kernel/postinst.d/zz-update-grub "$(uname -r)"; grep -q 10_linux /boot/grub/grub.cfg
		fallocate -l 32M /swap; chmod 600 /swap; mkswap /swap; echo '/swap none swap defaults 0 0' >>/etc/fstab`).Out(t)
	second := c.Reboot(t, vm)
	c.RunPod(t, "after-reboot", vm.Name)
	if id := second.Status.NodeInfo.MachineID; len(id) != 32 || id != first.Status.NodeInfo.MachineID {
		t.Errorf("the machine-id went from %q to %q", first.Status.NodeInfo.MachineID, id)
	}
	lab.AwaitUp(t, vm)
	lab.Contains(t, vm.Sh("journalctl -b -u nodekiln-up -o cat").Out(t), "turned swap off", "installed the nftables tables")
	lab.Must(t, errors.Join(vm.Sh(`[ -z "$(swapon --show)" ]`).Err(), vm.Sh("! journalctl -b _PID=1 | grep 'ordering cycle'").Err()))
}

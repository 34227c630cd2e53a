//go:build lab

package node

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestSecureBootNodeKeepsItsPodsOut(t *testing.T) {
	const forged = "203.0.113.66"
	c, instance := lab.NewCluster(t), &fakecloud.Instance{ID: "i-0aaa", Zone: "eu-west-1a", Type: "t3.medium", Address: "10.0.0.7"}
	config := lab.Config(c.Join, "")
	config.Cloud, config.MetadataURL = "aws", lab.StartClouds(t).Launch(t, instance).Config(c.Join, "").MetadataURL
	vm := lab.NewVM(t, lab.Example(t).Disk(), "locked", config, func(m *qemu.Machine) { m.SecureBoot = true })
	// The name is the metadata service's word, so the agent has reached that.
	name := c.AwaitReady(t, instance.Name()).Name
	lab.AwaitUp(t, vm)
	lab.Contains(t, vm.Sh("cat /sys/kernel/security/lockdown; sshd -T").Out(t), "[integrity]", "\npasswordauthentication no")
	lab.Run("ip", "route", "add", "10.244.0.0/24", "via", vm.Address).Out(t)
	t.Cleanup(func() { lab.Run("ip", "route", "delete", "10.244.0.0/24").Out(t) })

	c.RunPod(t, "rogue", name, func(pod *corev1.PodSpec) {
		pod.Containers[0].Args = []string{"impersonate", forged}
		pod.Containers[0].SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	})
	c.RunPod(t, "trusted", name, func(pod *corev1.PodSpec) { pod.HostNetwork = true })

	t.Run("only a pod on the host's network reaches the metadata service", func(t *testing.T) {
		lab.Contains(t, podGets(c, vm, "trusted", config.MetadataURL).Out(t), " 401 ")
		lab.Contains(t, podGets(c, vm, "rogue", c.Join.Server).Out(t), " 400 ")
		lab.Contains(t, podGets(c, vm, "rogue", config.MetadataURL).Stderr, "connection refused")
		// Nothing is sent to the clouds' own addresses.
		lab.Contains(t, vm.Sh("nft list chain inet nodekiln_metadata forward").Out(t),
			"ip daddr 169.254.169.254 tcp dport 80 counter packets 0 bytes 0 reject",
			"ip6 daddr fd00:ec2::254 tcp dport 80 counter packets 0 bytes 0 reject",
			"ip daddr 168.63.129.16 tcp dport 80 counter", "ip daddr 168.63.129.16 tcp dport 32526 counter")
	})
	t.Run("no pod answers the node's look-ups, unless its user asks for that", func(t *testing.T) {
		const lookUp = "timeout 30 getent ahostsv4 registry"
		if answer := vm.Sh(lookUp).Stdout; strings.Contains(answer, forged) {
			t.Errorf("the pod has answered: %s", answer)
		}
		vm.Sh(`printf '[Resolve]\nLLMNR=yes\n' >/etc/systemd/resolved.conf.d/mine.conf; systemctl restart systemd-resolved`).Out(t)
		lab.AwaitOutput(t, vm, lookUp, forged)
	})
	t.Run("networkd and cloud-init leave the links of AWS's CNI alone", func(t *testing.T) {
		// The lab's own network config takes every link whose name starts with en.
		vm.Sh("ip link add eni0123456789a up type veth peer name eni-other").Out(t)
		lab.AwaitOutput(t, vm, "networkctl status eni-other | grep 'Network File'; networkctl --no-legend list eni0123456789a",
			"10-netplan", "unmanaged")
		lab.Contains(t, vm.Sh(`cat /run/systemd/network/60-nodekiln-eni.network; cloud-init status --wait
			python3 -c 'from cloudinit import stages; i = stages.Init(); i.read_cfg(); print(i.cfg["updates"])'`).Out(t),
			"\nName=!enp", "status: done", "{'network': {'when': ['boot-new-instance']}}")
	})
}

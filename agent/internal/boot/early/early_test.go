package early

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/internal/userdata"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

const (
	stockConfig = `users: [default]
preserve_hostname: false
cloud_init_modules: [bootcmd, write-files, growpart, resizefs, set_hostname, [ssh, always]]
system_info: {distro: debian, paths: {cloud_dir: /var/lib/cloud/}}
`
	recipeConfig = "system_info: {network: {renderers: [netplan]}}\nupdates: {network: {when: [boot-new-instance]}}\n"
	onlyOurs     = "#cloud-config\nwrite_files:\n- {path: /etc/nodekiln/node.yaml, permissions: '0600', content: the config}\n"
	disks        = "DEVNAME=/dev/vda2\nLABEL=root\nTYPE=ext4\n\nDEVNAME=/dev/sr0\nLABEL=cidata\nBLOCK_SIZE=2048\nTYPE=iso9660\n"
	forNodeadm   = "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: application/node.eks.aws\n\nkind: NodeConfig\n"
)

// newMachine returns one before its first boot, on which cloud-init has found that datasource.
func newMachine(t *testing.T, datasource string) *fakenode.Node {
	t.Helper()
	n := fakenode.New(t)
	n.Must(os.Remove(n.ConfigPath()))
	for name, content := range map[string]string{
		"/run/cloud-init/enabled": "", detectedFile: "datasource_list: [ " + datasource + ", None ]\n", generators[0]: "",
		"/etc/cloud/cloud.cfg": stockConfig, "/etc/cloud/cloud.cfg.d/95-nodekiln.cfg": recipeConfig,
		seedDir + "/user-data": onlyOurs, seedDir + "/meta-data": "instance-id: one\nlocal-hostname: web-1.example\n",
		seedDir + "/network-config": "version: 2\nethernets:\n  up: {match: {macaddress: 52:54:00:12:34:56}, dhcp4: yes}\n",
	} {
		n.Write(name, content)
	}
	n.Outputs["blkid --cache-file"] = disks
	return n
}

func TestTheAgentDoesWhatANodeNeedsOfCloudInit(t *testing.T) {
	n := newMachine(t, "NoCloud")
	n.Must(Run(t.Context(), n.Machine()))
	for name, want := range map[string]string{
		spec.NodeConfigPath: "the config", "/etc/hostname": "web-1\n", "/proc/sys/kernel/hostname": "web-1",
		netplanFile: "network:\n  version: 2\n  ethernets:\n    up: {match: {macaddress: 52:54:00:12:34:56}, dhcp4: yes}\n  ",
	} {
		if got := n.Read(name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	if !n.Has(distros.CloudInitHeld) || !n.Has(distros.StartsWell) {
		t.Error("cloud-init is not held")
	}
	fakenode.Contains(t, n.TakeCalls(), "mount --read-only --types iso9660 /dev/sr0")
}

func TestOnlyANewInstanceGetsItsConfigAgain(t *testing.T) {
	n := newMachine(t, "NoCloud")
	n.Must(getAhead(t.Context(), n.Machine()))
	n.Write(spec.NodeConfigPath, "edited")
	n.Must(getAhead(t.Context(), n.Machine()))
	if got := n.Read(spec.NodeConfigPath); got != "edited" {
		t.Errorf("after a reboot, the NodeConfig is %q", got)
	}
	n.Must(os.Remove(n.ConfigPath()))
	fakenode.Contains(t, fmt.Sprint(getAhead(t.Context(), n.Machine())), "has no NodeConfig")

	n.Write(seedDir+"/meta-data", "instance-id: two\nlocal-hostname: web-2\n")
	n.Must(getAhead(t.Context(), n.Machine()))
	if got := n.Read(spec.NodeConfigPath) + " " + n.Read("/etc/hostname"); got != "the config web-2\n" {
		t.Errorf("another instance has %q", got)
	}
}

func TestCloudInitGoesFirstIfAnythingAsksMoreOfIt(t *testing.T) {
	const own = "/etc/cloud/cloud.cfg.d/99-own.cfg"
	for _, c := range []struct{ file, content, want string }{
		{seedDir + "/user-data", onlyOurs + "runcmd: [true]\n", "holds more"},
		{seedDir + "/user-data", onlyOurs + "- {path: /etc/motd, permissions: '0600', content: hello}\n", "holds more"},
		{seedDir + "/user-data", strings.Replace(onlyOurs, "content", "encoding: b64, content", 1), "holds more"},
		{seedDir + "/user-data", strings.Replace(onlyOurs, "node.yaml", "other.yaml", 1), "holds more"},
		{seedDir + "/user-data", strings.Replace(onlyOurs, "#cloud-config", "#cloud-config-archive", 1), "holds more"},
		{seedDir + "/user-data", "## template: jinja\n" + onlyOurs, "holds more"},
		{seedDir + "/user-data", forNodeadm + "--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n--b--\n", "holds more"},
		{seedDir + "/user-data", "", "holds more"},
		{seedDir + "/vendor-data", "#cloud-config\n", "vendor data"},
		{seedDir + "/meta-data", "instance-id: one\nseedfrom: http://seed.example/\n", "more meta-data"},
		{seedDir + "/meta-data", "instance-id: ../one\nlocal-hostname: a\n", "odd id"},
		{seedDir + "/meta-data", "local-hostname: a\n", "odd id"},
		{seedDir + "/meta-data", "instance-id: one\nlocal-hostname: 192.0.2.7\n", "odd name"},
		{seedDir + "/meta-data", "instance-id: one\n", "odd name"},
		{seedDir + "/network-config", "version: 1\nconfig: []\n", "version 2"},
		{seedDir + "/network-config", "version: 2\nethernets: {a: {}}\nbonds: {b: {}}\n", "only ethernets"},
		{seedDir + "/network-config", "", "version 2"},
		{"/run/systemd/network/10-netplan-up.link", "", "renames or tunes"},
		{own, "bootcmd: [true]\n", own},
		{own, "network: {config: disabled}\n", own},
		{own, "## template: jinja\n", own},
		{own, "preserve_hostname: true\n", "preserve_hostname"},
		{own, "updates: {network: {when: [boot]}}\n", "updates"},
		{own, "cloud_init_modules: [write_files]\n", "lack growpart"},
		{own, "system_info: {network: {renderers: [eni]}}\n", "system_info"},
		{"/var/lib/cloud/scripts/per-boot/mount", "", "per-boot/mount"},
		{"/var/lib/cloud/seed/nocloud/user-data", "", "seed/nocloud"},
		{"/etc/systemd/system/gpu.service.d/order.conf", "[Unit]\nAfter=cloud-init.service\n", "order.conf"},
		{"/usr/lib/systemd/system/disks.service", "[Unit]\nAfter=local-fs.target cloud-init-local.service\n", "disks.service"},
		{"/usr/local/lib/systemd/system/gpu.service", "[Unit]\nAfter = a.service \\\n  cloud-init.service\n", "gpu.service"},
		{"/proc/cmdline", "ro ds=nocloud;s=http://seed.example/", "/proc/cmdline"},
		{"/etc/cloud/cloud-init.disabled", "", "off in this boot"},
		{detectedFile, "datasource_list: [ Azure, None ]\n", "Azure"},
		{detectedFile, "datasource_list: [ NoCloud, ConfigDrive, None ]\n", "NoCloud or ConfigDrive"},
	} {
		n := newMachine(t, "NoCloud")
		n.Write(c.file, c.content)
		err := getAhead(t.Context(), n.Machine())
		if !strings.Contains(fmt.Sprint(err), c.want) || n.Has(distros.CloudInitHeld) || n.Has(spec.NodeConfigPath) ||
			n.Has(cloudDir+"/instances") {
			t.Errorf("with %q in %s: got %v, want %q and nothing held or written", c.content, c.file, err, c.want)
		}
	}
}

func TestAPackagesUnitThatKeepsItsPlaceHoldsNothingUp(t *testing.T) {
	n := newMachine(t, "NoCloud")
	for name, content := range map[string]string{
		"cloud-config.target": "After=cloud-init-local.service cloud-init-network.service",
		"later.service":       "After=cloud-config.service cloud-init.target",
		"sooner.service":      "After=local-fs.target\nBefore=cloud-init-local.service\n# After=cloud-init.service",
	} {
		n.Write("/usr/lib/systemd/system/"+name, "[Unit]\n"+content+"\n")
	}
	if err := getAhead(t.Context(), n.Machine()); err != nil {
		t.Error(err)
	}
}

func TestWhatNodekilnPrintsNeedsNoCloudInit(t *testing.T) {
	printed, err := userdata.Render(userdata.Options{Config: fakenode.New(t).Config, Format: "cloud-init"})
	if err != nil {
		t.Fatal(err)
	}
	config, err := configIn(printed.Text)
	if err != nil || !strings.Contains(string(config), "kind: NodeConfig\n") {
		t.Errorf("got %q and %v from:\n%s", config, err, printed.Text)
	}
}

func TestOnEC2(t *testing.T) {
	const mac = "02:00:00:00:00:0a"
	for name, c := range map[string]struct {
		edit                 func(*fakecloud.Instance)
		config, network, why string
	}{
		"IPv4": {edit: func(*fakecloud.Instance) {}, config: "the config",
			network: `"` + mac + "\"}\n      dhcp4: true\n      dhcp6: false"},
		"dual stack":    {edit: func(i *fakecloud.Instance) { i.IPv6 = "2001:db8::7" }, config: "the config", network: "dhcp6: true"},
		"for nodeadm":   {edit: func(i *fakecloud.Instance) { i.UserData = forNodeadm + "--b--\n" }, network: "dhcp4: true"},
		"a script":      {edit: func(i *fakecloud.Instance) { i.UserData = "#!/bin/sh\n" }, why: "holds more"},
		"two addresses": {edit: func(i *fakecloud.Instance) { i.MoreAddresses = []string{"10.0.0.8"} }, why: "one IPv4 address"},
		"no service":    {why: "connection refused"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newMachine(t, "Ec2")
			n.Write("/sys/class/dmi/id/sys_vendor", "Amazon EC2\n")
			n.Write("/etc/cloud/cloud.cfg.d/99-own.cfg", "datasource: {Ec2: {metadata_urls: ['http://192.0.2.9']}}\n")
			n.Network.Links[1].Attrs().HardwareAddr, _ = net.ParseMAC(mac) // it is valid
			if c.edit != nil {
				i := &fakecloud.Instance{ID: "i-0abc", Address: "10.0.0.7", Hostname: "ip-10-0-0-7.ec2.internal", UserData: onlyOurs}
				c.edit(i)
				n.Network.Serve("192.0.2.9:80", i)
			}
			err := getAhead(t.Context(), n.Machine())
			if isHeld := n.Has(distros.CloudInitHeld); n.Network.Leases != 0 || isHeld != (c.why == "") {
				t.Fatalf("%v; cloud-init is held: %t, and %d addresses are kept", err, isHeld, n.Network.Leases)
			}
			if c.why != "" {
				fakenode.Contains(t, fmt.Sprint(err), c.why)
				return
			}
			fakenode.Contains(t, n.Read(netplanFile), c.network)
			config, _ := os.ReadFile(n.ConfigPath()) // nodeadm's user data has none
			if string(config) != c.config || n.Read("/etc/hostname") != "ip-10-0-0-7\n" {
				t.Errorf("the NodeConfig is %q, and the name %q", config, n.Read("/etc/hostname"))
			}
		})
	}
}

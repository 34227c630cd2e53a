//go:build lab

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// ownData also delays containerd, which cloud-init must not wait for.
const ownData = `#cloud-config
write_files:
  - path: /etc/systemd/system/containerd.service.d/slow.conf
    content: "[Service]\nExecStartPre=sh -c 'until [ -e /run/go ]; do sleep 0.2; done'\n"
runcmd: [touch /run/mine]
`

func TestStockImageJoinsByCloudInit(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOU5+Wwx/96Lk3wwh3Lj3SOUTi6Csqw7BnpZf1/v7Bx1 admin"
	// Any program serves to show that a provider is fetched and configured.
	provider := api.Component{Version: "1.0.0", URL: lab.ServeFolder(t, lab.Programs()) + "/workload"}
	c, s := lab.NewCluster(t), lab.NewStock(t, func(image *api.Image) {
		image.CredentialProviders = map[api.ComponentName]api.CredentialProvider{api.ECRProvider: {Component: provider}}
	})
	data := lab.UserData(t, s.Project, s.Config(c.Join), append(s.Flags, "--platform", "aws",
		"--merge", lab.WriteFile(t, s.Project.Path("own"), ownData), "--ssh-key", lab.WriteFile(t, s.Project.Path("key"), key))...)
	node := lab.NewContainer(t, lab.VendorImage(t), "stock", lab.WithUserData(t, data))
	lab.Contains(t, node.Sh("cloud-init status --wait; test -e /run/mine; cat /home/debian/.ssh/authorized_keys; touch /run/go").Out(t),
		"status: done", key)

	lab.Contains(t, c.AwaitReady(t, node.Name).Status.NodeInfo.ContainerRuntimeVersion, "2.3.7")
	c.RunPod(t, "first", node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Image = s.Image })
	lab.AwaitUp(t, node)
	lab.Contains(t, node.Sh("ctr -n k8s.io images ls name=="+s.Image+
		"; stat -c %a /etc/cni/net.d/*; nodekiln-agent up; ! journalctl -b | grep 'ordering cycle'").Out(t),
		"pinned=pinned", "600", "nothing to change")
	lab.Contains(t, node.Sh("/opt/nodekiln/credential-providers/ecr-credential-provider say installed; pgrep -a kubelet").Out(t),
		"installed", "--image-credential-provider-config")

	// The resolver ran before the install did.
	lab.Contains(t, squeeze(node.Sh("nodekiln-agent doctor").Stdout), "ok lookups", "ok ssh", "ok metadata")

	for _, flags := range [][]string{nil, {"--ssh-key", "key"}, s.Flags} {
		lab.WriteFile(t, node.Path("/root/data"), lab.UserData(t, s.Project, s.Config(c.Join), flags...))
		lab.Contains(t, node.Sh("cloud-init schema --config-file /root/data").Out(t), "Valid schema")
	}
	node.PowerCycle(t)
	lab.Contains(t, node.Sh("touch /run/go; systemctl show -p ConditionResult nodekiln-install").Out(t), "=no")
	lab.AwaitUp(t, node)
}

func TestBakedMachineJoinsAndKeepsItsRuntimeFromApt(t *testing.T) {
	// The machine has a containerd package, whose next version would restart the unit.
	repo := lab.Dir(t, "repo")
	old := lab.Deb(t, lab.Dir(t, "old"), "containerd", "1.0", "", "")
	lab.Deb(t, repo, "containerd", "2.0", "", "systemctl restart containerd")
	lab.Deb(t, repo, "extra", "1.0", "", "head -c 128 /dev/urandom >/etc/extra.key")
	lab.Run("sh", "-ec", `cd "$0"; for deb in *.deb; do dpkg-deb --field $deb
		echo "Filename: ./$deb\nSize: $(stat -c %s $deb)\nSHA256: $(sha256sum <$deb | cut -c-64)\n"; done >Packages`, repo).Out(t)
	node := lab.NewContainer(t, lab.VendorImage(t), "baked", func(n *lab.Container) {
		lab.Run("sh", "-ec", `rm "$1"/etc/apt/sources.list.d/*; cp "$0" "$1/root/old.deb"`, old, n.Path("/")).Out(t)
		lab.WriteFile(t, n.Path("/etc/apt/sources.list"), "deb [trusted=yes] "+lab.ServeFolder(t, repo)+" ./\n")
	})
	node.Upload(t, lab.NewProject(t))
	before := node.Sh(`dpkg -i /root/old.deb >/dev/null; ssh-keygen -A >/dev/null; mkdir -p /root/.ssh /etc/nodekiln
		touch /root/.ssh/authorized_keys /etc/nodekiln/node.yaml.reset; cat /etc/machine-id`).Out(t)
	bake := func(edit, wait string) lab.Result {
		return node.Sh("cd /srv; sed '" + edit + "' image.yaml >edited.yaml; NODEKILN_APT_WAIT=" + wait +
			" ./nodekiln bake edited.yaml --yes")
	}
	lab.Refused(t, bake(`s/"13"/"12"/`, "0"), 2, "this machine runs debian 13, and the Image is for debian 12")

	lab.Refused(t, node.Sh("cd /srv; ./nodekiln bake image.yaml"), 2, "no terminal to ask on; pass --yes")
	const addPackage = "s/socat/extra/"
	node.Sh(`systemd-run --unit holder python3 -c 'import fcntl, time; f = open("/var/lib/dpkg/lock-frontend", "w"); ` +
		`fcntl.lockf(f, fcntl.LOCK_EX); open("/run/held", "w"); time.sleep(3600)'
		until [ -e /run/held ]; do sleep 0.1; done`).Out(t)
	if r := bake(addPackage, "1"); r.Code != 1 || !strings.Contains(r.Stderr, "(python3)") || node.Sh("test -e /opt/nodekiln").Code == 0 {
		t.Errorf("with apt's lock held for good: %+v", r)
	}
	node.Sh("systemd-run --on-active=8 --timer-property=AccuracySec=1s systemctl stop holder").Out(t)
	if r := bake(addPackage, "300"); r.Code != 3 || !strings.Contains(r.Stdout, "/etc/extra.key is a random secret") {
		t.Errorf("with a package that makes a key: %+v", r)
	}
	node.Sh("dpkg --purge extra").Out(t)
	lab.Run("cp", lab.Deb(t, lab.Dir(t, "own"), "own", "1.0", "", ""), node.Path("/srv/my own.deb")).Out(t)
	lab.Contains(t, bake("s/socat/extra=1.0, my own.deb/; $a allowShared: [/etc/*.key]", "300").Out(t),
		"ok  identity", "ok  secrets", "ok  generated")
	node.Sh(`dpkg -s extra own; test ! -s /etc/machine-id; test ! -e /root/.ssh/authorized_keys; test ! -e /etc/nodekiln/node.yaml.reset
		 ! ls /etc/ssh/ssh_host_* || exit 1; ! ls /var/tmp/nodekiln* /root/.cache/nodekiln`).Out(t)

	c := lab.NewCluster(t)
	node.PowerCycle(t)
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
	if id := c.AwaitReady(t, node.Name).Status.NodeInfo.MachineID; id == before || len(id) != 32 {
		t.Errorf("the machine-id went from %q to %q", before, id)
	}
	c.RunPod(t, "first", node.Name)
	const pid = "systemctl show -p MainPID containerd"
	running := node.Sh(pid).Out(t)
	lab.Contains(t, node.Sh("apt-get -qq update; apt-get -y dist-upgrade; apt-cache policy containerd; "+pid+
		"; systemctl is-enabled apt-daily-upgrade.timer || true").Out(t),
		"2.0 -1", "Installed: 1.0", running+"\n", "masked")
	lab.Refused(t, bake("", "0"), 2, "has joined a cluster")
}

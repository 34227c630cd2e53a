//go:build lab

package node

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// machineState is all that the agent may change, outside the store.
const machineState = `find /etc /opt/cni /var/lib/nodekiln /var/lib/kubelet /var/cache/nodekiln-agent \
			! -type d ! -name mtab ! -name node.yaml.reset -exec sha256sum {} + 2>/dev/null | sort -k 2
	readlink /opt/nodekiln/current; ls /opt/nodekiln/sets; nft list ruleset | grep nodekiln || true
	pgrep -c 'containerd|kubelet|workload|nodekiln' || true
	cd /proc/sys/net; grep . ipv4/ip_forward ipv6/conf/all/forwarding ipv6/conf/default/accept_ra ipv6/conf/eth0/accept_ra`

// without drops the lines of a machine's state that are about the files in a folder.
func without(state, folder string) string {
	return regexp.MustCompile(`(?m)^\w+  `+regexp.QuoteMeta(folder)+`/.*\n`).ReplaceAllString(state, "")
}

func TestDryRunDoctorAndReset(t *testing.T) {
	c := lab.NewCluster(t)
	node := lab.NewContainer(t, lab.Example(t).Disk(), "patient")
	config := lab.ContainerConfig(c.Join, "")
	config.Containerd.Mirrors = map[string][]string{"registry.example": {"https://mirror.example"}}
	config.Proxy = &api.Proxy{HTTPS: "http://" + lab.Gateway + ":1"}
	node.WriteConfig(t, "/root/node.yaml", config)
	node.Sh("mkdir /var/lib/kubelet/seccomp; echo {} >/var/lib/kubelet/seccomp/mine.json; mv /etc/cni/net.d/10-lab.conflist /root").Out(t)
	fresh := node.Sh(machineState).Out(t)
	same := func(t *testing.T, want, got string) {
		t.Helper()
		if got != want {
			t.Error(lab.Run("diff", lab.WriteFile(t, node.Path("/root/a"), want), lab.WriteFile(t, node.Path("/root/b"), got)).Stdout)
		}
	}
	up := func(t *testing.T, flags string) []string {
		t.Helper()
		return lab.JSON[struct{ Changes []string }](t, node.Sh("nodekiln-agent up --timeout 3m -o json "+flags)).Changes
	}

	t.Run("a dry run foretells the join, and changes nothing", func(t *testing.T) {
		foretold := up(t, "--dry-run --config /root/node.yaml")
		same(t, fresh, node.Sh(machineState).Out(t))
		if c.Kubectl("get", "csr", "-o", "name").Out(t) != "" {
			t.Error("it asked for a certificate")
		}
		node.Sh("systemctl stop nodekiln-up.path; cp /root/node.yaml /etc/nodekiln/").Out(t)
		// One line stands for the files of the credential.
		done := slices.DeleteFunc(up(t, ""), regexp.MustCompile(`/pki/|join\.key`).MatchString)
		foretold = slices.DeleteFunc(foretold, regexp.MustCompile("^asked .* for a certificate").MatchString)
		if !slices.Equal(foretold, done) {
			t.Errorf("it foretold\n%q\nand did\n%q", foretold, done)
		}
		lab.Contains(t, node.Sh("systemctl start nodekiln-up.path; nodekiln-agent up --dry-run").Out(t), "nothing to change")
		before := lab.Fingerprint(t, node)
		config.Kubelet["maxPods"] = json.RawMessage("9")
		node.WriteConfig(t, "/root/more.yaml", config)
		if got := fmt.Sprint(up(t, "--dry-run --config /root/more.yaml")); got != "[wrote /var/lib/kubelet/config.yaml restarted "+
			"kubelet.service]" || lab.Fingerprint(t, node) != before {
			t.Errorf("it foretold %s, or changed something", got)
		}
	})

	t.Run("with no CNI it says why it is not Ready", func(t *testing.T) {
		const why = "the Node stays NotReady until a CNI has put its config in /etc/cni/net.d"
		lab.Contains(t, node.Sh(lab.StatusCommand).Out(t), why, ", took ")
		lab.Contains(t, node.Sh("nodekiln-agent doctor").Out(t), why, "within a minute of the API server's")
		if r := node.Sh("ss -Hltp | grep nodekiln"); r.Code == 0 {
			t.Errorf("the agent listens unasked: %s", r.Stdout)
		}
	})

	t.Run("the doctor names each fault, and changes nothing", func(t *testing.T) {
		node.Sh(`cp /root/10-lab.conflist /etc/cni/net.d; systemctl stop nodekiln-agent
			echo '[Service]' >/etc/systemd/system/kubelet.service.d/mine.conf; echo net.ipv4.ip_forward=0 >/etc/sysctl.d/99-zzz.conf
			printf '[Network]\nManageForeignRoutes=yes\n' >/etc/systemd/networkd.conf.d/zz.conf; echo >>/var/lib/kubelet/config.yaml
			nft delete table bridge nodekiln_guard`).Out(t)
		before := lab.Fingerprint(t, node)
		r := node.Sh("nodekiln-agent doctor")
		lab.Refused(t, r, 3, "the node has a fault")
		lab.Contains(t, strings.Join(strings.Fields(r.Stdout), " "), "/etc/sysctl.d/99-zzz.conf sets net.ipv4.ip_forward to 0",
			"mine.conf changes kubelet.service",
			"zz.conf sets ManageForeignRoutes", "a repair is due (wrote /var/lib/kubelet/config.yaml)", "fault guard", "fault daemon",
			"ok cri", " cgroups v", "eth0 uplink kernel accept_ra=2")
		lab.Contains(t, node.Sh("cd /root; nodekiln-agent doctor --bundle; stat -c %a *.tar.gz; tar -tzf *.tar.gz").Out(t),
			"wrote nodekiln-bundle-2", "\n600\n", "doctor.json")
		lab.Refused(t, node.Sh("nodekiln-agent doctor --bundle /etc/hosts"), 1, "file exists; name a new file")
		if lab.Fingerprint(t, node) != before || lab.Status(t, node).Guard.State != "Failed" {
			t.Error("it changed something")
		}
		node.Sh("rm /etc/systemd/system/kubelet.service.d/mine.conf /etc/sysctl.d/99-zzz.conf /etc/systemd/networkd.conf.d/zz.conf; " +
			"nodekiln-agent up").Out(t)
		lab.AwaitOutput(t, node, "nodekiln-agent doctor -o json", `"ok": true`)
	})

	t.Run("a reset undoes it all, and spares a volume", func(t *testing.T) {
		pod := c.RunPod(t, "first", node.Name)
		volume := "/var/lib/kubelet/pods/" + string(pod.UID) + "/volumes/a b"
		node.Sh(`mkdir /srv/data "` + volume + `"; echo precious >/srv/data/file; mount --bind /srv/data "` + volume + `"`).Out(t)
		r := node.Sh("nodekiln-agent reset --yes")
		lab.Contains(t, r.Out(t)+r.Stderr, "removed the pods", "kubectl delete node/patient")
		lab.Contains(t, node.Sh("rm /etc/cni/net.d/*; cat /srv/data/file; nodekiln-agent reset --yes").Out(t),
			"precious\nnothing to change")
		// The join has used up the unpacked images. The plugins' copies must go, though the build made them.
		want := without(without(fresh, store.UnpackedDir), runtimeconfig.PluginDir)
		same(t, want, without(node.Sh(machineState).Out(t), store.UnpackedDir))

		c.Kubectl("delete", "node", node.Name).Out(t)
		node.Sh("cp /root/10-lab.conflist /etc/cni/net.d; cp /root/node.yaml /etc/nodekiln/").Out(t)
		c.RunPod(t, "second", node.Name)
	})
}

package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// findings lists the checks that are not OK.
func findings(t *testing.T, n *fakenode.Node) (found string) {
	t.Helper()
	for _, check := range Examine(t.Context(), n.Machine(), n.ConfigPath()).Checks {
		if check.Level != checks.OK {
			found += fmt.Sprintf("%s %s: %s\n", check.Level, check.Name, check.Detail)
		}
	}
	return found
}

func TestEachFaultIsNamedAndNothingIsChanged(t *testing.T) {
	sound := findings(t, booted.New(t))
	for want, damage := range map[string]func(*fakenode.Node){
		"fault config":                   func(n *fakenode.Node) { n.Write(spec.NodeConfigPath, "kind: [") },
		"fault steps: host is pending":   func(n *fakenode.Node) { n.Reboot() },
		"fault api":                      func(n *fakenode.Node) { n.Cluster.IsDown = true },
		"minutes ahead of the API":       func(n *fakenode.Node) { n.Clock.Advance(time.Hour) },
		"fault certificate":              func(n *fakenode.Node) { n.Write(kube.CredentialFile, "") },
		"fault cgroups: v2 lacks memory": func(n *fakenode.Node) { n.Write("/sys/fs/cgroup/cgroup.controllers", "cpu cpuset pids") },
		"fault cri":                      func(n *fakenode.Node) { n.Crash(containerd.Unit) },
		"fault kubelet":                  func(n *fakenode.Node) { n.Network.HangKubelet() },
		"fault daemon":                   func(n *fakenode.Node) { n.Crash(systemd.AgentUnit) },
		"fault guard":                    func(n *fakenode.Node) { clear(n.Network.Tables) },
		"fault metadata":                 func(n *fakenode.Node) { clear(n.Network.Tables) },
		"sets net.ipv4.ip_forward to 0":  func(n *fakenode.Node) { n.Write("/etc/sysctl.conf", "net.ipv4.ip_forward = 0") },
		"changes kubelet.service":        func(n *fakenode.Node) { n.Write("/etc/systemd/system/kubelet.service.d/a.conf", "") },
		"warning drift: a repair is due": func(n *fakenode.Node) { n.Write("/var/lib/kubelet/config.yaml", "") },
		"sets ManageForeignRoutes": func(n *fakenode.Node) {
			n.Write("/etc/systemd/networkd.conf.d/99.conf", "[Network]\nManageForeignRoutes=yes\n")
		},
		"sshd takes passwords": func(n *fakenode.Node) {
			n.WriteProgram("/usr/sbin/sshd", "")
			n.Outputs["sshd -G"] = "port 22\npasswordauthentication yes\n"
		},
	} {
		n := booted.New(t)
		damage(n)
		got := findings(t, n)
		if calls := n.TakeCalls(); !strings.Contains(got, want) || strings.Contains(sound, want) || strings.Contains(calls, "restart") {
			t.Errorf("want %q, only on the damaged node. It has:\n%s\nafter:\n%s", want, got, calls)
		}
	}
}

func TestTheImagesOwnDropInsAreNoOverrides(t *testing.T) {
	n := booted.New(t)
	n.Write("/etc/systemd/system/containerd.service.d/"+distros.KubeadmDropIn, "")
	n.Write("/etc/systemd/system/kubelet.service.d/"+distros.PriorityDropIn, "")
	if got := findings(t, n); strings.Contains(got, "overrides") {
		t.Errorf("it found:\n%s", got)
	}
}

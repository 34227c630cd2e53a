package agent

import (
	"bytes"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
)

// run types a command on the node, and returns what it printed.
func run(t *testing.T, n *fakenode.Node, args ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	root := commandsFor(n.Machine())
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	root.SilenceUsage = true
	err := root.ExecuteContext(t.Context())
	return strings.Join(strings.Fields(out.String()), " "), err
}

func says(t *testing.T, n *fakenode.Node, command string, wants ...string) {
	t.Helper()
	out, _ := run(t, n, strings.Fields(command)...)
	fakenode.Contains(t, out, wants...)
}

func TestANodesLifeByItsCommands(t *testing.T) {
	n := fakenode.New(t)
	says(t, n, "status", "node not joined", "join pending")
	says(t, n, "doctor", "fault steps", "the node has a fault")
	says(t, n, "guard", "installed the nftables tables")
	says(t, n, "up --dry-run", "nothing was changed", "started kubelet.service")
	says(t, n, "up --timeout 20s", "started kubelet.service")
	says(t, n, "up -o json", `"changes": []`)
	says(t, n, "status", "node web-1 pool web", "containerd 2.3.6", "guard Active, policy uplink, uplinks [eth0]", "join done")
	says(t, n, "doctor -o json", `"name": "guard", "level": "ok"`, `"links"`)
	says(t, n, "release", "it has no former owner")
	says(t, n, "reset --yes", "kubectl delete node/web-1 kilnnode/web-1", "stopped kubelet.service")
}

func TestABundleReplacesNoFile(t *testing.T) {
	n := booted.New(t)
	command := "doctor --bundle " + n.Path("/bundle.tar.gz")
	says(t, n, command, "wrote")
	says(t, n, command, "file exists")
}

func TestAnAdoptedNodeByItsCommands(t *testing.T) {
	n := fakenode.NewKubeadm(t)
	says(t, n, "up", "run the agent on a disk from `nodekiln build`")
	says(t, n, "adopt", "--pool is missing")
	says(t, n, "adopt --pool web --dry-run", "nothing was changed", "recorded containerd 2.3.6")
	says(t, n, "adopt --pool web", "restarted containerd.service")
	says(t, n, "reset --yes", "another tool joined this node")
	says(t, n, "release", "warning: pods that started since the adoption", "restarted containerd.service")
}

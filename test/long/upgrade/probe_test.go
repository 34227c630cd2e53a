//go:build lab

package upgrade

import (
	"slices"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// moodyRunc fails the probe's container, and no other. With /run/broken it always does. With /run/slow it does while the
// kubelet runs, and so stands in for a machine on which the kubelet kills each probe while CRI still calls its sandbox ready.
const moodyRunc = `#!/bin/sh
[ $1 = --version ] && exec echo 1.4.1
for word; do
	if [ "$last" = --bundle ] && grep -q 'container-name":"probe"' "$word/config.json"; then
		[ -e /run/broken ] && exit 1
		[ -e /run/slow ] && systemctl is-active --quiet kubelet && exit 1
	fi
	last=$word
done
exec /opt/nodekiln/baked/runc "$@"
`

func TestProbeBesideTheKubelet(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	_ = t.Run("a disturbed probe fails no set", f.disturbedProbe) &&
		t.Run("the kubelet removes the probes, and nothing else", f.collected) &&
		t.Run("a broken node keeps its kubelet, and mends", f.mends)
}

func (f fleet) collected(t *testing.T) {
	// containerd logs this line for a client's call, and not for the containers that go with a sandbox.
	const removal = `journalctl -u containerd | grep -q 'RemoveContainer for' || ! test -L /bin`
	for _, node := range f.Nodes {
		lab.Eventually(t, "the kubelet's garbage collection", func() error { return node.Sh(removal).Err() })
		if err := node.Sh("test -L /bin").Err(); err != nil {
			t.Fatalf("%s has lost /bin: %v", node.Name, err)
		}
		lab.AwaitOutput(t, node, `echo left $(ctr -n k8s.io container ls -q 'labels."nodekiln.dev/probe"' | wc -l)`, "left 0")
	}
}

func (f fleet) disturbedProbe(t *testing.T) {
	before := f.Each(t, "touch /run/slow; "+lab.Tasks)
	f.Start(t, lab.Part{Name: api.Runc, Version: "1.4.1", File: lab.WriteFile(t, lab.Dir(t, "runc")+"/runc", moodyRunc)})
	f.Wait().Out(t)
	if after := f.Each(t, "rm /run/slow; systemctl is-active --quiet kubelet && "+lab.Tasks); after != before {
		t.Errorf("the processes went from\n%s\nto\n%s", before, after)
	}
}

func (f fleet) mends(t *testing.T) {
	f.Each(t, "touch /run/broken")
	f.Began()
	f.Start(t, lab.Patched)
	f.Halts(t, "RollbackFailed")
	name := f.Began()[0]
	node := f.Nodes[slices.IndexFunc(f.Nodes, func(n *lab.Container) bool { return n.Name == name })]
	lab.Await(t, f.Cluster, name, "to be broken", func(n *api.KilnNode) bool { return n.Status.Broken != "" })

	const tries, kubelet = "journalctl -u nodekiln-agent | grep -c 'still broken'", "systemctl show -p ActiveState -p InvocationID kubelet"
	before := node.Sh(kubelet).Out(t)
	lab.Contains(t, before, "ActiveState=active")
	seen := node.Sh(tries + " || true").Out(t)
	lab.Eventually(t, "a whole further try", func() error { return node.Sh("[ $(" + tries + ") -ge $((" + seen + " + 2)) ]").Err() })
	if after := node.Sh(kubelet + "; rm /run/broken").Out(t); after != before {
		t.Errorf("the kubelet went from %s to %s", before, after)
	}
	lab.Await(t, f.Cluster, name, "to be mended", func(n *api.KilnNode) bool { return n.Status.Broken == "" })
}

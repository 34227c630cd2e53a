package cli

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// slowStart is how long a Node may keep its startup taint without a warning.
const slowStart = 15 * time.Minute

// warnings holds them by the node's name.
func (s survey) warnings(now time.Time) map[string][]string {
	found, machines := map[string][]string{}, map[string][]string{}
	for pool, nodes := range s.nodes {
		usual := usualMTU(nodes)
		for _, n := range nodes {
			if n.Node == nil {
				continue
			}
			warn := func(text string) { found[n.Node.Name] = append(found[n.Node.Name], text) }
			if mtu := n.Record.Status.MTU; mtu != 0 && mtu != usual {
				warn(fmt.Sprintf("its MTU is %d, and that of pool %s is %d; "+
					"check its DHCP lease, since large packets between pods get lost", mtu, pool, usual))
			}
			for _, c := range n.Node.Status.Conditions {
				if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
					warn(fmt.Sprintf("it is not Ready: %.300s; run `nodekiln doctor %s`", c.Message, n.Node.Name))
				}
			}
			if unapplied := n.Record.Status.Config.Unapplied; unapplied != "" {
				warn("its NodeConfig is not in effect: " + unapplied)
			}
			if n.Record.Status.Packages.BootLoaderBehind {
				warn("its shim or GRUB is behind the pool's packages, and no rollout updates those; use `nodekiln rollout retire`, or apt")
			}
			if age := now.Sub(n.Node.CreationTimestamp.Time); cluster.Starting(n.Node) && age > slowStart {
				warn(fmt.Sprintf("it has had its startup taint for %.0f minutes; check the controller, and `nodekiln rollout status %s`",
					age.Minutes(), pool))
			}
			if id := n.Node.Status.NodeInfo.MachineID; id != "" {
				machines[id] = append(machines[id], n.Node.Name)
			}
		}
	}
	for id, names := range machines {
		for _, name := range names {
			if len(names) > 1 {
				found[name] = append(found[name],
					fmt.Sprintf("%d nodes have its machine-id %.32s; check their image with `nodekiln verify`", len(names), id))
			}
		}
	}
	return found
}

// usualMTU is the one that most registered nodes have.
// Of two that are as common, the larger counts: a lost lease falls back to the smaller.
func usualMTU(nodes []rollout.Node) (usual int32) {
	counts := map[int32]int{}
	for _, n := range nodes {
		if mtu := n.Record.Status.MTU; n.Node != nil && mtu != 0 {
			counts[mtu]++
			if cmp.Or(cmp.Compare(counts[mtu], counts[usual]), cmp.Compare(mtu, usual)) > 0 {
				usual = mtu
			}
		}
	}
	return usual
}

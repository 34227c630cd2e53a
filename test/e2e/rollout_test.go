//go:build lab

package e2e

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

type fleet struct {
	*lab.Fleet

	cp      *lab.Container
	scraper string
}

func TestRolloutUnderRunningPods(t *testing.T) {
	c := lab.NewCluster(t)
	cp := c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched), cp, newScraper(t, c)}

	_ = t.Run("a plan changes nothing", f.planned) &&
		t.Run("processes and connections survive a containerd patch", f.patched) &&
		t.Run("a new runc reaches exec in an old pod", f.newRunc) &&
		t.Run("a containerd that exits is rolled back with no API server", func(t *testing.T) {
			f.SurvivesBadSet(t, lab.BadContainerd(t, "exit 1"), "starting containerd.service")
		}) &&
		t.Run("recycling ends the old shims", f.recycled)
}

func (f fleet) planned(t *testing.T) {
	spec := func() string {
		return f.Kubectl("get", "kilnpools,kilnnodes", "-o", "jsonpath={range .items[*]}{.spec}{.metadata.annotations}{end}").Out(t)
	}
	before := spec()
	lab.Contains(t, squeeze(f.Rollout("plan", f.Mirror.Offer(t, lab.Patched)...).Out(t)),
		"web web-3 Pending containerd 2.3.6 to 2.3.7 restart", "3 of 3 nodes to update, 0 with a drain, 1 at a time",
		"exec, attach and port-forward streams are cut")
	digest := "=" + strings.Repeat("a", 64)
	lab.Refused(t, f.Rollout("start", "--kubelet", "1.35.0", "--sha256", "kubelet"+digest), 2, "newer than the API server")
	lab.Refused(t, f.Rollout("plan", "--containerd", "2.5.0", "--sha256", "containerd"+digest), 3,
		"does not support going from 2.3.6 to 2.5.0")
	lab.Refused(t, f.Rollout("undo"), 2, "no earlier pins")
	lab.Refused(t, f.Nodekiln("rollout", "pause", "--selector", "env=none"), 2, "no pool matches")
	exposed := f.Nodekiln("fleet", "--below", "containerd=2.3.7")
	lab.Refused(t, exposed, 3, "containerd=2.3.7: 3")
	lab.Contains(t, exposed.Stdout, "web-1", "web-2", "web-3")
	f.Nodekiln("fleet", "--below", "containerd=2.3.6").Out(t)
	if after := spec(); after != before {
		t.Errorf("the objects went from\n%s\nto\n%s", before, after)
	}
}

func (f fleet) podOn(t *testing.T, node, field string) string {
	t.Helper()
	return f.Kubectl("get", "pods", "-l", "app=echo", "--field-selector", "spec.nodeName="+node, "-o",
		"jsonpath={.items[0]"+field+"}").Out(t)
}

// connect opens a connection to a node's pod, and returns a check of it.
func (f fleet) connect(t *testing.T, node *lab.Container) func() {
	t.Helper()
	// Each node's pods are on a network of their own, so the node relays.
	node.Sh("systemd-run socat TCP-LISTEN:7000 TCP:" + f.podOn(t, node.Name, ".status.podIP") + ":7000").Out(t)
	var conn net.Conn
	lab.Eventually(t, "the relay", func() (err error) {
		conn, err = new(net.Dialer).DialContext(t.Context(), "tcp", node.Address+":7000")
		return err
	})
	t.Cleanup(func() { conn.Close() })
	check := func() {
		lab.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		fmt.Fprintln(conn, node.Name)
		if line, err := bufio.NewReader(conn).ReadString('\n'); line != node.Name+"\n" {
			t.Errorf("the pod on %s answered %q: %v", node.Name, line, err)
		}
	}
	check()
	return check
}

func (f fleet) patched(t *testing.T) {
	for _, node := range f.Nodes {
		defer f.connect(t, node)()
	}
	f.Kubectl("label", "node", "web-1", "owner=hand").Out(t)
	f.Kubectl("taint", "node", "web-1", "owner=hand:PreferNoSchedule").Out(t)
	const processes = lab.Tasks + "; systemctl show -p MainPID kubelet; grep 'open files' /proc/$(pgrep -xf '/workload echo')/limits"
	before := f.Each(t, processes)

	f.Nodekiln("rollout", "pause", "--all").Out(t)
	f.Start(t, lab.Patched)
	lab.Contains(t, f.Wait().Stdout, "web: Paused: 0 of 3")
	f.exports(t, `nodekiln_rollout_phase{phase="Paused",pool="web"} 1`, `nodekiln_rollout_nodes{pool="web",state="Pending"} 3`)
	lab.Contains(t, squeeze(f.Nodekiln("fleet").Out(t)), "web-1 Ready lab 2.3.6 1.1.5 1.1.1 1.34.3 Active Pending stale containerd=2.3.7")
	f.Kubectl("label", "kilnpool", "web", "env=lab").Out(t)
	f.Nodekiln("rollout", "resume", "--selector", "env=lab").Out(t)
	waited := f.Wait()
	lab.Contains(t, waited.Out(t), "web: Complete: 3 of 3", "not patched: pods still run on an old shim")
	lab.Contains(t, waited.Stderr, "Soaking", "Waves")
	f.exports(t, `nodekiln_rollout_phase{phase="Paused",pool="web"} 0`, `nodekiln_pool_patched{pool="web"} 0`,
		`nodekiln_pool_old_shim_pods{pool="web"} 3`)

	if got := f.Each(t, lab.Daemon); got != "2.3.7\n2.3.7\n2.3.7" || len(f.Began()) != 3 {
		t.Errorf("the nodes run\n%s", got)
	}
	if after := f.Each(t, processes); after != before || strings.Count(after, "RUNNING") != 6 {
		t.Errorf("the processes went from\n%s\nto\n%s", before, after)
	}
	node := f.AwaitReady(t, "web-1")
	if node.Labels["owner"] != "hand" || !lab.HasTaint(node, "owner") {
		t.Errorf("web-1 has %v and %s", node.Labels, taints(node))
	}
	lab.Refused(t, f.Nodekiln("fleet", "--below", "containerd=2.3.7"), 3, "containerd=2.3.7: 3")
	lab.Contains(t, squeeze(f.Kubectl("get", "events", "-A").Out(t)), "Soaking kilnpool/web", "Switched node/web-3")
}

func (f fleet) newRunc(t *testing.T) {
	const processes = lab.Tasks + "; systemctl show -p MainPID containerd kubelet"
	before := f.Each(t, processes)
	f.Start(t, lab.NewerRunc)
	f.Wait().Out(t)
	if after := f.Each(t, processes); after != before {
		t.Errorf("the processes went from\n%s\nto\n%s", before, after)
	}
	pod, node := f.podOn(t, "web-1", ".metadata.name"), f.Nodes[0]
	lab.Contains(t, node.Sh("runc --version").Out(t), "1.1.15")
	for link, needed := range map[string]bool{"previous": false, "current": true} {
		node.Sh("chmod a-x /opt/nodekiln/" + link + "/runc").Out(t)
		r := f.Kubectl("exec", pod, "--", "/workload", "say", "hello")
		node.Sh("chmod a+x /opt/nodekiln/" + link + "/runc").Out(t)
		if (r.Stdout == "hello\n") == needed {
			t.Errorf("without the %s runc, exec gave %+v", link, r)
		}
	}
	f.Nodekiln("fleet", "--below", "runc=1.1.15").Out(t)
}

func (f fleet) recycled(t *testing.T) {
	shim := "/opt/nodekiln/components/containerd/" + lab.Unpatched.Digest(t)
	f.Each(t, "pgrep -f ^"+shim+"/containerd-shim")
	f.Began()
	f.Rollout("recycle").Out(t)
	lab.Contains(t, f.Wait().Out(t), "web: patched")
	f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	f.exports(t, `nodekiln_pool_patched{pool="web"} 1`, `nodekiln_pool_old_shim_pods{pool="web"} 0`)
	f.Each(t, "! pgrep -f ^"+shim+"/containerd-shim && pgrep -xf '/workload echo'")
	f.Nodekiln("fleet", "--below", "containerd=2.3.7").Out(t)
	if began := f.Began(); len(began) != 3 {
		t.Errorf("%v began", began)
	}
}

//go:build lab

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/nodekiln/nodekiln/test/internal/lab"
	"github.com/nodekiln/nodekiln/test/internal/ra"
)

// network is a host with an uplink to a router, and a bridge for pods.
type network struct {
	host, router lab.Netns
	root         string
}

func newNetwork(t *testing.T) network {
	t.Helper()
	n := network{host: newNetns(t), router: newNetns(t), root: lab.Dir(t, "root")}
	n.host.Sh(`ip link add up.link up type veth peer name eth0 netns ` + string(n.router) + `
		ip address add 198.51.100.2/24 dev up.link; ip route add default via 198.51.100.1
		ip link add cni0 up type bridge mcast_snooping 0`).Out(t)
	n.router.Sh("ip link set eth0 up").Out(t)
	return n
}

func newNetns(t *testing.T) lab.Netns {
	t.Helper()
	ns := lab.NewNetns(t)
	ns.Sh("echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad").Out(t)
	return ns
}

// addPod gives a new namespace a link to the host. Its end there is named link.
func (n network) addPod(t *testing.T, link, options string) lab.Netns {
	t.Helper()
	pod := newNetns(t)
	n.host.Sh(fmt.Sprintf("ip link add %s %s up type veth peer name eth0 netns %s", link, options, pod)).Out(t)
	pod.Sh("ip link set eth0 up").Out(t)
	return pod
}

func (n network) guard(t *testing.T, settings string) lab.Result {
	t.Helper()
	config := lab.WriteFile(t, filepath.Join(n.root, "node.yaml"),
		"apiVersion: nodekiln.dev/v1\nkind: NodeConfig\nrouterAdvertisements: {"+settings+"}\n")
	return n.host.Sh("nodekiln-agent guard --config " + config + " --root " + n.root)
}

func learned(t *testing.T, ns lab.Netns) string {
	t.Helper()
	return ns.Sh("ip -6 route; ip -6 address show scope global").Out(t)
}

func awaitLearned(t *testing.T, ns lab.Netns, prefix string) {
	t.Helper()
	lab.Eventually(t, "a route to "+prefix, func() error {
		if state := learned(t, ns); !strings.Contains(state, prefix) {
			return fmt.Errorf("the namespace has:\n%s", state)
		}
		return nil
	})
}

func hears(t *testing.T, ns lab.Netns) bool {
	t.Helper()
	return ns.Sh("workload hear").Out(t) != "0"
}

func awaitHeard(t *testing.T, ns lab.Netns) {
	t.Helper()
	lab.Eventually(t, "an advertisement", func() error { return ns.Sh(`[ "$(workload hear)" != 0 ]`).Err() })
}

func (n network) filter(t *testing.T) *nftables.Conn {
	t.Helper()
	ns, err := os.Open(string(n.host))
	lab.Must(t, err)
	t.Cleanup(func() { ns.Close() })
	return &nftables.Conn{NetNS: int(ns.Fd())}
}

func (n network) dropped(t *testing.T) (packets uint64) {
	t.Helper()
	conn := n.filter(t)
	chains, err := conn.ListChains()
	lab.Must(t, err)
	for _, chain := range chains {
		rules, err := conn.GetRules(chain.Table, chain)
		lab.Must(t, err)
		for _, rule := range rules {
			for _, e := range rule.Exprs {
				if counter, ok := e.(*expr.Counter); ok {
					packets += counter.Packets
				}
			}
		}
	}
	return packets
}

// track has the host reassemble fragments early, as kube-proxy's rules do.
func (n network) track(t *testing.T) {
	t.Helper()
	conn := n.filter(t)
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "foreign"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "input", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput,
		Priority: nftables.ChainPriorityFilter,
	})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Ct{Key: expr.CtKeySTATE, Register: 1}}})
	lab.Must(t, conn.Flush())
}

func TestGuardStopsPodsThatAreHeardWithoutIt(t *testing.T) {
	for _, disguise := range []ra.Disguise{ra.Plain, ra.Fragments, ra.Headers, ra.Tags, ra.Atomic, ra.Split, ra.SplitFar, ra.Redirect} {
		for name, tracked := range map[string]bool{string(disguise): false, string(disguise) + ", with conntrack": true} {
			t.Run("routed, "+name, func(t *testing.T) { stopsPod(t, "", disguise, tracked) })
			t.Run("bridged, "+name, func(t *testing.T) { stopsPod(t, "master cni0", disguise, tracked) })
		}
	}
}

func stopsPod(t *testing.T, options string, disguise ra.Disguise, tracked bool) {
	t.Parallel() // it only listens
	n := newNetwork(t)
	if tracked {
		n.track(t)
	}
	n.guard(t, "").Out(t)
	listeners := []lab.Netns{n.host}
	if options != "" {
		listeners = append(listeners, n.addPod(t, "neighbour", options))
	}
	n.addPod(t, "rogue", options).Advertise(t, "eth0", ra.Rogue, disguise)
	for _, ns := range listeners {
		if hears(t, ns) || strings.Contains(learned(t, ns), ":bad:") {
			t.Errorf("the pod got through to %s:\n%s", ns, learned(t, ns))
		}
	}
	before := n.dropped(t)
	n.guard(t, "policy: deny").Out(t)
	if before == 0 || n.dropped(t) < before {
		t.Errorf("%d were dropped, and %d with new rules", before, n.dropped(t))
	}
	// A recent kernel refuses these by itself, so only the count shows the guard at work.
	if disguise == ra.Split || disguise == ra.SplitFar {
		return
	}
	n.guard(t, "policy: unmanaged").Out(t)
	for _, ns := range listeners {
		awaitHeard(t, ns)
	}
}

func TestGuardLetsOrdinaryIPv6Through(t *testing.T) {
	n := newNetwork(t)
	n.guard(t, "").Out(t)
	n.host.Sh("ip address add 2001:db8:5::1/64 dev cni0").Out(t)
	pod, neighbour := n.addPod(t, "pod", "master cni0"), n.addPod(t, "neighbour", "master cni0")
	pod.Sh("ip address add 2001:db8:5::2/64 dev eth0").Out(t)
	neighbour.Sh("ip address add 2001:db8:5::3/64 dev eth0").Out(t)
	for _, address := range []string{"2001:db8:5::1", "2001:db8:5::3"} {
		lab.Eventually(t, "an echo in fragments", func() error { return pod.Sh("workload ping " + address).Err() })
	}
	n.track(t)
	for _, address := range []string{"2001:db8:5::1", "2001:db8:5::3"} {
		lab.Eventually(t, "an echo in fragments, with conntrack", func() error { return pod.Sh("workload ping " + address).Err() })
	}
}

func TestGuardKeepsTheUplinksRouteWithForwardingOn(t *testing.T) {
	n := newNetwork(t)
	stop := n.router.Advertise(t, "eth0", ra.Uplink, ra.Plain)
	awaitLearned(t, n.host, ra.Uplink)
	stop()
	n.guard(t, "").Out(t)
	if forwarding := n.host.Sh("cat /proc/sys/net/ipv6/conf/all/forwarding").Out(t); forwarding != "1" {
		t.Errorf("forwarding is %s", forwarding)
	}
	lab.Contains(t, n.host.Sh("ip -6 route show default").Out(t), "dev up.link")

	n.router.Advertise(t, "eth0", "2001:db8:2::/64", ra.Plain)
	awaitLearned(t, n.host, "2001:db8:2::/64")
	lab.Contains(t, n.guard(t, "").Out(t), "nothing to change")
}

func TestGuardForgetsWhatAPodTaughtBeforeIt(t *testing.T) {
	n := newNetwork(t)
	n.addPod(t, "rogue", "").Advertise(t, "eth0", ra.Rogue, ra.Plain)
	awaitLearned(t, n.host, ra.Rogue)
	n.addPod(t, "quiet", "").Advertise(t, "eth0", "2001:db8:bad:1::/64", ra.OnLink)
	awaitLearned(t, n.host, "2001:db8:bad:1::/64")
	// Cilium gives its routes the kernel's protocol.
	n.host.Sh("ip address add 2001:db8:5::1/64 dev rogue; ip route add 2001:db8:7::/96 dev rogue proto kernel").Out(t)

	// The pod's link now has a default route, which must not make it an uplink.
	n.guard(t, "").Out(t)
	if state := learned(t, n.host); hears(t, n.host) || strings.Contains(state, ":bad:") || strings.Contains(state, "default") {
		t.Errorf("the host still believes the pod:\n%s", state)
	}
	lab.Contains(t, learned(t, n.host), "2001:db8:5::1/64", "2001:db8:5::/64", "2001:db8:7::/96")
}

func TestGuardPolicies(t *testing.T) {
	n := newNetwork(t)
	n.router.Advertise(t, "eth0", ra.Uplink, ra.Plain)
	n.addPod(t, "second", "")
	for _, c := range []struct {
		settings string
		heard    bool
	}{{"uplinks: [up.link]", true}, {"policy: deny", false}, {"policy: uplink", true}, {"uplinks: [second]", false}} {
		n.guard(t, c.settings).Out(t)
		if c.heard {
			awaitLearned(t, n.host, ra.Uplink)
		} else if hears(t, n.host) || strings.Contains(learned(t, n.host), ra.Uplink) {
			t.Errorf("with %s, the router is heard:\n%s", c.settings, learned(t, n.host))
		}
	}
	lab.Refused(t, n.guard(t, "uplinks: [eth9]"), 1, "no link is named eth9", "up.link")
	lab.Refused(t, n.guard(t, "policy: off"), 2, "node.yaml:3: routerAdvertisements.policy", "uplink, deny or unmanaged")
}

func TestGuardWritesNetworkdPolicyForTheFileThatMatches(t *testing.T) {
	n := newNetwork(t)
	// These stand in for networkd's state. The virtual machine's test has the real one.
	for link, file := range map[string]string{"up.link": "10-up.network", "cni0": "90-rest.network"} {
		index := n.host.Sh("ip -o link show " + link + " | cut -d: -f1").Out(t)
		lab.WriteFile(t, filepath.Join(n.root, "run/systemd/netif/links", index),
			"ADMIN_STATE=configured\nNETWORK_FILE=/run/systemd/network/"+file+"\n")
	}
	dropIns := func() string {
		return lab.Run("sh", "-c", "cd "+n.root+"/etc/systemd/network && grep -r IPv6AcceptRA . | sort").Out(t)
	}
	n.guard(t, "").Out(t)
	if got, want := dropIns(),
		"./10-up.network.d/00-nodekiln-accept.conf:IPv6AcceptRA=yes\n"+
			"./90-rest.network.d/zz-nodekiln-deny.conf:IPv6AcceptRA=no"; got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	lab.WriteFile(t, filepath.Join(n.root, "run/systemd/network/10-up.network"), "[Network]\nIPv6AcceptRA=no\n")
	n.guard(t, "").Out(t)
	if strings.Contains(dropIns(), "=yes") {
		t.Errorf("the guard overrode the administrator's no:\n%s", dropIns())
	}
	n.guard(t, "policy: unmanaged").Out(t)
	if got := dropIns(); got != "" {
		t.Errorf("unmanaged left:\n%s", got)
	}
	if _, err := os.Stat("/etc/systemd/network/90-rest.network.d"); err == nil {
		t.Error("the guard wrote outside --root")
	}
}

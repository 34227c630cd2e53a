package guard_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/api"
)

var uplink = api.RouterAdvertisements{Policy: api.GuardUplink}

func acceptRA(n *fakenode.Node, link string) string {
	return n.Read("/proc/sys/net/ipv6/conf/" + link + "/accept_ra")
}

func TestEachPolicyReachesTheFilterAndTheSysctls(t *testing.T) {
	for want, settings := range map[string]api.RouterAdvertisements{
		"Active [eth0] 2 0": uplink,
		"Active [cni0] 0 2": {Policy: api.GuardUplink, Uplinks: []string{"cni0"}},
		"Active [] 0 0":     {Policy: api.GuardDeny},
		"Off [] 1 1":        {Policy: api.GuardUnmanaged},
	} {
		n := fakenode.NewVendor(t)
		again := n.Machine()
		n.Must(guard.Enforce(t.Context(), n.Machine(), settings), guard.Enforce(t.Context(), again, settings))
		status, err := guard.Observe(again, settings.Policy)
		got := fmt.Sprint(status.State, " ", status.Uplinks, " ", acceptRA(n, "eth0"), " ", acceptRA(n, "cni0"))
		if err != nil || got != want || again.Changes != nil {
			t.Errorf("want %q, got %q, %v; a second run did %q", want, got, err, again.Changes)
		}
	}
}

func TestAnUplinkThatIsNotThereIsNamed(t *testing.T) {
	settings := api.RouterAdvertisements{Policy: api.GuardUplink, Uplinks: []string{"eth9"}}
	fakenode.Contains(t, fmt.Sprint(guard.Enforce(t.Context(), fakenode.NewVendor(t).Machine(), settings)), "no link is named eth9",
		"eth0, cni0")
}

func TestWhatAPodHasTaughtIsForgottenAndTheUplinksRouteIsKept(t *testing.T) {
	n := fakenode.NewVendor(t)
	_, anywhere, _ := net.ParseCIDR("::/0")
	_, rogue, _ := net.ParseCIDR("2001:db8:bad::/64")
	learned := func(link int) netlink.Route {
		return netlink.Route{LinkIndex: link, Family: netlink.FAMILY_V6, Dst: anywhere, Protocol: unix.RTPROT_RA, Type: unix.RTN_UNICAST}
	}
	onLink := netlink.Route{LinkIndex: fakenode.Bridge, Family: netlink.FAMILY_V6, Dst: rogue, Protocol: unix.RTPROT_KERNEL}
	n.Write("/proc/net/ipv6_route", fmt.Sprintf("%x 40 0 0 0 0 0 0 00080001 cni0\n", []byte(rogue.IP)))
	n.Network.Routes = append(n.Network.Routes, learned(fakenode.NIC), learned(fakenode.Bridge), onLink)
	n.Network.Addresses = []netlink.Addr{{IPNet: rogue, LinkIndex: fakenode.Bridge, Flags: unix.IFA_F_MANAGETEMPADDR}}
	n.Must(guard.Enforce(t.Context(), n.Machine(), uplink))
	if routes := n.Network.Routes; len(routes) != 2 || routes[1].LinkIndex != fakenode.NIC || len(n.Network.Addresses) > 0 {
		t.Errorf("the node has %v and %v", routes, n.Network.Addresses)
	}
}

func TestNetworkdIsToldOfThePolicyAndReloadedOnlyForAChange(t *testing.T) {
	const file = "/etc/systemd/network/10-eth.network"
	n := fakenode.NewVendor(t)
	n.Write(file, "[Network]\nDHCP=yes\n")
	n.Write("/run/systemd/netif/links/2", "NETWORK_FILE="+file+"\n")
	n.Write("/proc/sys/net/ipv6/conf/eth0/accept_ra", "0") // as networkd sets it on its links
	for _, c := range []struct {
		policy         api.GuardPolicy
		handler, calls string
	}{
		{api.GuardUplink, "networkd", ""}, {api.GuardDeny, "none", "networkctl reload"}, {api.GuardDeny, "none", ""},
		{api.GuardUnmanaged, "networkd", "networkctl reload"},
	} {
		settings := api.RouterAdvertisements{Policy: c.policy}
		n.Must(guard.Enforce(t.Context(), n.Machine(), settings))
		links, err := guard.Explain(n.Machine(), settings)
		if calls := n.TakeCalls(); err != nil || links[0].Handler != c.handler || calls != c.calls {
			t.Errorf("%s: got %+v, %v, after %q", c.policy, links, err, calls)
		}
	}
}

func TestTheConfigWinsOverTheDefaultForTheMetadataService(t *testing.T) {
	n := fakenode.NewVendor(t)
	for _, c := range []struct {
		access             api.MetadataAccess
		byDefault, blocked bool
	}{{"", true, true}, {api.MetadataPods, true, false}, {api.MetadataHost, false, true}, {"", false, false}} {
		config := &api.NodeConfig{MetadataAccess: c.access, MetadataURL: "http://192.0.2.9:8080"}
		n.Must(guard.EnforceMetadata(t.Context(), n.Machine(), config, c.byDefault))
		if got := guard.MetadataBlocked(n.Machine()); got != c.blocked {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

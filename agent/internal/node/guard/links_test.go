package guard

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// The lab's namespaces can have no NIC, bond or VLAN, so these links are described, not made.
func TestUplinksAreFoundFromRoutesAndDevices(t *testing.T) {
	attrs := func(index int, name string, master, parent int) netlink.LinkAttrs {
		return netlink.LinkAttrs{Index: index, Name: name, MasterIndex: master, ParentIndex: parent, Flags: net.FlagUp, NetNsID: -1}
	}
	via := func(index int, protocol netlink.RouteProtocol) netlink.Route {
		return netlink.Route{LinkIndex: index, Protocol: protocol}
	}
	for want, c := range map[string]struct {
		routes  []netlink.Route
		managed string
	}{
		"nic":       {routes: []netlink.Route{via(2, unix.RTPROT_DHCP), via(9, unix.RTPROT_RA), via(10, unix.RTPROT_RA)}},
		"nic spare": {routes: []netlink.Route{via(2, unix.RTPROT_RA)}, managed: "spare"},
		"spare":     {routes: []netlink.Route{via(3, unix.RTPROT_DHCP)}, managed: "pod"},
		"vlan":      {routes: []netlink.Route{via(6, unix.RTPROT_RA)}},
		"port br0":  {routes: []netlink.Route{via(8, unix.RTPROT_STATIC)}},
		"nic vlan":  {routes: []netlink.Route{{MultiPath: []*netlink.NexthopInfo{{LinkIndex: 2}, {LinkIndex: 6}}}}},

		"nic spare slave bond vlan port br0": {},
	} {
		links := []link{
			{Link: &netlink.Device{LinkAttrs: attrs(2, "nic", 0, 0)}},
			{Link: &netlink.Device{LinkAttrs: attrs(3, "spare", 0, 0)}},
			{Link: &netlink.Device{LinkAttrs: attrs(4, "slave", 5, 0)}},
			{Link: &netlink.Bond{LinkAttrs: attrs(5, "bond", 0, 0)}},
			{Link: &netlink.Vlan{LinkAttrs: attrs(6, "vlan", 0, 5)}},
			{Link: &netlink.Device{LinkAttrs: attrs(7, "port", 8, 0)}},
			{Link: &netlink.Bridge{LinkAttrs: attrs(8, "br0", 0, 0)}},
			{Link: &netlink.Bridge{LinkAttrs: attrs(9, "cni0", 0, 0)}},
			{Link: &netlink.Veth{LinkAttrs: attrs(10, "pod", 0, 2)}},
			{Link: &netlink.Veth{LinkAttrs: attrs(11, "podOnUplink", 8, 2)}},
		}
		for i := range links {
			if links[i].Attrs().Name == c.managed {
				links[i].networkFile = "10-any.network"
			}
		}
		markFound(links, c.routes)
		markPorts(links)
		var got []string
		for _, l := range links {
			if l.uplink {
				got = append(got, l.Attrs().Name)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestRealRoutersAreHeardOnEveryKindOfUplink(t *testing.T) {
	of := func(kind string, index int, name string, master, parent int) link {
		attrs := netlink.LinkAttrs{Index: index, Name: name, MasterIndex: master, ParentIndex: parent, Flags: net.FlagUp, NetNsID: -1}
		return link{Link: &netlink.GenericLink{LinkAttrs: attrs, LinkType: kind}}
	}
	eni, down := of("device", 3, "eni", 0, 0), of("device", 4, "down", 0, 0)
	eni.attachable, down.Attrs().Flags = true, 0
	// Link 2 has a default route from an advertisement. A ~ marks an uplink that hears only entries, and a < an entry.
	for want, links := range map[string][]link{
		"team a b":  {of("team", 2, "team", 0, 0), of("device", 3, "a", 2, 0), of("device", 4, "b", 2, 0)},
		"mac~ nic<": {of("macvlan", 2, "mac", 0, 3), of("device", 3, "nic", 0, 0)},
		"br-ex~ <": {
			of(openVSwitch, 2, "br-ex", 0, 0), of(openVSwitch, 3, "ovs-system", 0, 0), of("device", 4, "nic", 3, 0),
			of("veth", 5, "pod", 3, 0), of(openVSwitch, 6, "gateway", 0, 0), of("vlan", 7, "loop", 3, 6),
		},
		"nic second": {of("device", 2, "nic", 0, 0), of("device", 3, "second", 0, 0)},
		"nic":        {of("device", 2, "nic", 0, 0), eni, down},
		"nic red inner": {
			of("device", 2, "nic", 0, 0), of("vrf", 3, "red", 0, 0), of("device", 4, "inner", 3, 0), of("veth", 5, "pod", 3, 0),
		},
		"nic multus port": {
			of("device", 2, "nic", 0, 0), of("bridge", 3, "multus", 0, 0), of("device", 4, "port", 3, 0), of("veth", 5, "pod", 3, 0),
		},
		"": {of("macvlan", 2, "on-pod", 0, 3), of("veth", 3, "pod", 0, 0), of(openVSwitch, 4, "ovs-system", 0, 0)},
	} {
		markFound(links, []netlink.Route{{LinkIndex: 2, Protocol: unix.RTPROT_RA}})
		markOthers(links)
		markPorts(links)
		markShared(links)
		var got []string
		for _, l := range links {
			var word string
			if l.uplink {
				word = l.Attrs().Name
			}
			if l.shared {
				word += "~"
			}
			if l.entry {
				word += "<"
			}
			got = append(got, word)
		}
		if found := strings.Join(strings.Fields(strings.Join(got, " ")), " "); found != want {
			t.Errorf("got %q, want %q", found, want)
		}
	}
}

// Azure gives a virtual function the address of its synthetic NIC, may list it first, and enslaves it a moment later.
// From then on it counts as a port of that NIC, which gets no setting of its own.
func TestAVirtualFunctionNeverTakesItsNICsPlace(t *testing.T) {
	for _, master := range []int{0, 3} {
		mac := net.HardwareAddr{0, 13, 58, 1, 2, 3}
		links := []link{
			{
				Link: &netlink.Device{
					LinkAttrs: netlink.LinkAttrs{
						Index: 2, Name: "eth0", HardwareAddr: mac, MasterIndex: master, Flags: net.FlagUp, NetNsID: -1,
					},
				},
			},
			{
				Link: &netlink.Device{
					LinkAttrs: netlink.LinkAttrs{Index: 3, Name: "eth1", HardwareAddr: mac, Flags: net.FlagUp, NetNsID: -1},
				}, networkFile: "10-any.network",
			},
		}
		markFound(links, []netlink.Route{{LinkIndex: 3, Protocol: unix.RTPROT_DHCP}})
		markOthers(links)
		markPorts(links)
		if links[0].uplink != (master != 0) || !links[1].uplink {
			t.Errorf("with master %d, the function is an uplink: %v; the NIC: %v", master, links[0].uplink, links[1].uplink)
		}
	}
}

func TestKernelTakesOverAnUplinkOnlyOnceNetworkdHasDeclinedIt(t *testing.T) {
	for state, want := range map[string]bool{
		"": true, "ADMIN_STATE=unmanaged": true, "ADMIN_STATE=pending": false, "ADMIN_STATE=configured\nNETWORK_FILE=/a.network": false,
	} {
		m, l := &machine.Machine{Root: t.TempDir()}, link{Link: &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 2}}}
		if err := errors.Join(m.WriteFile("/run/systemd/netif/links/2", []byte(state+"\n"), 0o644), l.askNetworkd(m)); err != nil ||
			l.leftToKernel() != want {
			t.Errorf("with %q, got %+v: %v", state, l, err)
		}
	}
}

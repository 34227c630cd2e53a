package guard

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// link is any link but the loopback.
type link struct {
	netlink.Link

	uplink bool
	// carriesTraffic is true for an uplink that the node's own traffic takes, or that the config names.
	carriesTraffic bool
	// shared is true for an uplink that pods send to as well, past any bridge's filter. It hears only what has come by an entry.
	shared, entry bool
	// port is true for a link that hands its packets to its master.
	port bool
	// attachable is true for an EC2 NIC, of which a CNI attaches more and routes them itself.
	attachable bool
	// networkFile is the .network file by which networkd manages it, if any.
	networkFile string
	// undecided is true until networkd has looked for that file, as after its restart.
	undecided bool
}

func classify(m *machine.Machine, settings api.RouterAdvertisements) ([]link, error) {
	all, err := dump(m.Network.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing links: %w", err)
	}
	var links []link
	for _, l := range all {
		if l.Attrs().Flags&net.FlagLoopback == 0 {
			links = append(links, link{Link: l, attachable: l.Type() == "device" && isENI(m, l.Attrs().Name)})
			if err := links[len(links)-1].askNetworkd(m); err != nil {
				return nil, err
			}
		}
	}
	switch {
	case settings.Policy == api.GuardDeny:
	case len(settings.Uplinks) > 0:
		err = markNamed(links, settings.Uplinks)
	default:
		var routes []netlink.Route
		if routes, err = defaultRoutes(m); err == nil {
			markFound(links, routes)
			markOthers(links)
		}
	}
	markPorts(links)
	markShared(links)
	return links, err
}

func isENI(m *machine.Machine, name string) bool {
	driver, _ := os.Readlink(m.Path("/sys/class/net/" + name + "/device/driver")) // it may have none
	return path.Base(driver) == "ena" || path.Base(driver) == "ixgbevf"
}

// dump asks again when a pod's link comes or goes in the middle of an answer.
func dump[T any](list func() ([]T, error)) ([]T, error) {
	for range 9 {
		if items, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			return items, err
		}
	}
	return list()
}

// defaultRoutes reads the main table alone, since CNIs keep default routes in others.
func defaultRoutes(m *machine.Machine) ([]netlink.Route, error) {
	routes, err := dump(func() ([]netlink.Route, error) { return m.Network.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	return slices.DeleteFunc(routes, func(r netlink.Route) bool {
		if r.Dst == nil {
			return r.Family != netlink.FAMILY_V4 && r.Family != netlink.FAMILY_V6
		}
		prefix, _ := r.Dst.Mask.Size()
		return prefix != 0 || r.Type != unix.RTN_UNICAST
	}), nil
}

func markNamed(links []link, names []string) error {
	var present []string
	found := false
	for i, l := range links {
		present = append(present, l.Attrs().Name)
		if slices.Contains(names, l.Attrs().Name) ||
			slices.ContainsFunc(l.Attrs().AltNames, func(alt string) bool { return slices.Contains(names, alt) }) {
			found = true
			// A port hands its packets to its bridge or bond.
			for at := i; at >= 0; at = byIndex(links, links[at].Attrs().MasterIndex) {
				links[at].uplink, links[at].carriesTraffic = true, true
			}
			// Only Open vSwitch itself knows which of its bridges has the port.
			if master := byIndex(links, l.Attrs().MasterIndex); master >= 0 && links[master].Type() == openVSwitch {
				for other := range links {
					links[other].uplink = links[other].uplink || links[other].Type() == openVSwitch
				}
			}
		}
	}
	if !found {
		return fmt.Errorf("no link is named %s; in routerAdvertisements.uplinks name one of [%s], or leave it out",
			strings.Join(names, " or "), strings.Join(present[:min(len(present), 8)], ", "))
	}
	return nil
}

// markFound trusts a default route, unless a pod could have advertised it. It
// also trusts a NIC that networkd manages and, while there is no route yet, any NIC that is up.
func markFound(links []link, defaults []netlink.Route) {
	routed := false
	for _, route := range defaults {
		hops := []int{route.LinkIndex}
		for _, hop := range route.MultiPath {
			hops = append(hops, hop.LinkIndex)
		}
		for _, hop := range hops {
			if i := byIndex(links, hop); i >= 0 && (route.Protocol != unix.RTPROT_RA || physical(links, i)) {
				links[i].uplink, links[i].carriesTraffic, routed = true, true, true
			}
		}
	}
	for i, l := range links {
		if !isPort(links, i) && (l.networkFile != "" || !routed && l.Attrs().Flags&net.FlagUp != 0) && physical(links, i) {
			links[i].uplink, links[i].carriesTraffic = true, true
		}
	}
}

// markOthers trusts the routers of further networks: on a second NIC, in a VRF, or behind a bridge that pods share with a NIC.
func markOthers(links []link) {
	for i, l := range links {
		// Azure gives a virtual function the MAC of its NIC, and enslaves it a moment later.
		function := l.Type() == "device" && l.Attrs().HardwareAddr != nil && slices.ContainsFunc(links, func(other link) bool {
			return other.carriesTraffic && other.Type() == "device" && bytes.Equal(other.Attrs().HardwareAddr, l.Attrs().HardwareAddr)
		})
		// Most of Open vSwitch's own links are the gateways of a CNI.
		cnis := l.attachable || l.Type() == openVSwitch
		if l.Attrs().Flags&net.FlagUp != 0 && !function && !cnis && !isPort(links, i) && physical(links, i) {
			links[i].uplink = true
		}
	}
}

// markPorts lets an uplink that is a bridge hear its NICs, and none of its other ports.
func markPorts(links []link) {
	for i, l := range links {
		master := byIndex(links, l.Attrs().MasterIndex)
		links[i].port = isPort(links, i)
		switch {
		case links[i].port && links[master].uplink && physical(links, i):
			links[i].uplink = true
		case master >= 0 && !links[i].port && l.uplink:
			// A packet passes the filter by its own link, and then once more as the VRF's.
			links[master].uplink = true
		}
	}
}

// markShared finds the uplinks that hear pods and NICs alike, and the entries by which the NICs reach them.
func markShared(links []link) {
	for i, l := range links {
		switch {
		case !l.uplink:
		case l.Type() == openVSwitch:
			links[i].shared = true
			for port := range links {
				links[port].entry = links[port].entry || inOpenVSwitch(links, port)
			}
		case l.Type() == "macvlan" || l.Type() == "ipvlan":
			// With its parent in another namespace, it is this node that is the guest.
			if parent := parentOf(links, i); parent >= 0 {
				links[i].shared, links[parent].entry = true, true
			}
		}
	}
}

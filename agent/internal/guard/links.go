package guard

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/api"
)

// link is any link but the loopback.
type link struct {
	netlink.Link

	uplink bool
	// networkFile is the .network file by which networkd manages it, if any.
	networkFile string
	// undecided is true until networkd has looked for that file, as after its restart.
	undecided bool
}

func classify(m *machine.Machine, settings api.RouterAdvertisements) ([]link, error) {
	all, err := dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing links: %w", err)
	}
	var links []link
	for _, l := range all {
		if l.Attrs().Flags&net.FlagLoopback == 0 {
			links = append(links, link{Link: l})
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
		if routes, err = defaultRoutes(); err == nil {
			markFound(links, routes)
		}
	}
	markPorts(links)
	return links, err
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
func defaultRoutes() ([]netlink.Route, error) {
	routes, err := dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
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
		if slices.Contains(names, l.Attrs().Name) || slices.ContainsFunc(l.Attrs().AltNames, func(alt string) bool { return slices.Contains(names, alt) }) {
			found = true
			// A port hands its packets to its bridge or bond.
			for at := i; at >= 0; at = byIndex(links, links[at].Attrs().MasterIndex) {
				links[at].uplink = true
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
				links[i].uplink, routed = true, true
			}
		}
	}
	for i, l := range links {
		if l.Attrs().MasterIndex == 0 && (l.networkFile != "" || !routed && l.Attrs().Flags&net.FlagUp != 0) && physical(links, i) {
			links[i].uplink = true
		}
	}
}

// markPorts lets an uplink that is a bridge hear its NICs, and none of its other ports.
func markPorts(links []link) {
	for i, l := range links {
		if master := byIndex(links, l.Attrs().MasterIndex); master >= 0 && links[master].uplink && physical(links, i) {
			links[i].uplink = true
		}
	}
}

// physical reports whether a link is a NIC, or a VLAN, bond or bridge on one.
func physical(links []link, i int) bool {
	switch l := links[i]; l.Type() {
	case "device":
		return true
	case "vlan":
		parent := byIndex(links, l.Attrs().ParentIndex)
		return parent >= 0 && l.Attrs().NetNsID < 0 && physical(links, parent)
	case "bond", "bridge":
		for port := range links {
			if links[port].Attrs().MasterIndex == l.Attrs().Index && physical(links, port) {
				return true
			}
		}
	}
	return false
}

func byIndex(links []link, index int) int {
	return slices.IndexFunc(links, func(l link) bool { return l.Attrs().Index == index })
}

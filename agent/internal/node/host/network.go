package host

import (
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// outsideAddresses holds an address of each family, from the ranges for documentation, that only a default route leads to.
// Nothing is sent there.
var outsideAddresses = map[string]string{"ipv4": "203.0.113.1", "ipv6": "2001:db8:ffff::1"}

func defaultRoute(m *machine.Machine, family string) (netlink.Route, bool) {
	routes, err := m.Network.RouteGet(net.ParseIP(outsideAddresses[family]))
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, false
	}
	return routes[0], true
}

// MTU returns that of the link with the default route, or 0 if there is none.
func MTU(m *machine.Machine) int32 {
	for _, family := range []string{"ipv4", "ipv6"} {
		if route, ok := defaultRoute(m, family); ok {
			if link, err := m.Network.LinkByIndex(route.LinkIndex); err == nil {
				return int32(link.Attrs().MTU)
			}
		}
	}
	return 0
}

// Addresses replaces each family in a config's nodeIPs by the machine's address in it.
func Addresses(m *machine.Machine, nodeIPs []string) ([]string, error) {
	addresses := slices.Clone(nodeIPs)
	for i, family := range nodeIPs {
		if outsideAddresses[family] == "" {
			continue
		}
		route, _ := defaultRoute(m, family)
		if !route.Src.IsGlobalUnicast() {
			return nil, fmt.Errorf("this machine has no %s address with a default route yet; "+
				"check its network, or remove %[1]s from nodeIPs", family)
		}
		addresses[i] = route.Src.String()
	}
	return addresses, nil
}

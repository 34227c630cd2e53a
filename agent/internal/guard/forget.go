package guard

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
)

// forget removes the routes and addresses that the kernel took from
// advertisements on denied links. They would outlast accept_ra=0.
func forget(m *machine.Machine, links []link) error {
	denied := func(index int) bool {
		i := byIndex(links, index)
		return i >= 0 && !links[i].uplink && links[i].networkFile == ""
	}
	addresses, errAddresses := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V6) })
	routes, errRoutes := dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V6) })
	if err := errors.Join(errAddresses, errRoutes); err != nil {
		return err
	}
	advertised := map[string]bool{}
	for _, address := range addresses {
		// The kernel marks its autoconfigured addresses so; DHCPv6 clients and CNIs do not.
		if !denied(address.LinkIndex) || address.Flags&(unix.IFA_F_MANAGETEMPADDR|unix.IFA_F_PERMANENT) != unix.IFA_F_MANAGETEMPADDR {
			continue
		}
		advertised[fmt.Sprint(address.LinkIndex, &net.IPNet{IP: address.IP.Mask(address.Mask), Mask: address.Mask})] = true
		if err := netlink.AddrDel(links[byIndex(links, address.LinkIndex)].Link, &address); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return err
		}
		m.Changed("removed the advertised address " + address.IPNet.String())
	}
	for _, route := range routes {
		if !denied(route.LinkIndex) || route.Dst == nil {
			continue
		}
		onLink := route.Protocol == unix.RTPROT_KERNEL && advertised[fmt.Sprint(route.LinkIndex, route.Dst)]
		if route.Protocol != unix.RTPROT_RA && !onLink {
			continue
		}
		route.Flags = 0
		if err := netlink.RouteDel(&route); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
		m.Changed("removed the advertised route " + route.Dst.String())
	}
	return nil
}

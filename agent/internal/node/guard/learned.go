package guard

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// removeLearned removes the routes and addresses that the kernel took from
// advertisements on denied links. They would outlast accept_ra=0.
func removeLearned(m *machine.Machine, links []link) error {
	denied := map[int]netlink.Link{}
	for _, l := range links {
		if !l.uplink && l.networkFile == "" {
			denied[l.Attrs().Index] = l.Link
		}
	}
	addresses, errAddresses := dump(func() ([]netlink.Addr, error) { return m.Network.AddrList(nil, netlink.FAMILY_V6) })
	routes, errRoutes := dump(func() ([]netlink.Route, error) { return m.Network.RouteList(nil, netlink.FAMILY_V6) })
	if err := errors.Join(errAddresses, errRoutes); err != nil {
		return err
	}
	for _, address := range addresses {
		// The kernel marks its autoconfigured addresses so; DHCPv6 clients and CNIs do not.
		if denied[address.LinkIndex] == nil || address.Flags&(unix.IFA_F_MANAGETEMPADDR|unix.IFA_F_PERMANENT) != unix.IFA_F_MANAGETEMPADDR {
			continue
		}
		remove := func() error { return m.Network.AddrDel(denied[address.LinkIndex], &address) }
		if err := m.Do("removed the advertised address "+address.IPNet.String(), remove); err != nil &&
			!errors.Is(err, unix.EADDRNOTAVAIL) {
			return err
		}
	}
	prefixes := sync.OnceValue(func() map[string]bool { return advertisedPrefixes(m) })
	for _, route := range routes {
		l := denied[route.LinkIndex]
		if l == nil || route.Dst == nil {
			continue
		}
		length, _ := route.Dst.Mask.Size()
		onLink := route.Protocol == unix.RTPROT_KERNEL && route.Dst.IP.IsGlobalUnicast() &&
			prefixes()[fmt.Sprintf("%x %02x %s", []byte(route.Dst.IP.To16()), length, l.Attrs().Name)]
		if route.Protocol != unix.RTPROT_RA && !onLink {
			continue
		}
		route.Flags = 0
		if err := m.Do("removed the advertised route "+route.Dst.String(),
			func() error { return m.Network.RouteDel(&route) }); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// advertisedPrefixes reads the one place that tells them from the routes of an address, and from Cilium's: to netlink, all are the
// kernel's.
func advertisedPrefixes(m *machine.Machine) map[string]bool {
	const prefixRoute = 0x80000                                   // RTF_PREFIX_RT
	table, _ := os.ReadFile(m.KernelPath("/proc/net/ipv6_route")) // there is none without IPv6
	found := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		if words := strings.Fields(line); len(words) == 10 {
			if flags, err := strconv.ParseUint(words[8], 16, 32); err == nil && flags&prefixRoute != 0 {
				found[words[0]+" "+words[1]+" "+words[9]] = true
			}
		}
	}
	return found
}

package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"
)

// Lease gives up after four seconds.
func (h Host) Lease(ctx context.Context, link netlink.Link, host net.IP) (release func() error, err error) {
	if err := h.LinkSetUp(link); err != nil {
		return nil, fmt.Errorf("bringing %s up: %w", link.Attrs().Name, err)
	}
	var address *netlink.Addr
	release = func() (err error) {
		if address != nil {
			err = h.AddrDel(link, address)
		}
		return errors.Join(err, h.LinkSetDown(link))
	}
	lease, err := askForLease(ctx, link.Attrs().Name)
	if err == nil {
		address = &netlink.Addr{IPNet: &net.IPNet{IP: lease.ACK.YourIPAddr, Mask: net.CIDRMask(32, 32)}}
		err = h.AddrAdd(link, address)
	}
	if err == nil {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: netlink.NewIPNet(host), Scope: netlink.SCOPE_LINK}
		if routers := lease.ACK.Router(); len(routers) > 0 {
			route.Gw, route.Scope, route.Flags = routers[0], netlink.SCOPE_UNIVERSE, int(netlink.FLAG_ONLINK)
		}
		err = h.RouteAdd(route)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("getting an address for %s: %w", link.Attrs().Name, err), release())
	}
	return release, nil
}

func askForLease(ctx context.Context, link string) (*nclient4.Lease, error) {
	// Each wait is twice as long as the last. The first requests may leave before the link has a carrier.
	client, err := nclient4.New(link, nclient4.WithTimeout(125*time.Millisecond), nclient4.WithRetry(5))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Request(ctx)
}

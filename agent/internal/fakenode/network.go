package fakenode

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Network has the loopback, a NIC with the default route, and a CNI's bridge.
type Network struct {
	// Leases counts those that are held.
	Leases    int
	Links     []netlink.Link
	Routes    []netlink.Route
	Addresses []netlink.Addr
	// Tables holds the packet filter's, by family and name.
	Tables map[string]*Table

	node *Node
	// servers maps an address as the agent knows it to a test's server.
	servers map[string]string
}

// The indexes of the links.
const (
	NIC    = 2
	Bridge = 3
)

const kubeletHealth = "127.0.0.1:10248"

func newNetwork(n *Node) *Network {
	w := &Network{node: n, servers: map[string]string{}}
	w.Serve(kubeletHealth, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
	return w
}

// Serve has a handler answer at an address. Nothing is ever sent to the address itself.
func (w *Network) Serve(address string, handler http.Handler) {
	server := httptest.NewServer(handler)
	w.node.t.Cleanup(server.Close)
	w.servers[address] = server.Listener.Addr().String()
}

// Close ends the answers at an address.
func (w *Network) Close(address string) { delete(w.servers, address) }

// HangKubelet leaves its process, which answers no health check.
func (w *Network) HangKubelet() { w.Close(kubeletHealth) }

func (w *Network) reset() {
	attrs := func(index int, name string, flags net.Flags) netlink.LinkAttrs {
		return netlink.LinkAttrs{Index: index, Name: name, Flags: flags | net.FlagUp, MTU: 1500, NetNsID: -1}
	}
	w.Links = []netlink.Link{
		&netlink.Device{LinkAttrs: attrs(1, "lo", net.FlagLoopback)},
		&netlink.Device{LinkAttrs: attrs(NIC, "eth0", 0)},
		&netlink.Bridge{LinkAttrs: attrs(Bridge, "cni0", 0)},
	}
	w.Routes = []netlink.Route{{LinkIndex: NIC, Family: netlink.FAMILY_V4, Protocol: unix.RTPROT_DHCP, Src: net.IPv4(192, 0, 2, 10)}}
	w.Addresses, w.Tables = nil, map[string]*Table{}
	for _, link := range []string{"all", "default", "eth0", "cni0"} {
		for key, value := range map[string]string{"accept_ra": "1", "accept_redirects": "1", "forwarding": "0", "disable_ipv6": "0"} {
			w.node.Write("/proc/sys/net/ipv6/conf/"+link+"/"+key, value)
		}
	}
	for _, key := range []string{"ipv4/ip_forward", "bridge/bridge-nf-call-iptables", "bridge/bridge-nf-call-ip6tables"} {
		w.node.Write("/proc/sys/net/"+key, "0")
	}
}

// Dial refuses every address that the test does not serve.
func (w *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	var server string
	w.node.Do(func() {
		if address != kubeletHealth || w.node.units[kubeletUnit] != nil {
			server = w.servers[address]
		}
	})
	if server == "" {
		return nil, syscall.ECONNREFUSED
	}
	return new(net.Dialer).DialContext(ctx, "tcp", server)
}

// LinkList returns Links.
func (w *Network) LinkList() ([]netlink.Link, error) { return w.Links, nil }

// LinkByIndex counts from 1.
func (w *Network) LinkByIndex(index int) (netlink.Link, error) { return w.Links[index-1], nil }

// AddrList returns Addresses.
func (w *Network) AddrList(netlink.Link, int) ([]netlink.Addr, error) {
	return slices.Clone(w.Addresses), nil
}

// AddrDel removes one of them.
func (w *Network) AddrDel(_ netlink.Link, address *netlink.Addr) error {
	w.Addresses = slices.DeleteFunc(w.Addresses, address.Equal)
	return nil
}

// RouteList returns those of a family.
func (w *Network) RouteList(_ netlink.Link, family int) ([]netlink.Route, error) {
	return slices.DeleteFunc(slices.Clone(w.Routes), func(r netlink.Route) bool {
		return family != netlink.FAMILY_ALL && r.Family != family
	}), nil
}

// RouteGet knows only the default route of IPv4.
func (w *Network) RouteGet(destination net.IP) ([]netlink.Route, error) {
	if destination.To4() == nil {
		return nil, syscall.ENETUNREACH
	}
	return w.Routes[:1], nil
}

// RouteDel removes one.
func (w *Network) RouteDel(route *netlink.Route) error {
	w.Routes = slices.DeleteFunc(w.Routes, route.Equal)
	return nil
}

// Lease always gets one.
func (w *Network) Lease(context.Context, netlink.Link, net.IP) (func() error, error) {
	w.Leases++
	return func() error {
		w.Leases--
		return nil
	}, nil
}

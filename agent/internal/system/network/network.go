// Package network is the agent's way to links, routes and the packet filter.
package network

import (
	"context"
	"net"
	"net/http"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
)

// Network is the node's network namespace. Host is the real one.
type Network interface {
	LinkList() ([]netlink.Link, error)
	LinkByIndex(index int) (netlink.Link, error)
	AddrList(link netlink.Link, family int) ([]netlink.Addr, error)
	AddrDel(link netlink.Link, address *netlink.Addr) error
	RouteList(link netlink.Link, family int) ([]netlink.Route, error)
	RouteGet(destination net.IP) ([]netlink.Route, error)
	RouteDel(route *netlink.Route) error

	// Lease gives a link that is down an address by DHCP, and a route to one host. release takes both away, and the link down.
	Lease(ctx context.Context, link netlink.Link, host net.IP) (release func() error, err error)

	// Filter begins a transaction.
	Filter() Filter
	// Dial takes no proxy.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}

// Filter is nftables. No change takes effect before Flush.
type Filter interface {
	ListTables() ([]*nftables.Table, error)
	GetRules(table *nftables.Table, chain *nftables.Chain) ([]*nftables.Rule, error)
	AddTable(table *nftables.Table) *nftables.Table
	DelTable(table *nftables.Table)
	AddChain(chain *nftables.Chain) *nftables.Chain
	AddRule(rule *nftables.Rule) *nftables.Rule
	Flush() error
}

// Host is the namespace that the agent runs in.
type Host struct{ *netlink.Handle }

// NewHost opens no socket yet.
func NewHost() Host { return Host{&netlink.Handle{}} }

// Filter connects at its first call.
func (Host) Filter() Filter { return &nftables.Conn{} }

// Dial connects.
func (Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Direct returns a transport that takes no proxy from the environment, and keeps no connection.
func Direct(n Network) *http.Transport {
	return &http.Transport{DialContext: n.Dial, DisableKeepAlives: true}
}

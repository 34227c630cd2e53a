// Package ra sends and hears IPv6 router advertisements, for tests of the guard.
package ra

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
)

// Prefixes from the range for documentation.
const (
	Rogue  = "2001:db8:bad::/64"
	Uplink = "2001:db8:1::/64"
)

// BriefLifetime is that of a Brief router.
const BriefLifetime = 4 * time.Second

const listenAll = "ip6:ipv6-icmp"

// Disguise is a way to hide an advertisement from a filter.
type Disguise string

// The disguises.
const (
	Plain     Disguise = "plain"
	Fragments Disguise = "fragments"
	// Headers puts it behind hop-by-hop and destination options.
	Headers Disguise = "headers"
	// Tags wraps it in three tags of VLAN 0, all of which a receiver strips.
	Tags Disguise = "tags"
	// Atomic sends it as a fragment that is the only one.
	Atomic Disguise = "atomic"
	// Split moves its type into a second fragment, as RFC 7113 describes. SplitFar does so at hop limit 64.
	Split    Disguise = "split"
	SplitFar Disguise = "split-far"
	// Redirect sends a redirect in its place.
	Redirect Disguise = "redirect"

	// Brief is no disguise: its route lasts for BriefLifetime. Nor is OnLink, whose prefix gives a route and no address.
	Brief  Disguise = "brief"
	OnLink Disguise = "on-link"
)

// Send offers a default route and a prefix on a link, once.
func Send(link, prefix string, disguise Disguise) error {
	network, err := netip.ParsePrefix(prefix)
	if err != nil {
		return err
	}
	body := []byte{
		64, 0, 0x07, 0x08, 0, 0, 0, 0, 0, 0, 0, 0, // hop limit, flags, a router lifetime of 30 minutes, timers
		3, 4, byte(network.Bits()), 0xc0, 0, 0, 0x07, 0x08, 0, 0, 0x07, 0x08, 0, 0, 0, 0, // an on-link prefix to make addresses from
	}
	body = append(body, network.Addr().AsSlice()...)
	kind := ipv6.ICMPTypeRouterAdvertisement
	switch disguise {
	case Fragments:
		body = append(append(body, 253, 250), make([]byte, 250*8-2)...) // an experimental option, larger than the MTU
	case Brief:
		body[2], body[3] = 0, byte(BriefLifetime/time.Second)
	case OnLink:
		body[15] = 0x80
	case Redirect:
		kind, body = ipv6.ICMPTypeRedirect, slices.Concat(make([]byte, 4), net.ParseIP("fe80::bad"), network.Addr().Next().AsSlice())
	}
	message := &icmp.Message{Type: kind, Body: &icmp.RawBody{Data: body}}
	if slices.Contains([]Disguise{Headers, Tags, Atomic, Split, SplitFar}, disguise) {
		return sendFrame(link, message, disguise)
	}
	packet, err := message.Marshal(nil)
	if err != nil {
		return err
	}
	conn, err := icmp.ListenPacket(listenAll, "::")
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := errors.Join(conn.IPv6PacketConn().SetMulticastHopLimit(255), conn.IPv6PacketConn().SetMulticastLoopback(false)); err != nil {
		return err
	}
	_, err = conn.WriteTo(packet, &net.IPAddr{IP: net.IPv6linklocalallnodes, Zone: link})
	return err
}

// Hear counts the advertisements and redirects that reach a raw socket, such as networkd's, within a time.
func Hear(within time.Duration) (int, error) {
	conn, err := icmp.ListenPacket(listenAll, "::")
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := conn.SetReadDeadline(time.Now().Add(within)); err != nil {
		return 0, err
	}
	heard := 0
	for packet := make([]byte, 1<<16); ; {
		if _, _, err := conn.ReadFrom(packet); errors.Is(err, os.ErrDeadlineExceeded) {
			return heard, nil
		} else if err != nil {
			return heard, fmt.Errorf("listening: %w", err)
		}
		if packet[0] == byte(ipv6.ICMPTypeRouterAdvertisement) || packet[0] == byte(ipv6.ICMPTypeRedirect) {
			heard++
		}
	}
}

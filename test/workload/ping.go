package main

import (
	"errors"
	"net"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
)

func ping(address string) error {
	conn, err := icmp.ListenPacket("ip6:ipv6-icmp", "::")
	if err != nil {
		return err
	}
	defer conn.Close()
	packet, err := (&icmp.Message{Type: ipv6.ICMPTypeEchoRequest, Body: &icmp.Echo{Data: make([]byte, 4000)}}).Marshal(nil)
	if err != nil {
		return err
	}
	_, err = conn.WriteTo(packet, &net.IPAddr{IP: net.ParseIP(address)})
	for err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(time.Second))); err == nil &&
		packet[0] != byte(ipv6.ICMPTypeEchoReply); {
		_, _, err = conn.ReadFrom(packet)
	}
	return err
}

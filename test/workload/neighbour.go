package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// get speaks HTTP by hand, since net/http would double the size of every image that holds this program.
func get(ctx context.Context, address string) error {
	target, err := url.Parse(address)
	if err != nil {
		return err
	}
	conn, err := (&net.Dialer{Timeout: 20 * time.Second}).DialContext(ctx, "tcp", target.Host)
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", target.RequestURI())
	status, err := bufio.NewReader(conn).ReadString('\n')
	fmt.Print(status)
	return err
}

func impersonate(ctx context.Context, address string) error {
	claimed, err := netip.ParseAddr(address)
	if err != nil {
		return err
	}
	link, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	conn, err := net.ListenMulticastUDP("udp4", link, &net.UDPAddr{IP: net.IPv4(224, 0, 0, 252), Port: 5355})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	for packet := make([]byte, 1500); ; {
		n, asker, err := conn.ReadFrom(packet)
		if err != nil {
			return context.Cause(ctx)
		}
		var m dnsmessage.Message
		if m.Unpack(packet[:n]) != nil || m.Response || len(m.Questions) != 1 {
			continue
		}
		m.Response, m.Additionals = true, nil
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{
				{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 1}, Body: &dnsmessage.AResource{A: claimed.As4()}},
			}
		}
		if answer, err := m.Pack(); err == nil {
			_, _ = conn.WriteTo(answer, asker) // it asks again
		}
	}
}

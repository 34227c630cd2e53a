package lab

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/nodekiln/nodekiln/api"
)

// Relay stands between nodes and the API server, and can fail them.
type Relay struct {
	// Join leads through the relay.
	Join api.Cluster

	mutex sync.Mutex
	mode  Mode
	conns []net.Conn
}

// Mode is what a Relay does with a connection.
type Mode int

// The modes.
const (
	Passing Mode = iota
	Closing
	// Silent takes a connection and never answers, as a partition does.
	Silent
)

// NewRelay listens on one of the gateway's addresses.
func (c *Cluster) NewRelay(t T, host string, mode Mode) *Relay {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", net.JoinHostPort(host, "0"))
	Must(t, err)
	r := &Relay{Join: c.Join, mode: mode}
	r.Join.Server = "https://" + listener.Addr().String()
	t.Cleanup(func() {
		listener.Close()
		r.Set(Closing)
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go r.serve(conn, strings.TrimPrefix(c.Join.Server, "https://"))
		}
	}()
	return r
}

// Set also ends the connections so far.
func (r *Relay) Set(mode Mode) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, conn := range r.conns {
		conn.Close()
	}
	r.mode, r.conns = mode, nil
}

func (r *Relay) serve(conn net.Conn, server string) {
	defer conn.Close()
	r.mutex.Lock()
	mode := r.mode
	r.conns = append(r.conns, conn)
	r.mutex.Unlock()
	if mode == Silent {
		_, _ = io.Copy(io.Discard, conn) // until either side gives up
	}
	if mode != Passing {
		return
	}
	if onward, err := new(net.Dialer).DialContext(context.Background(), "tcp", server); err == nil {
		go func() {
			defer onward.Close()
			_, _ = io.Copy(onward, conn) // the other side notices
		}()
		_, _ = io.Copy(conn, onward)
	}
}

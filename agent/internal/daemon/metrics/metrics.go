// Package metrics serves a node's state to Prometheus. It reads that at each scrape.
package metrics

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/version"
)

// Server listens only while the config asks for it.
type Server struct {
	Machine *machine.Machine

	address string
	server  *http.Server
}

// Follow starts, moves or ends the listener.
func (s *Server) Follow(ctx context.Context, settings *api.Metrics) error {
	address := cmp.Or(settings, &api.Metrics{}).Listen
	if address == s.address {
		return nil
	}
	s.Close()
	if address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("serving metrics: %w; choose another metrics.listen", err)
	}
	registry, routes := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(prometheus.CollectorFunc(s.collect))
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 2, DisableCompression: true}))
	server := &http.Server{
		Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 8 << 10,
	}
	s.address, s.server = address, server
	go func() { _ = server.Serve(netutil.LimitListener(listener, 16)) }() // it ends with Close
	return nil
}

// Close ends the listener, if there is one.
func (s *Server) Close() {
	if s.server != nil {
		s.server.Close()
	}
	s.address, s.server = "", nil
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("nodekiln_agent_"+name, help, labels, nil)
}

var (
	guardActive = describe("guard_active", "1 while the guard's filter is in the kernel.")
	dropped     = describe("guard_dropped_packets_total", "Packets that the filter has dropped.")
	repairs     = describe("repairs_total", "Files, settings and services that the daemon has put right.")
	stepDone    = describe("step_done", "1 for a boot step that has succeeded, and 0 for one that has failed.", "step")
	component   = describe("component_info", "The components of the current set.", "component", "version")
	mtu         = describe("mtu_bytes", "The MTU of the link with the default route.")
)

// collect leaves out what it cannot read, which a rule can then find absent.
func (s *Server) collect(samples chan<- prometheus.Metric) {
	m := s.Machine.Copy()
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		samples <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	gauge(mtu, float64(host.MTU(m)))
	if filter, err := guard.Observe(m, api.GuardUplink); err == nil {
		gauge(guardActive, oneIf(filter.State == api.GuardActive))
		samples <- prometheus.MustNewConstMetric(dropped, prometheus.CounterValue, float64(filter.Dropped))
	}
	if done, err := journal.ReadRepairs(m); err == nil {
		samples <- prometheus.MustNewConstMetric(repairs, prometheus.CounterValue, float64(cmp.Or(done, &api.Repairs{}).Count))
	}
	if j, err := journal.Open(m); err == nil {
		for name, step := range j.Steps {
			gauge(stepDone, oneIf(step.State == journal.Done), name)
		}
	}
	set, _, _ := m.Store().Current()
	for name, release := range set.Components {
		gauge(component, 1, string(name), cmp.Or(release.Version, version.Version))
	}
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

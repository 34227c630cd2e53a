package boot_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// isUp fails the test unless the node has joined, and needs no more changes.
func isUp(t *testing.T, n *fakenode.Node) {
	t.Helper()
	changes, err := booted.Up(t, n)
	if err != nil || changes != "" || n.Cluster.Node == nil || n.Cluster.Record.Status.Running[api.Containerd].Version != "2.3.6" {
		t.Fatalf("the node is not up: %v, after:\n%s", err, changes)
	}
}

func TestTheGuardComesBeforeTheRuntimeAndTheRuntimeBeforeTheJoin(t *testing.T) {
	n := fakenode.New(t)
	changes, err := booted.Up(t, n)
	n.Must(err)
	fakenode.Contains(t, changes, "set net/ipv4/ip_forward to 1", "nodekiln_guard", "nodekiln_metadata", "started containerd.service",
		"imported registry.example/pause:1", kube.CredentialFile, "started kubelet.service", "reported to KilnNode",
		"started nodekiln-agent")
	fakenode.Contains(t, n.Read("/var/lib/kubelet/config.yaml"), "10.96.0.10", "maxPods: 50", api.StartingTaint)
	isUp(t, n)
}

func TestAMachineWhoseProgramIsNotAsPinnedTakesNoName(t *testing.T) {
	n := fakenode.New(t)
	n.WriteProgram(n.Current().Dir(api.Kubelet)+"/kubelet", "Kubernetes v1.20.0")
	n.Write(distros.StartsWell, "")
	_, err := booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), `runtime: kubelet says it is "1.20.0"`)
	if len(n.Cluster.Requests) > 0 || n.Has(distros.StartsWell) {
		t.Errorf("it made %d requests, or still holds cloud-init back", len(n.Cluster.Requests))
	}
}

func TestAKillAtAnyStepLeavesOneRequestAndANodeThatComesUp(t *testing.T) {
	for calls, killed := 0, true; killed; calls++ {
		t.Run(fmt.Sprint("after ", calls, " calls"), func(t *testing.T) {
			n := fakenode.New(t)
			killed = n.RunKilled(calls, func(m *machine.Machine) { _ = boot.Up(context.Background(), m, n.ConfigPath()) })
			_, err := booted.Up(t, n)
			n.Must(err)
			isUp(t, n)
			if len(n.Cluster.Requests) != 1 {
				t.Errorf("it made %d requests, and the controller binds the name to the first", len(n.Cluster.Requests))
			}
		})
	}
}

func TestANodeThatHasJoinedStartsItsKubeletWithNoAPIServer(t *testing.T) {
	n := booted.New(t)
	n.Reboot()
	n.Cluster.IsDown = true
	_, err := booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), "join: reaching the API server")
	fakenode.Contains(t, n.TakeCalls(), "restart containerd.service", "restart kubelet.service", "restart nodekiln-agent.service")

	n.Cluster.IsDown = false
	_, err = booted.Up(t, n)
	n.Must(err)
	if calls := n.TakeCalls(); calls != "" {
		t.Errorf("once the API server was back, it did:\n%s", calls)
	}
}

func TestADryRunListsTheChangesAndMakesNone(t *testing.T) {
	n := fakenode.New(t)
	m := n.Machine().Dry()
	n.Must(boot.Up(t.Context(), m, n.ConfigPath()))
	fakenode.Contains(t, strings.Join(m.Changes, "\n"), "started containerd.service", "for a certificate", "started kubelet.service")
	if calls := n.TakeCalls(); calls != "" || n.Has(journal.Dir) || len(n.Network.Tables)+len(n.Cluster.Requests) > 0 {
		t.Errorf("it changed the node:\n%s", calls)
	}
}

func TestAProxyIsKeptFromTheClustersOwnAddresses(t *testing.T) {
	n := booted.New(t, func(n *fakenode.Node) {
		n.Config.Proxy = &api.Proxy{HTTPS: "http://proxy.example:3128"}
		n.Cluster.KubeletConfig += "clusterDomain: corp.example\n"
	})
	fakenode.Contains(t, n.Read(proxy.EnvironmentFile), "proxy.example", "NO_PROXY", "10.96.0.1", ".corp.example")
	isUp(t, n)
}

func TestADamagedJournalIsReplaced(t *testing.T) {
	n := booted.New(t)
	n.Write(journal.Dir+"/journal.json", "{")
	changes, err := booted.Up(t, n)
	n.Must(err)
	fakenode.Contains(t, changes, "replaced the damaged journal")
	isUp(t, n)
}

func TestRestorePutsBackWhatWasEdited(t *testing.T) {
	const file = "/etc/systemd/system/kubelet.service"
	n := booted.New(t)
	before := n.Read(file)
	n.Write(file, "edited")
	plan, err := apply.Stored(booted.Services(n), store.Current)
	n.Must(err)
	if warnings, err := plan.Restore(t.Context()); err != nil || warnings != nil || n.Read(file) != before {
		t.Errorf("got %q, %v, and the unit is:\n%s", warnings, err, n.Read(file))
	}
}

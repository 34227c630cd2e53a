package report_test

import (
	"fmt"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

func observe(t *testing.T, n *fakenode.Node) api.KilnNodeStatus {
	t.Helper()
	status, err := report.Observe(t.Context(), n.Machine(), n.Config, booted.Services(n).Journal, journal.Update{})
	n.Must(err)
	return status
}

func TestOnlyWhatRunsIsReportedAsRunning(t *testing.T) {
	n := booted.New(t)
	n.WriteProgram("/opt/cni/bin/bridge", "someone else's")
	n.Crash(containerd.Unit)
	status := observe(t, n)
	if _, runs := status.Running[api.Containerd]; runs || status.Installed[api.Containerd].Version != "2.3.6" ||
		fmt.Sprint(status.ForeignPlugins) != "[bridge]" {
		t.Errorf("got %+v", status)
	}
}

func TestDroppedPacketsAloneCauseOneReport(t *testing.T) {
	n := booted.New(t)
	m, before := n.Machine(), n.Cluster.Reports
	client, err := m.AsNode(n.Config.Cluster.Server)
	n.Must(err)
	for dropped := range int64(5) {
		status := observe(t, n)
		status.Guard.Dropped, status.Packages = dropped, n.Cluster.Record.Status.Packages
		n.Must(report.Send(t.Context(), m, client, fakenode.Name, status, report.EqualButForDropCount))
	}
	if n.Cluster.Reports != before+1 {
		t.Errorf("there were %d", n.Cluster.Reports-before)
	}
}

func TestANodeWithNoPoolRemovesOnlyItsOwnLabels(t *testing.T) {
	n := booted.New(t, func(n *fakenode.Node) {
		n.Config.Pool, n.Cluster.TokenPool, n.Config.Labels = "", "", map[string]string{"old": "a", "kept": "a"}
	})
	n.Cluster.Node.Labels["theirs"] = "a"
	n.Config.Labels = map[string]string{"kept": "b"}
	n.WriteConfig()
	if _, err := booted.Up(t, n); err != nil || fmt.Sprint(n.Cluster.Node.Labels) != "map[kept:b theirs:a]" {
		t.Errorf("they are %v: %v", n.Cluster.Node.Labels, err)
	}
}

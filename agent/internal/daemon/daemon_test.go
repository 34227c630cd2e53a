package daemon

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// start runs the daemon until the test ends.
func start(t *testing.T, n *fakenode.Node) {
	t.Helper()
	t.Setenv("NOTIFY_SOCKET", "") // the machine's own systemd must hear nothing
	n.Clock.RealWait = 5 * time.Millisecond
	var daemon sync.WaitGroup
	daemon.Go(func() {
		if err := Run(t.Context(), n.Machine(), n.ConfigPath()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(daemon.Wait)
}

func TestAnOrderThatCameDuringAnOutageIsCarriedOutAndReported(t *testing.T) {
	n := booted.New(t)
	pod := n.AddPod("app")
	n.Cluster.IsDown = true
	n.Cluster.Record.Spec.Order = &api.Order{
		ID: "1", Action: api.ActionSwitch, Components: n.Pins(fakenode.NewRelease(api.Containerd, "2.3.7")),
	}
	begin := n.Clock.Now()
	start(t, n)
	n.Await("some minutes", func() bool { return n.Clock.Since(begin) > 5*time.Minute })
	n.Do(func() { n.Cluster.IsDown = false })
	n.Await("the report", func() bool {
		report := n.Cluster.Record.Status
		return report.Progress != nil && report.Progress.Phase == api.OrderDone && report.Running[api.Containerd].Version == "2.3.7" &&
			report.OldShims != nil && report.OldShims.Pods[0] == pod.Sandbox.GetMetadata().GetUid()
	})
}

func TestAFlushedFilterIsPutBackAndTheClusterIsTold(t *testing.T) {
	n := booted.New(t)
	tables := len(n.Network.Tables)
	start(t, n)
	n.Do(func() { clear(n.Network.Tables) })
	n.Await("the repair", func() bool {
		told := strings.Contains(strings.Join(n.Cluster.Events, " "), "nodekiln_guard")
		return len(n.Network.Tables) == tables && told && n.Cluster.Record.Status.Repairs != nil
	})
	fakenode.Contains(t, fmt.Sprint(Run(t.Context(), n.Machine(), n.ConfigPath())), "another nodekiln-agent is at work")
}

func TestANodeAtRestWritesNoReport(t *testing.T) {
	n := booted.New(t)
	reports, begin := n.Cluster.Reports, n.Clock.Now()
	start(t, n)
	n.Await("an hour", func() bool { return n.Clock.Since(begin) > time.Hour })
	n.Do(func() {
		// One report holds the inventory, which the cluster lacks, and the next no longer does.
		if n.Cluster.Reports != reports+2 || len(n.Cluster.Inventories) != 1 || n.Calls != nil {
			t.Errorf("it wrote %d reports, and did %q", n.Cluster.Reports-reports, n.Calls)
		}
	})
}

func TestTheDoctorAnswersThroughTheNodeAndShowsNoSecret(t *testing.T) {
	n := booted.New(t, func(n *fakenode.Node) { n.Config.Proxy = &api.Proxy{HTTPS: "http://user:s3cret@proxy.example:3128"} })
	n.Write(spec.NodeConfigPath, n.Read(spec.NodeConfigPath)+"cloud: [http://user:s3cret@proxy.example, "+fakenode.Token+"]")
	n.Cluster.Node.Annotations = map[string]string{cluster.DoctorRequestKey: "one"}
	start(t, n)
	var text string
	n.Await("the answer", func() bool {
		answer, found := cluster.ReadDoctorAnswer(n.Cluster.Node.Annotations)
		text = fmt.Sprint(answer)
		return found
	})
	fakenode.Contains(t, text, "config", "node.yaml", "guard")
	if strings.Contains(text, "s3cret") || strings.Contains(text, fakenode.Token[7:]) {
		t.Errorf("it says %s", text)
	}
}

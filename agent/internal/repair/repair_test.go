package repair

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// rounds runs them for some time, and returns what they did.
func rounds(t *testing.T, n *fakenode.Node, r *Repairer, d time.Duration) (repairs string, last error) {
	t.Helper()
	for start := n.Clock.Now(); n.Clock.Since(start) <= d; n.Clock.Advance(10 * time.Second) {
		done, err := r.Round(t.Context())
		// systemd would run the boot steps.
		if slices.Contains(n.Calls, "restart "+systemd.UpUnit) {
			n.TakeCalls()
			_, _ = booted.Up(t, n) // each test looks at what came of it
			n.Crash(systemd.UpUnit)
		}
		for _, repair := range done {
			repairs += repair + "\n"
		}
		last = err
	}
	return repairs, last
}

// watched returns a node whose repairer has had its first round.
func watched(t *testing.T, edits ...func(*fakenode.Node)) (*fakenode.Node, *Repairer) {
	t.Helper()
	n := booted.New(t, edits...)
	r := New(n.Machine())
	if repairs, err := rounds(t, n, r, 0); repairs != "" || err != nil {
		t.Fatalf("a sound node got %q, %v", repairs, err)
	}
	return n, r
}

func TestEachKindOfDriftIsPutRightWithNoAPIServer(t *testing.T) {
	for want, damage := range map[string]func(*fakenode.Node){
		"set net/ipv4/ip_forward to 1":        func(n *fakenode.Node) { n.Write("/proc/sys/net/ipv4/ip_forward", "0") },
		"wrote /var/lib/kubelet/config.yaml":  func(n *fakenode.Node) { n.Write("/var/lib/kubelet/config.yaml", "edited") },
		"wrote /opt/nodekiln/components/runc": func(n *fakenode.Node) { n.WriteProgram(n.Current().Dir(api.Runc)+"/runc", "other") },
		"started kubelet.service":             func(n *fakenode.Node) { n.Crash(kubelet.Unit) },
		"imported registry.example/pause:1":   func(n *fakenode.Node) { n.CollectImage("registry.example/pause:1") },
		"turned swap off":                     func(n *fakenode.Node) { n.Write("/proc/swaps", "Filename\n/swap\n") },
	} {
		n, r := watched(t)
		n.Cluster.IsDown = true
		damage(n)
		repairs, err := rounds(t, n, r, 30*time.Second)
		if err != nil || !strings.HasPrefix(repairs, want) || strings.Count(repairs, "\n") != 1 {
			t.Errorf("want %q once, got %q, %v", want, repairs, err)
		}
	}
}

func TestAKubeletThatHangsIsRestartedAfterAWhile(t *testing.T) {
	n, r := watched(t)
	n.Network.HangKubelet()
	early, _ := rounds(t, n, r, hungAfter-10*time.Second)
	late, _ := rounds(t, n, r, 10*time.Second)
	if early != "" || late != "restarted kubelet.service: it had stopped answering\n" {
		t.Errorf("it did %q, and then %q", early, late)
	}
}

func TestNothingIsRepairedInTheMiddleOfASwitch(t *testing.T) {
	n, r := watched(t)
	n.Must(journal.Update{Order: "1", Phase: api.OrderSwitching}.Save(n.Machine()))
	n.Crash(kubelet.Unit)
	if repairs, err := rounds(t, n, r, time.Minute); repairs != "" || err != nil {
		t.Errorf("got %q, %v", repairs, err)
	}
}

func TestADeletedNodeRegistersAgainUnlessItsKilnNodeIsGoneToo(t *testing.T) {
	n, r := watched(t)
	n.Cluster.Node = nil
	r.SeeNode(false, nil)
	repairs, _ := rounds(t, n, r, goneFor)
	fakenode.Contains(t, repairs, "its Node had been deleted")

	n, r = watched(t)
	n.Cluster.Node, n.Cluster.Record = nil, nil
	r.SeeNode(false, nil)
	if repairs, err := rounds(t, n, r, goneFor); repairs != "" || !strings.Contains(fmt.Sprint(err), "stays out") {
		t.Errorf("got %q, %v", repairs, err)
	}
}

func TestAnExpiredCertificateRunsTheBootSteps(t *testing.T) {
	n, r := watched(t)
	n.Clock.Advance(fakenode.CertificateLasts + time.Hour)
	repairs, _ := rounds(t, n, r, 0)
	fakenode.Contains(t, repairs, "started nodekiln-up.service")
}

func TestWithNoControllerTheKubeletNoLongerRegistersWithTheStartupTaint(t *testing.T) {
	n, r := watched(t)
	r.SeeNode(true, map[string]string{cluster.ManagedKey: "false"})
	repairs, err := rounds(t, n, r, 0)
	if config := n.Read("/var/lib/kubelet/config.yaml"); repairs != "" || err != nil || strings.Contains(config, api.StartingTaint) {
		t.Errorf("got %q, %v, and:\n%s", repairs, err, config)
	}
}

func TestTheClustersDNSIsTakenOnceTheNodeMayReadIt(t *testing.T) {
	n, r := watched(t, func(n *fakenode.Node) { n.Cluster.KubeletConfig = "" })
	n.Cluster.KubeletConfig = "clusterDNS: [10.96.0.99]"
	_, err := rounds(t, n, r, firstPause)
	n.Must(err)
	fakenode.Contains(t, n.Read("/var/lib/kubelet/config.yaml"), "10.96.0.99")
}

func TestAnEditThatNeedsADrainIsCarriedOutOnceOnlyDaemonSetsAreLeft(t *testing.T) {
	n, r := watched(t)
	n.AddPod("app")
	n.AddPod("cni").OwnerKind = "DaemonSet"
	n.Config.Kubelet = api.KubeletSettings{"maxPods": []byte("7")}
	n.WriteConfig()
	_, err := booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), "kubelet.maxPods waits for a drain", "kubectl drain web-1")
	_, err = rounds(t, n, r, time.Minute)
	n.Must(err)
	fakenode.Contains(t, n.Read(fakenode.KubeletConfig), "maxPods: 50")

	n.Drain()
	_, err = rounds(t, n, r, 0)
	n.Must(err)
	fakenode.Contains(t, n.Read(fakenode.KubeletConfig), "maxPods: 7")
}

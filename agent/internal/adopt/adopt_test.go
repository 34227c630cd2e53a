package adopt

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

var options = Options{Pool: fakenode.Pool, Guard: api.RouterAdvertisements{Policy: api.GuardUplink}}

const containerdDropIn = "/etc/systemd/system/containerd.service.d/" + host.DropIn

func TestANodeIsAdoptedAndReleasedUnderItsPod(t *testing.T) {
	n := fakenode.NewKubeadm(t)
	pod := n.AddPod("app")
	n.Must(Run(t.Context(), n.Machine(), options))
	fakenode.Contains(t, n.TakeCalls(), "apt-mark hold containerd kubelet", "restart nodekiln-guard", "restart containerd",
		"restart kubelet")
	if report := n.Cluster.Record.Status; report.Image.Name != store.AdoptedName || report.OldShims == nil ||
		report.OldShims.Runc != "1.4.0" {
		t.Errorf("the report is %+v", report)
	}
	if n.Has("/var/lib/kubelet/config.yaml") || n.Has("/etc/crictl.yaml") || n.Read("/proc/sys/net/ipv4/ip_forward") != "0" {
		t.Error("it has changed a setting of the node's owner")
	}
	fakenode.Contains(t, fmt.Sprint(Run(t.Context(), n.Machine(), Options{Pool: "db"})), "was adopted into pool web")

	_, err := Release(t.Context(), n.Machine())
	n.Must(err)
	fakenode.Contains(t, n.TakeCalls(), "stop nodekiln-agent", "restart containerd", "restart kubelet", "apt-mark unhold")
	if !pod.Runs() || n.Has(containerdDropIn) || n.Has(store.ImageFile) || len(n.Network.Tables) > 0 || n.Cluster.Record.Status.Set != "" {
		t.Errorf("the pod is %+v, or something is left", pod)
	}
}

func TestAnAdoptionThatIsKilledAtAnyStepCanRunAgain(t *testing.T) {
	for calls, killed := 0, true; killed; calls++ {
		n := fakenode.NewKubeadm(t)
		pod := n.AddPod("app")
		killed = n.RunKilled(calls, func(m *machine.Machine) { _ = Run(context.Background(), m, options) })
		if err := Run(t.Context(), n.Machine(), options); err != nil || !pod.Runs() || n.Cluster.Record.Status.Set == "" {
			t.Fatalf("after %d calls, the pod is %+v: %v", calls, pod, err)
		}
	}
}

func TestEachObstacleIsNamedAndNothingIsChanged(t *testing.T) {
	const ownDropIn = "/etc/systemd/system/containerd.service.d/"
	for want, spoil := range map[string]func(*fakenode.Node){
		"kubelet.service does not run": func(n *fakenode.Node) { n.Crash(kubelet.Unit) },
		"has KillMode=mixed":           func(n *fakenode.Node) { n.Write(ownDropIn+"a.conf", "KillMode=mixed") },
		"would win over":               func(n *fakenode.Node) { n.Write(ownDropIn+"zzz.conf", "") },
		"starts a wrapper":             func(n *fakenode.Node) { n.Write(ownDropIn+"a.conf", "ExecStart=/bin/sh") },
		"2.3.9 is installed":           func(n *fakenode.Node) { n.WriteProgram("/usr/bin/containerd-shim-runc-v2", "2.3.9") },
		"would drop pod":               func(n *fakenode.Node) { n.AddPod("app").HasNoProcess = true },
		"where kubeadm has them":       func(n *fakenode.Node) { n.Write(kube.CredentialFile, "") },
		`"fedora" is not supported`:    func(n *fakenode.Node) { n.Write("/etc/os-release", "ID=fedora") },
		"bound to no pool":             func(n *fakenode.Node) { n.Cluster.Record = nil },
		"bound to pool db":             func(n *fakenode.Node) { n.Cluster.Record.Spec.Pool = "db" },
		"has BinaryName /usr/bin/runc": func(n *fakenode.Node) {
			n.Outputs["containerd config"] = "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\n" +
				"options.BinaryName = '/usr/bin/runc'"
		},
	} {
		n := fakenode.NewKubeadm(t)
		spoil(n)
		m := n.Machine()
		if err := Run(t.Context(), m, options); !strings.Contains(fmt.Sprint(err), want) || m.Changes != nil || n.Has(store.Dir) {
			t.Errorf("want %q, got %v, after %q", want, err, m.Changes)
		}
	}
}

func TestANodeWhoseServicesDoNotComeUpIsGivenBack(t *testing.T) {
	n := fakenode.NewKubeadm(t)
	n.WriteProgram("/proc/self/exe", "agent 0.1.0 "+string(fakenode.Exits))
	fakenode.Contains(t, fmt.Sprint(Run(t.Context(), n.Machine(), options)), "starting nodekiln-guard.service", "given back as it was")
	if n.Has(containerdDropIn) || n.Running(containerd.Unit) == "" {
		t.Error("the node is not as it was")
	}
}

func TestAReleaseIsRefusedIfRunningPodsWouldNotSurviveIt(t *testing.T) {
	n := fakenode.NewKubeadm(t)
	n.Must(Run(t.Context(), n.Machine(), options))
	n.WriteProgram("/usr/bin/containerd", "containerd 1.7.24")
	_, err := Release(t.Context(), n.Machine())
	fakenode.Contains(t, fmt.Sprint(err), "do not survive that step back")
}

package handoff

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

const ownSettings = "/etc/kubernetes/nodekiln.conf.d/50-nodekiln.conf"

func joined(t *testing.T) *fakenode.Node {
	t.Helper()
	n := fakenode.NewForKubeadm(t)
	n.Must(Run(t.Context(), n.Machine(), []string{"join", "--config", "a"}, func() error {
		if _, err := n.Machine().Lock(); n.Running("containerd.service") == "" || len(n.Network.Tables) == 0 ||
			!errors.Is(err, machine.ErrBusy) {
			t.Errorf("kubeadm runs with no containerd, no guard or no lock: %v", err)
		}
		return n.KubeadmJoin()
	}))
	fakenode.Contains(t, n.TakeCalls(), "restart containerd.service", "queue restart nodekiln-up.service")
	return n
}

func TestTheBootStepsTakeUpWhatKubeadmHasJoinedAndLeaveItsFiles(t *testing.T) {
	n := joined(t)
	kubeadms := func() string { return n.Read(fakenode.KubeletConfig) + n.Read("/var/lib/kubelet/kubeadm-flags.env") }
	before := kubeadms()
	_, err := booted.Up(t, n)
	if calls := n.TakeCalls(); err != nil || strings.Contains(calls, "kubelet") || booted.Services(n).Journal.Member.Name != fakenode.Name {
		t.Fatalf("got %v after:\n%s", err, calls)
	}

	n.Config.Kubelet = api.KubeletSettings{"maxPods": []byte("60")}
	n.WriteConfig()
	_, err = booted.Up(t, n)
	n.Must(err)
	fakenode.Contains(t, n.TakeCalls()+n.Read(ownSettings), "restart kubelet.service", "maxPods: 60")
	if kubeadms() != before {
		t.Errorf("kubeadm's files are now:\n%s", kubeadms())
	}
}

func TestAResetLastsAndTheMachineCanJoinAgain(t *testing.T) {
	n := joined(t)
	_, err := booted.Up(t, n)
	n.Must(err, Run(t.Context(), n.Machine(), []string{"reset"}, n.KubeadmReset))
	_, err = booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), "has yet to run")
	if n.Running("kubelet.service")+n.Running("nodekiln-agent.service") != "" || booted.Services(n).Journal.Member != nil {
		t.Error("the agent still takes it for a node")
	}
	n.Must(Run(t.Context(), n.Machine(), []string{"join"}, n.KubeadmJoin))
	_, err = booted.Up(t, n)
	n.Must(err)
}

func TestKubeadmChangesNoNodeThatTheAgentJoins(t *testing.T) {
	n := booted.New(t)
	for line, runs := range map[string]bool{
		"join a": false, "--v 5 reset": false, "upgrade node": false, "init phase certs": false,
		"version": true, "join --help": true, "config print init-defaults": true, "token create --description join": true, "": true,
	} {
		hasRun := false
		err := Run(t.Context(), n.Machine(), strings.Fields(line), func() error {
			hasRun = true
			return nil
		})
		if hasRun != runs || errors.Is(err, ErrOtherMethod) == runs {
			t.Errorf("kubeadm %s: ran %t, with %v", line, hasRun, err)
		}
	}
}

func TestSettingsThatTheKubeletWouldNotReadAreRefused(t *testing.T) {
	n := joined(t)
	n.Write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--config-dir=/etc/mine")
	n.Config.Kubelet = api.KubeletSettings{"maxPods": []byte("60")}
	n.WriteConfig()
	_, err := booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), "/etc/default/kubelet gives the kubelet a --config-dir")
}

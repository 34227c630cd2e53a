package fakenode_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// The other tests prove little unless the stand-in is as unkind as the real parts.

func TestARestartHarmsEveryPodThatIsNotFrozen(t *testing.T) {
	n := booted.New(t)
	pod := n.AddPod("app")
	n.Must(containerd.Restart(t.Context(), booted.Services(n)))
	whileFrozen := pod.Runs()
	n.Must(n.Start(containerd.Unit))
	if !whileFrozen || pod.Runs() {
		t.Errorf("it ran after a freeze: %t, and after none: %t", whileFrozen, pod.Runs())
	}
}

func TestAKilledAgentRunsNoDeferredCodeAndHoldsNoLock(t *testing.T) {
	n, cleanedUp := fakenode.New(t), false
	killed := n.RunKilled(1, func(m *machine.Machine) {
		defer func() { cleanedUp = true }()
		_, _ = m.Lock()
		_ = m.Systemd.Reload(context.Background())
		_ = m.Systemd.Reboot(context.Background())
	})
	if _, err := n.Machine().Lock(); !killed || cleanedUp || err != nil || n.TakeCalls() != "reload" {
		t.Errorf("killed: %t, cleaned up: %t, and the lock: %v", killed, cleanedUp, err)
	}
}

func TestNoAddressAnswersButThoseOfTheTest(t *testing.T) {
	n := fakenode.NewKubeadm(t)
	other := fakenode.NewVendor(t).Config.Cluster.Server
	_, errDial := n.Network.Dial(t.Context(), "tcp", strings.TrimPrefix(other, "https://"))
	_, errCluster := kube.ServerTime(t.Context(), n.Machine().Cluster, other)
	if !errors.Is(errDial, syscall.ECONNREFUSED) || !errors.Is(errCluster, syscall.ECONNREFUSED) {
		t.Errorf("got %v and %v", errDial, errCluster)
	}
}

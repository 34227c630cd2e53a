package service_test

import (
	"context"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
)

func TestAServiceRestartsOnceForEachChangeEvenAfterAKill(t *testing.T) {
	for calls, killed := 0, true; killed; calls++ {
		n := fakenode.New(t)
		ensure := func(m *machine.Machine, input string) error {
			j, err := journal.Open(m)
			if err != nil {
				return err
			}
			return service.Runner{Machine: m, Journal: j}.Ensure(context.Background(), kubelet.Unit, input)
		}
		n.Must(ensure(n.Machine(), "old"), ensure(n.Machine(), "old"))
		killed = n.RunKilled(calls, func(m *machine.Machine) { _ = ensure(m, "new") })
		n.Must(ensure(n.Machine(), "new"), ensure(n.Machine(), "new"))
		if got := n.TakeCalls(); got != "restart kubelet.service\nrestart kubelet.service" {
			t.Errorf("after %d calls, it did:\n%s", calls, got)
		}
	}
}

func TestAServiceThatStartedWithAnEditedFileIsRestarted(t *testing.T) {
	const config = "/var/lib/kubelet/config.yaml"
	n := booted.New(t)
	n.Write(config, "edited")
	n.Must(n.Start(kubelet.Unit))
	services := booted.Services(n)
	m := services.Machine
	m.Repairing = true
	n.Must(m.WriteFile(config, []byte("ours"), 0o600), services.Start(t.Context(), kubelet.Unit),
		services.StopRunning(t.Context(), kubelet.Unit, "other"))
	if got := strings.Join(m.Changes, ", "); got != "wrote "+config+", restarted kubelet.service, stopped kubelet.service" {
		t.Errorf("it %s", got)
	}
	if kept := n.Read(machine.Replaced + config); kept != "edited" {
		t.Errorf("the edit was kept as %q", kept)
	}
}

package reset

import (
	"context"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

func TestAResetThatIsKilledAtAnyStepCanRunAgainAndLeavesNoSecret(t *testing.T) {
	_, secret, _ := strings.Cut(fakenode.Token, ".")
	for calls, killed := 0, true; killed; calls++ {
		n := booted.New(t)
		n.AddPod("app")
		killed = n.RunKilled(calls, func(m *machine.Machine) { _, _ = Run(context.Background(), m) })
		_, err := Run(t.Context(), n.Machine())
		n.Must(err)
		for _, file := range []string{spec.NodeConfigPath, kube.CredentialFile, journal.Dir, "/opt/cni/bin/bridge"} {
			if n.Has(file) {
				t.Errorf("after %d calls, %s is left", calls, file)
			}
		}
		if len(n.Pods)+len(n.Network.Tables) > 0 || strings.Contains(n.Read(Retired), secret) ||
			n.Read("/proc/sys/net/ipv4/ip_forward") != "0" {
			t.Fatalf("after %d calls, the node has the pods %v, the tables %v, and:\n%s", calls, n.Pods, n.Network.Tables, n.Read(Retired))
		}
	}
}

func TestAResetKeepsAnImportThatIsNotComplete(t *testing.T) {
	n, outline := booted.New(t), store.Archive{SHA256: "a"}.Outline()
	n.Write(outline, "")
	n.Write(machine.Replaced+"/edited", "a password")
	_, err := Run(t.Context(), n.Machine())
	n.Must(err)
	if !n.Has(outline) || n.Has(machine.Replaced) {
		t.Errorf("the outline is kept: %t; an edited file is kept: %t", n.Has(outline), n.Has(machine.Replaced))
	}
}

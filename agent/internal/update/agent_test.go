package update

import (
	"context"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func TestANewAgentIsRefusedOnlyForAFaultOfItsOwn(t *testing.T) {
	for dryRun, want := range map[string]int{
		"true": exit.Done, "exit 1": exit.Failed, "kill -KILL $$": exit.Failed, "exit 2": exit.BadInput, "kill -ABRT $$": exit.BadInput,
	} {
		u, set := &Updater{machine: &machine.Machine{Root: t.TempDir(), Parts: machine.Parts{Programs: machine.HostPrograms{}}}},
			store.Set{}
		script := "#!/bin/sh\nulimit -c 0\n" + dryRun + "\n"
		if err := u.machine.WriteFile(set.Dir(api.Agent)+"/nodekiln-agent", []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := u.checkAgent(context.Background(), set); exit.Code(err) != want {
			t.Errorf("after `%s`, want code %d and got %v", dryRun, want, err)
		}
	}
}

package update

import (
	"context"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func TestANewAgentIsRefusedOnlyForAFaultOfItsOwn(t *testing.T) {
	for dryRun, want := range map[string]int{
		"true": exit.Done, "exit 1": exit.Failed, "kill -KILL $$": exit.Failed, "exit 2": exit.BadInput, "kill -ABRT $$": exit.BadInput,
	} {
		u := &Updater{machine: &machine.Machine{Root: t.TempDir(), Parts: machine.Parts{Programs: machine.HostPrograms{}}}}
		plan := &apply.Plan{Services: service.Runner{Journal: &journal.Journal{}}}
		script := "#!/bin/sh\nulimit -c 0\n" + dryRun + "\n"
		if err := u.machine.WriteFile(plan.Set.Dir(api.Agent)+"/nodekiln-agent", []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := u.checkAgent(context.Background(), apply.Change{From: plan, To: plan}); exit.Code(err) != want {
			t.Errorf("after `%s`, want code %d and got %v", dryRun, want, err)
		}
	}
}

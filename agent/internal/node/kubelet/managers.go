package kubelet

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/settings"
)

const (
	cpuState    = stateDir + "cpu_manager_state"
	memoryState = stateDir + "memory_manager_state"
	// managersMark says which settings those files were made under. It lasts for one boot, as the containers that they list do.
	managersMark = machine.Run + "/kubelet-managers"
)

// dropStaleManagerState removes a state file at which the kubelet would exit. A machine may come back from a reboot with other CPUs
// or memory, so each boot starts without.
func dropStaleManagerState(ctx context.Context, m *machine.Machine, next api.KubeletSettings, sysctls api.Sysctls) error {
	wanted := settings.ManagersOf(next)
	if wanted.Memory != "" {
		wanted.Memory += settings.HugePages(sysctls)
	}
	var made settings.Managers
	mark, _ := m.ReadFile(managersMark) // one that cannot be read counts as none
	var err error
	switch {
	case json.Unmarshal(mark, &made) != nil:
		var state systemd.State
		if state, err = m.Systemd.State(ctx, Unit); err == nil && !state.Busy {
			err = errors.Join(m.Quiet().Remove(cpuState), m.Quiet().Remove(memoryState))
		}
	case made == wanted:
		return nil
	default:
		err = dropChangedState(ctx, m, made, wanted)
	}
	if err != nil {
		return err
	}
	mark, _ = json.Marshal(wanted) // it holds only strings
	return m.Quiet().WriteFile(managersMark, mark, 0o600)
}

// dropChangedState stops the kubelet first, which would else write its files again.
func dropChangedState(ctx context.Context, m *machine.Machine, made, wanted settings.Managers) error {
	err := service.Runner{Machine: m}.StopRunning(ctx, Unit)
	if err == nil && made.CPU != wanted.CPU {
		err = m.Remove(cpuState)
	}
	if err == nil && made.Memory != wanted.Memory {
		err = m.Remove(memoryState)
	}
	return err
}

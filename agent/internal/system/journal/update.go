package journal

import (
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// updateFile has only the daemon as its writer, so it needs no lock.
const updateFile = Dir + "/update.json"

// Update is how far the daemon has come with the latest order. The sets of a switch are the store's links.
type Update struct {
	Version int            `json:"version"`
	Order   string         `json:"order,omitempty"`
	Phase   api.OrderPhase `json:"phase,omitempty"`
	Message string         `json:"message,omitempty"`
	// Failing is when passing errors began.
	Failing time.Time `json:"failing,omitzero"`
	Drained bool      `json:"drained,omitempty"`
	// Boot is the kernel's id of the boot that a switch last ran in, and Boots counts them.
	Boot  string `json:"boot,omitempty"`
	Boots int    `json:"boots,omitempty"`
	// Worked is what a canary found to work before its switch.
	Worked Worked `json:"worked,omitzero"`
	// Broken outlasts its order, until a container starts again.
	Broken string `json:"broken,omitempty"`
}

// Worked says whether a pod on the pod network started, and whether exec did.
type Worked struct {
	Pod  bool `json:"pod,omitempty"`
	Exec bool `json:"exec,omitempty"`
}

// ReadUpdate returns an empty Update on a node that has had no order.
func ReadUpdate(m *machine.Machine) (Update, error) {
	u, _, err := load[Update](m, updateFile)
	u.Version = version
	return u, err
}

// Save writes the file if it changed.
func (u Update) Save(m *machine.Machine) error {
	u.Version = version
	return save(m, updateFile, u)
}

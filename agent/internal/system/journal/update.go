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
	// Cost is what the staged set's config and packages take.
	Cost api.Cost `json:"cost,omitempty"`
	// MustReach is true if the switch could cut the node off, and the API server answered before it.
	MustReach bool `json:"mustReach,omitempty"`
	// Worked is what a canary found to work before its switch.
	Worked Worked `json:"worked,omitzero"`
	// Broken outlasts its order, until a container starts again.
	Broken string `json:"broken,omitempty"`
	// Packages is set from the start of a switch that changes any, until that has passed or they are back. It is never written through.
	Packages *PackageChange `json:"packages,omitempty"`
}

// Next begins another order, or none. What a failed rollback has left goes along.
func (u Update) Next(order string, phase api.OrderPhase) Update {
	return Update{Order: order, Phase: phase, Broken: u.Broken, Packages: u.Packages}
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

// editFile is an Update too, whose Order is the id of the set that the edit renders to. Its writer holds the machine's lock.
const editFile = Dir + "/edit.json"

// ReadEdit returns how far the latest edit of the NodeConfig has come. It is empty once that is in effect.
func ReadEdit(m *machine.Machine) (Update, error) {
	u, _, err := load[Update](m, editFile)
	return u, err
}

// SaveAsEdit writes that file.
func (u Update) SaveAsEdit(m *machine.Machine) error {
	u.Version = version
	return save(m, editFile, u)
}

// ClearEdit removes it.
func ClearEdit(m *machine.Machine) error { return m.Quiet().Remove(editFile) }

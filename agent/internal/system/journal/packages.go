package journal

import (
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// PackagesFile has only the daemon as its writer.
const PackagesFile = Dir + "/packages.json"

// Packages says what a pool's pins have done to the operating system.
type Packages struct {
	Version int `json:"version"`
	// Pin names the set that the node has taken.
	Pin string `json:"pin,omitempty"`
	// Origins holds each package that a pin has changed, by its name.
	Origins map[string]Origin `json:"origins,omitempty"`
	// Previous holds the versions from before the latest change, whose files are kept for an undo.
	Previous map[string]string `json:"previous,omitempty"`
}

// Origin is the version that the node had of its own, which is empty if it had none, and the one that a pin has put there.
type Origin struct {
	Own    string `json:"own,omitempty"`
	Placed string `json:"placed"`
}

// ReadPackages returns the zero value on a node that has taken no pin.
func ReadPackages(m *machine.Machine) (Packages, error) {
	p, _, err := load[Packages](m, PackagesFile)
	return p, err
}

// Save writes the file if it changed.
func (p Packages) Save(m *machine.Machine) error {
	p.Version = version
	return save(m, PackagesFile, p)
}

// PackageChange is all that a switch needs to change packages, and to put them back, with no network.
type PackageChange struct {
	Before Packages `json:"before"`
	After  Packages `json:"after"`
	// Moves is in the order in which they are unpacked or removed.
	Moves []Move `json:"moves,omitempty"`
	// Steps is apt's order for dpkg.
	Steps []PackageStep `json:"steps,omitempty"`
	// Edited lists the files that someone has changed, and that dpkg would overwrite.
	Edited []string `json:"edited,omitempty"`
	// Units lists the services that run a file which changes.
	Units []string `json:"units,omitempty"`
	// Reboot says why it takes one. It is empty if restarts do.
	Reboot string `json:"reboot,omitempty"`
	// Kernel is set if another one is to run.
	Kernel *KernelChange `json:"kernel,omitempty"`
	// RebootedFrom and BackFrom are the boots that asked for a reboot, on the way there and on the way back.
	RebootedFrom string `json:"rebootedFrom,omitempty"`
	BackFrom     string `json:"backFrom,omitempty"`
}

// Move changes one package. From is empty for a new one, and To for one that goes.
type Move struct {
	Name string `json:"name"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// File holds To, and Back holds From.
	File string `json:"file,omitempty"`
	Back string `json:"back,omitempty"`
}

// PackageAction is one of dpkg's.
type PackageAction string

// The actions.
const (
	Unpack    PackageAction = "--unpack"
	Configure PackageAction = "--configure"
	Remove    PackageAction = "--remove"
)

// PackageStep is one run of dpkg.
type PackageStep struct {
	Action   PackageAction `json:"action"`
	Packages []string      `json:"packages"`
}

// KernelChange names two kernels by their releases.
type KernelChange struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Trial is how long To has to bring a healthy node.
	Trial time.Duration `json:"trial"`
	// Modules names those that DKMS has built for From.
	Modules []string `json:"modules,omitempty"`
}

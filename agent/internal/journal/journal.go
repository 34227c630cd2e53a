// Package journal keeps the little that the agent cannot read off the machine. It holds no secret.
package journal

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/exit"
)

const (
	// Dir holds the agent's state.
	Dir     = "/var/lib/nodekiln"
	file    = Dir + "/journal.json"
	version = 1
)

// Journal is the content of the file.
type Journal struct {
	Version int `json:"version"`
	// Member is set once the node has a certificate.
	Member *Member `json:"member,omitempty"`
	// Instance is what a cloud last said of this machine.
	Instance *Instance `json:"instance,omitempty"`
	// Units maps a service to the digest of the inputs that it was last started with.
	Units map[string]string `json:"units"`
	// CNI is the digest of the component that /opt/cni/bin was last filled from.
	CNI string `json:"cni,omitempty"`
	// Labels are the keys that a node with no pool has put on its own Node.
	Labels []string `json:"labels,omitempty"`
	// Boot is the kernel's id of the boot that Steps describes.
	Boot  string          `json:"boot,omitempty"`
	Steps map[string]Step `json:"steps"`

	machine *machine.Machine
}

// Member says how the node joined.
type Member struct {
	Name string `json:"name"`
	Pool string `json:"pool,omitempty"`
	// Trust is the digest of the CA or the pin that the config had.
	Trust string `json:"trust"`
	// DNS is what the cluster said of its own. It is nil until the cluster has answered.
	DNS *DNS `json:"dns,omitempty"`
	// Proven is true if the controller knows which instance this is, and so approves serving certificates.
	Proven bool `json:"proven,omitempty"`
}

// Instance is a cloud's machine, in the words of that cloud's controller manager.
type Instance struct {
	Cloud      api.Platform `json:"cloud"`
	Name       string       `json:"name"`
	ProviderID string       `json:"providerID"`
	Region     string       `json:"region"`
	Zone       string       `json:"zone"`
	Type       string       `json:"type"`
	// Environment names one of Azure's clouds.
	Environment string `json:"environment,omitempty"`
	// Boot is the boot in which this was read.
	Boot string `json:"boot"`
}

// DNS is a cluster's resolver, under the kubelet's names.
type DNS struct {
	Servers []string `json:"clusterDNS,omitempty"`
	Domain  string   `json:"clusterDomain,omitempty"`
}

// State is where a step stands.
type State string

// The states.
const (
	Pending  State = "pending"
	Done     State = "done"
	Retrying State = "retrying"
	Failed   State = "failed"
)

// Step is a step's latest outcome, and when that first came about.
type Step struct {
	State State     `json:"state"`
	Since time.Time `json:"since,omitzero"`
	Error string    `json:"error,omitempty"`
}

// Open reads the journal, and forgets the steps of earlier boots.
func Open(m *machine.Machine) (*Journal, error) {
	j := &Journal{Version: version, machine: m}
	if err := load(m, file, j, &j.Version); err != nil {
		return nil, err
	}
	boot, err := m.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("reading the boot's id: %w", err)
	}
	if id := strings.TrimSpace(string(boot)); j.Boot != id || j.Steps == nil {
		j.Boot, j.Steps = id, map[string]Step{}
	}
	if j.Units == nil {
		j.Units = map[string]string{}
	}
	return j, nil
}

// load leaves into as it is if there is no file. found points at its version.
func load[T Journal | Update](m *machine.Machine, name string, into *T, found *int) error {
	text, err := m.ReadFile(name)
	if err != nil {
		return fmt.Errorf("reading the journal: %w", err)
	} else if text == nil {
		return nil
	}
	if err := json.Unmarshal(text, into); err != nil {
		return exit.Refuse("%s is damaged: %w; remove it, and the agent makes a new one", name, err)
	} else if *found != version {
		return exit.Refuse("%s has version %d, which this agent cannot read; use the agent that wrote it", name, *found)
	}
	return nil
}

// Save writes the journal if it changed.
func (j *Journal) Save() error { return save(j.machine, file, *j) }

func save[T Journal | Update](m *machine.Machine, name string, content T) error {
	text, err := json.MarshalIndent(content, "", "  ")
	if err != nil {
		return fmt.Errorf("encoding the journal: %w", err)
	}
	// The journal follows other changes, and is not worth listing beside them.
	quiet := machine.Machine{Root: m.Root}
	return quiet.WriteFile(name, text, 0o600)
}

// Record saves a step's outcome.
func (j *Journal) Record(name string, outcome error) error {
	step := Step{State: Done}
	if outcome != nil {
		step = Step{State: Retrying, Error: outcome.Error()}
		if exit.Code(outcome) == exit.BadInput {
			step.State = Failed
		}
	}
	if old := j.Steps[name]; old.State != step.State || old.Error != step.Error {
		step.Since = time.Now().UTC().Truncate(time.Second)
		j.Steps[name] = step
	}
	return j.Save()
}

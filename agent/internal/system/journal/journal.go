// Package journal keeps the little that the agent cannot read off the machine. It holds no secret.
package journal

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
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
	// Member is set once the node has a credential.
	Member *Member `json:"member,omitempty"`
	// Instance is what a cloud last said of this machine.
	Instance *Instance `json:"instance,omitempty"`
	// Units maps a service to the digest of the inputs that it was last started with.
	Units map[string]string `json:"units"`
	// CNI is the digest of the component that /opt/cni/bin was last filled from.
	CNI string `json:"cni,omitempty"`
	// Labels are the keys that a node with no pool has put on its own Node.
	Labels []string `json:"labels,omitempty"`
	// Applied is the digest of the NodeConfig file that the kubelet was last started for.
	Applied string `json:"applied,omitempty"`
	// Boot is the kernel's id of the boot that Steps describes.
	Boot  string          `json:"boot,omitempty"`
	Steps map[string]Step `json:"steps"`

	// Damaged is true if the file could not be read. The next Save replaces it.
	Damaged bool `json:"-"`

	machine *machine.Machine
	// saved is what the file has of all that outlasts a boot.
	saved string
}

// Member says how the node joined.
type Member struct {
	Name   string         `json:"name"`
	Method api.JoinMethod `json:"method,omitempty"`
	// Pool is the one that the config named.
	Pool string `json:"pool,omitempty"`
	// Enrolled is the pool that has taken a node which EKS or kubeadm admitted. NoPool says why none has.
	Enrolled string `json:"enrolled,omitempty"`
	NoPool   string `json:"noPool,omitempty"`
	// Trust is the digest of the CA or the pin that the config had.
	Trust string `json:"trust"`
	// DNS is what the cluster said of its own. It is nil until the cluster has answered.
	DNS *DNS `json:"dns,omitempty"`
	// Service holds the addresses of the kubernetes Service, on a node that has a proxy.
	Service []string `json:"service,omitempty"`
	// Proven is true if the controller knows which instance this is, and so approves serving certificates.
	Proven bool `json:"proven,omitempty"`
	// Left is true once the Node has said that no controller looks after it.
	Left bool `json:"left,omitempty"`
}

// Enrols is true for a node that asks for its pool once it has joined, since its pool did not admit it.
func (m *Member) Enrols() bool { return m != nil && m.Method != api.JoinByToken }

// InPool returns the pool that the node is in, or was in before it left.
func (m *Member) InPool() string {
	if m.Enrols() {
		return m.Enrolled
	}
	return m.Pool
}

// Managed reports whether there is a KilnNode to report to.
func (m *Member) Managed() bool { return m != nil && m.InPool() != "" && !m.Left }

// Instance is a cloud's machine, in the words of that cloud's controller manager.
type Instance struct {
	Cloud      api.Cloud `json:"cloud"`
	Name       string    `json:"name"`
	ProviderID string    `json:"providerID"`
	Region     string    `json:"region"`
	Zone       string    `json:"zone"`
	Type       string    `json:"type"`
	// Environment names one of Azure's clouds.
	Environment string `json:"environment,omitempty"`
	// EKS is set on a node of EKS.
	EKS *EKSInstance `json:"eks,omitempty"`
	// Boot is the boot in which this was read.
	Boot string `json:"boot"`
}

// EKSInstance is what a node of EKS needs beyond the rest of Instance.
type EKSInstance struct {
	// Name is the one that EKS knows the machine by.
	Name string `json:"name"`
	// Address is the machine's, in the cluster's family.
	Address string `json:"address"`
	// MaxPods is how many pods a machine of that Type has addresses for.
	MaxPods int32  `json:"maxPods"`
	Type    string `json:"type"`
}

// DNS is a cluster's resolver, under the kubelet's names.
type DNS struct {
	Servers []string `json:"clusterDNS,omitempty"`
	Domain  string   `json:"clusterDomain,omitempty"`
}

// ConfigStep is the name of the step that reads the config and applies an edit of it, which comes before the others.
const ConfigStep = "config"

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
	// Seconds is how long the try took that brought it about.
	Seconds float64 `json:"seconds,omitempty"`
	// LastError is the one before a success.
	LastError string `json:"lastError,omitempty"`
}

// Open reads the journal, and forgets the steps of earlier boots.
func Open(m *machine.Machine) (*Journal, error) {
	stored, damaged, err := load[Journal](m, file)
	if err != nil {
		return nil, err
	}
	j := &stored
	j.Version, j.Damaged, j.machine = version, damaged, m
	id, err := m.BootID()
	if err != nil {
		return nil, err
	}
	if j.Boot != id || j.Steps == nil {
		j.Boot, j.Steps = id, map[string]Step{}
	}
	if j.Units == nil {
		j.Units = map[string]string{}
	}
	j.saved = j.persistentPart()
	return j, nil
}

// load takes a file that is missing or damaged for an empty one: the agent can find out again all that it held.
func load[T Journal | Update | Repairs | Packages](m *machine.Machine, name string) (content T, damaged bool, err error) {
	content, damaged, err = read[T](m, name)
	if kept, _ := m.ReadFile(name + keptSuffix); kept != nil && (damaged || err != nil) {
		return read[T](m, name+keptSuffix)
	}
	return content, damaged, err
}

func read[T Journal | Update | Repairs | Packages | FirstJoin](m *machine.Machine, name string) (content T, damaged bool, err error) {
	text, err := m.ReadFile(name)
	if err != nil {
		return content, false, fmt.Errorf("reading the journal: %w", err)
	} else if text == nil {
		return content, false, nil
	}
	var head struct{ Version int }
	if json.Unmarshal(text, &head) == nil && head.Version > version {
		return content, false,
			exit.Refuse("%s has version %d, which this agent cannot read; use the agent that wrote it", name, head.Version)
	}
	damaged = head.Version != version || json.Unmarshal(text, &content) != nil
	if damaged {
		content = *new(T)
	}
	return content, damaged, nil
}

// Save writes the journal if it changed. Where only this boot's record has, a failure is none: a node with a full disk must still start.
func (j *Journal) Save() error {
	lasting := j.persistentPart()
	if err := save(j.machine, file, *j); err != nil && lasting != j.saved {
		return err
	}
	j.saved = lasting
	return nil
}

func (j *Journal) persistentPart() string {
	kept := *j
	kept.Boot, kept.Steps = "", nil
	if j.Instance != nil {
		kept.Instance = new(*j.Instance)
		kept.Instance.Boot = ""
	}
	text, _ := json.Marshal(kept) // save reports what does not encode
	return string(text)
}

func save[T Journal | Update | Repairs | Packages | FirstJoin](m *machine.Machine, name string, content T) error {
	text, err := json.MarshalIndent(content, "", "  ")
	if err != nil {
		return fmt.Errorf("encoding the journal: %w", err)
	}
	// The journal follows other changes, and is not worth listing beside them.
	return m.Quiet().WriteFile(name, text, 0o600)
}

// Record saves a step's outcome.
func (j *Journal) Record(name string, outcome error, took time.Duration) error {
	old, step := j.Steps[name], Step{State: Done}
	if outcome == nil {
		step.LastError = old.Error
	} else if step = (Step{State: Retrying, Error: outcome.Error()}); exit.Code(outcome) == exit.BadInput {
		step.State = Failed
	}
	if old.State != step.State || old.Error != step.Error {
		step.Since, step.Seconds = j.machine.Clock.Now().UTC().Truncate(time.Second), float64(max(took.Milliseconds(), 1))/1000
		j.Steps[name] = step
	}
	return j.Save()
}

// Digest names a config, for Applied.
func Digest(config *api.NodeConfig) string {
	text, _ := json.Marshal(config) // it was decoded from JSON
	return fetch.Sum(text)
}

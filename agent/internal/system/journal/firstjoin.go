package journal

import (
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

const firstJoinFile = Dir + "/first-join.json"

// FirstJoin is what was settled when the node joined. An adopted node has none, nor has one that joined with agent 0.1.0,
// and so both keep the defaults that they had. It is a file of its own, since that agent drops what it does not know.
type FirstJoin struct {
	Version int `json:"version"`
	// Kubelet is what the node has taken of the cluster's kubelet-config. It is nil until the cluster has answered.
	Kubelet api.KubeletSettings `json:"kubelet,omitzero"`
	// NICs holds the MACs of the NICs that the machine had.
	NICs []string `json:"nics,omitempty"`
}

// ReadFirstJoin returns nil if there is none. A damaged one counts as empty.
func ReadFirstJoin(m *machine.Machine) (*FirstJoin, error) {
	first, damaged, err := read[FirstJoin](m, firstJoinFile)
	if err != nil || first.Version == 0 && !damaged {
		return nil, err
	}
	return &first, nil
}

// Save writes it, if it changed.
func (f *FirstJoin) Save(m *machine.Machine) error {
	f.Version = version
	return save(m, firstJoinFile, *f)
}

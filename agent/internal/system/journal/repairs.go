package journal

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

const (
	// repairsFile has only the daemon as its writer.
	repairsFile = Dir + "/repairs.json"
	// maxRepairs is what a KilnNode holds.
	maxRepairs = 8
)

// Repairs is the content of the file.
type Repairs struct {
	Version int `json:"version"`
	api.Repairs
}

// ReadRepairs returns nil on a node that has needed none.
func ReadRepairs(m *machine.Machine) (*api.Repairs, error) {
	stored, _, err := load[Repairs](m, repairsFile)
	if stored.Count == 0 {
		return nil, err
	}
	return &stored.Repairs, nil
}

// AddRepairs counts them all, and keeps the latest.
func AddRepairs(m *machine.Machine, repairs []string) error {
	stored, _, err := load[Repairs](m, repairsFile)
	if err != nil {
		return err
	}
	for _, what := range repairs {
		stored.Latest = append(stored.Latest, api.Repair{Time: metav1.NewTime(m.Clock.Now()), What: fmt.Sprintf("%.256s", what)})
	}
	stored.Version, stored.Count, stored.Latest = version, stored.Count+int64(len(repairs)),
		stored.Latest[max(0, len(stored.Latest)-maxRepairs):]
	return save(m, repairsFile, stored)
}

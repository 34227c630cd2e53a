package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

const discovered = `# The machine booted with no NodeConfig, so nodekiln-agent wrote this one. You may add to it.
apiVersion: ` + api.Version + `
kind: NodeConfig
cluster: {from: %s}
`

// Discover gives a machine that has no NodeConfig one, if its user data is for nodeadm or its image has kubeadm.
func Discover(ctx context.Context, m *machine.Machine, configPath string) error {
	if _, err := os.Lstat(configPath); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if cloud.Is(m, api.CloudAWS) {
		if found, err := isForNodeadm(ctx, m); err != nil {
			return err
		} else if found {
			return create(m, configPath, api.FromNodeadm)
		}
	}
	set, _, err := m.Store().Current()
	if _, has := set.Components[api.Kubeadm]; err != nil || !has {
		return err
	}
	return create(m, configPath, api.FromKubeadm)
}

// create never replaces a file, since a script may write one at any moment.
func create(m *machine.Machine, configPath string, from api.ClusterSource) error {
	temporary := fmt.Sprint(configPath, ".", os.Getpid())
	defer os.Remove(temporary)
	err := place.File(temporary, strings.NewReader(fmt.Sprintf(discovered, from)), 0o600)
	if err == nil {
		err = m.Do("wrote "+configPath, func() error { return os.Link(temporary, configPath) })
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("writing %s: %w", configPath, err)
	}
	return nil
}

// Package applied reads the config that a node runs on. That is its current set's, which may not be what its NodeConfig file says.
package applied

import (
	"errors"
	"maps"

	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/source"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// ErrNone says that no config has been applied to the machine.
var ErrNone = errors.New("the node has no config yet")

// Load returns the set that a link picks, and what it was rendered from.
func Load(m *machine.Machine, link string) (store.Set, render.Config, error) {
	set, _, err := m.Store().Linked(link)
	switch {
	case err != nil:
		return set, render.Config{}, err
	case set.Config[render.EnvironmentFile] == "":
		return set, render.Config{}, ErrNone
	case set.Config[render.NodeFile] == "":
		if err := complete(m, set); err != nil {
			return set, render.Config{}, err
		}
	}
	config, err := render.ConfigOf(set)
	return set, config, err
}

// complete migrates a set of agent 0.1.0, which left the NodeConfig and the kubelet's config in their own files.
func complete(m *machine.Machine, set store.Set) error {
	node, _, err := spec.LoadNodeConfig(m.Path(spec.NodeConfigPath))
	if err != nil {
		return err
	}
	maps.Copy(set.Config, render.Config{Node: node}.Files())
	if set.Config[render.ConfigFile] == "" {
		return nil // the node was adopted
	}
	text, err := m.ReadFile(kubelet.ConfigFile)
	set.Config[render.KubeletFile] = string(text)
	return err
}

// Config returns the current set's config with the pool's merged in or, on a machine that has none, the file's.
func Config(m *machine.Machine, file string) (*api.NodeConfig, error) {
	if _, config, err := Load(m, store.Current); err == nil {
		return config.Merged(), nil
	}
	return source.Load(m, file)
}

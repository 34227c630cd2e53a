package render

import (
	"cmp"
	"encoding/json"
	"fmt"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/settings"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Config is what users have set for one node.
type Config struct {
	Node *api.NodeConfig
	// Pool is nil while the node has no config of its pool.
	Pool *api.PoolConfig
}

// noToken stands in a set for the token, which only the NodeConfig's own file holds.
const noToken = "000000.0000000000000000"

// Merged returns what the node acts on.
func (c Config) Merged() *api.NodeConfig { return settings.Overlay(c.Node, c.Pool) }

// ContainerdLayers returns the node's settings, and then the pool's.
func (c Config) ContainerdLayers() []api.ContainerdSettings {
	return []api.ContainerdSettings{c.Node.Containerd, cmp.Or(c.Pool, &api.PoolConfig{}).Containerd}
}

// Files returns the config as a set holds it.
func (c Config) Files() map[string]string {
	node := *c.Node
	if node.Cluster.Token != "" {
		node.Cluster.Token = noToken
	}
	files := map[string]string{NodeFile: encode(node)}
	if c.Pool != nil {
		pool := *c.Pool
		pool.Signature = ""
		files[PoolFile] = encode(pool)
	}
	return files
}

func encode[T api.NodeConfig | api.PoolConfig](config T) string {
	text, _ := json.MarshalIndent(config, "", "  ") // it was decoded from JSON
	return string(spec.ForYAML(text)) + "\n"
}

// ConfigOf returns what a set was rendered from. It checks nothing, since a later agent's rules must not stop a node that runs.
func ConfigOf(set store.Set) (c Config, err error) {
	err = json.Unmarshal([]byte(set.Config[NodeFile]), &c.Node)
	if pool := set.Config[PoolFile]; pool != "" && err == nil {
		err = json.Unmarshal([]byte(pool), &c.Pool)
	}
	if err != nil {
		return c, fmt.Errorf("reading the config of set %s: %w", set.ID(), err)
	}
	return c, nil
}

// KubeletOf returns a set's whole config for the kubelet. It is empty on an adopted node.
func KubeletOf(set store.Set) (kubelet api.KubeletSettings) {
	text, _ := yaml.YAMLToJSON([]byte(set.Config[KubeletFile])) // the agent wrote it
	_ = json.Unmarshal(text, &kubelet)
	return kubelet
}

package spec

import "github.com/nodekiln/nodekiln/api"

// NodeConfigPath is where a node keeps its config.
const NodeConfigPath = "/etc/nodekiln/node.yaml"

// LoadNodeConfig reads a file's one NodeConfig.
func LoadNodeConfig(path string) (*api.NodeConfig, api.Document, error) {
	return Load[*api.NodeConfig](path)
}

package spec

import "github.com/nodekiln/nodekiln/api"

// NodeConfigPath is where a node keeps its config.
const NodeConfigPath = "/etc/nodekiln/node.yaml"

// LoadNodeConfig reads a NodeConfig, and refuses fields that the agent cannot act on.
func LoadNodeConfig(path string) (*api.NodeConfig, api.Document, error) {
	config, doc, err := Load[*api.NodeConfig](path)
	if err != nil {
		return nil, doc, err
	}
	var problems api.Problems
	if config.Cloud != "" && config.Cloud != "none" {
		problems = append(problems, doc.Problem("cloud", "this release cannot read a cloud's metadata", "use `cloud: none`, which joins by token under the host's name"))
	}
	if config.Proxy != nil {
		problems = append(problems, doc.Problem("proxy", "this release cannot use a proxy", "remove it"))
	}
	if problems != nil {
		return nil, doc, problems
	}
	return config, doc, nil
}

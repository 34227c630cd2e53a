// Package userdata wraps a NodeConfig for a machine's first boot.
package userdata

import (
	"fmt"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

type cloudConfig struct {
	WriteFiles []file `json:"write_files"`
}

type file struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Content     string `json:"content"`
}

// CloudInit returns a cloud-config that only writes the file. The image's own
// units start the agent, so cloud-init never waits for a join.
func CloudInit(config *api.NodeConfig) ([]byte, error) {
	content, err := spec.Encode(config)
	if err != nil {
		return nil, fmt.Errorf("encoding the NodeConfig: %w", err)
	}
	text, err := yaml.Marshal(cloudConfig{[]file{{Path: spec.NodeConfigPath, Permissions: "0600", Content: string(content)}}})
	if err != nil {
		return nil, fmt.Errorf("encoding the cloud-config: %w", err)
	}
	return append([]byte("#cloud-config\n"), text...), nil
}

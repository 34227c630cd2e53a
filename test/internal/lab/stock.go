package lab

import (
	"maps"
	"slices"

	"github.com/nodekiln/nodekiln/api"
)

// Stock is the example with every input on a server of the lab.
type Stock struct {
	Project Project
	// Image is the sandbox image, which also serves as a workload.
	Image string
	// Flags go to `nodekiln userdata`.
	Flags []string

	mirrors map[string][]string
}

// NewStock has no lock.
func NewStock(t T, edits ...func(*api.Image)) Stock {
	t.Helper()
	// The builder reaches the first registry. To a node that address is its own, so it needs the mirror.
	registry, _ := StartRegistry(t, "127.0.0.1", "pause:1")
	mirror, _ := StartRegistry(t, Gateway, "pause:1")
	url := ServeFolder(t, work())
	s := Stock{
		Image: registry + "/pause:1", mirrors: map[string][]string{registry: {"http://" + mirror}},
		Flags: []string{"--stock", "image.yaml", "--agent-url", url + "/bin/nodekiln-agent"},
	}
	s.Project = NewProject(t, append([]func(*api.Image){func(image *api.Image) {
		image.SandboxImage, image.Images, image.Packages = s.Image, nil, nil
		for name, pin := range image.Components {
			image.Components[name] = api.Component{Version: pin.Version, URL: url + "/" + pin.URL}
		}
	}}, edits...)...).OwnCache(t)
	return s
}

// Mirror returns the URL of the registry that nodes pull from.
func (s Stock) Mirror() string { return slices.Collect(maps.Values(s.mirrors))[0][0] }

// Config is ContainerConfig with the mirror.
func (s Stock) Config(join api.Cluster) *api.NodeConfig {
	config := ContainerConfig(join, "")
	config.Containerd.Mirrors = s.mirrors
	return config
}

// Package render turns an image, a NodeConfig and components into a set. It reads no file and changes nothing.
package render

import (
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// Where a node has what containerd's config names.
const (
	Socket    = "/run/containerd/containerd.sock"
	Endpoint  = "unix://" + Socket
	PluginDir = "/opt/cni/bin"
	HostsDir  = "/etc/containerd/certs.d"
)

// The files of a set that containerd.service reads.
const (
	ConfigFile      = "containerd.toml"
	EnvironmentFile = "containerd.env"
)

// Managed returns the set with the whole config for its containerd.
func Managed(set store.Set, image store.Image, settings api.ContainerdSettings) (store.Set, error) {
	config, err := containerdConfig(set.Components[api.Containerd].Version, image.Sandbox(), settings)
	set.Config = map[string]string{
		ConfigFile:      config,
		EnvironmentFile: environment(set, "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
	}
	return set, err
}

// Adopted leaves containerd's config to the machine's owner.
func Adopted(set store.Set, adoption *store.Adoption) (store.Set, error) {
	if adoption.PluginDir != PluginDir && set.Components[api.CNI].SHA256 != adoption.Plugins {
		return set, exit.Refuse("this node's containerd takes its CNI plugins from %s, where no pin reaches; "+
			"remove the pin of cni, or release the node, point it at %s and adopt it again", adoption.PluginDir, PluginDir)
	}
	set.Config = map[string]string{EnvironmentFile: environment(set, adoption.Path)}
	return set, nil
}

// environment puts the current set on the PATH, where shims and wrappers such as NVIDIA's find runc.
func environment(set store.Set, systemPath string) string {
	return "PATH=" + set.Dir(api.Containerd) + ":" + store.Current + ":" + systemPath + "\n"
}

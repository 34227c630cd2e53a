// Package render turns an image, a config and components into a set. It reads no file and changes nothing.
package render

import (
	"io/fs"
	"strings"
	"sync"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units"
)

// Endpoint is where the kubelet and crictl reach containerd.
const Endpoint = "unix://" + runtimeconfig.Socket

// The files of a set.
const (
	// ConfigFile and EnvironmentFile are read by containerd.service.
	ConfigFile      = "containerd.toml"
	EnvironmentFile = "containerd.env"
	// KubeletFile and CAsFile are copied to where their readers look.
	KubeletFile = "kubelet.yaml"
	CAsFile     = "trusted-cas.pem"
	// NodeFile and PoolFile hold the Config that the set was rendered from.
	NodeFile = "node.json"
	PoolFile = "pool.json"
	// UnitsFile makes a set differ when a new agent brings other units.
	UnitsFile = "units.sha256"
)

// Managed returns the set with the whole config for its containerd and its kubelet.
func Managed(set store.Set, image store.Image, config Config, facts Facts) (store.Set, error) {
	kubelet, err := kubeletConfig(config.Merged(), facts)
	if err != nil {
		return set, err
	}
	return withServices(set, image, config, kubelet)
}

// ForKubeadm is Managed, but the kubelet's file holds only the users' settings. The kubelet lays those over kubeadm's.
func ForKubeadm(set store.Set, image store.Image, config Config) (store.Set, error) {
	kubelet, err := kubeletDropIn(config.Merged().Kubelet)
	if err != nil {
		return set, err
	}
	return withServices(set, image, config, kubelet)
}

func withServices(set store.Set, image store.Image, config Config, kubelet []byte) (store.Set, error) {
	layers := append([]api.ContainerdSettings{image.Handlers()}, config.ContainerdLayers()...)
	runtime, err := runtimeconfig.Render(set.Components[api.Containerd].Version, image.Sandbox(), layers...)
	if err != nil {
		return set, exit.Refuse("containerd.config %w", err)
	}
	set = withCommonFiles(set, config, "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	set.Config[ConfigFile], set.Config[KubeletFile] = runtime, string(kubelet)
	return set, nil
}

// Adopted leaves the config of containerd and the kubelet to the machine's owner.
func Adopted(set store.Set, adoption *store.Adoption, config Config) (store.Set, error) {
	if adoption.PluginDir != runtimeconfig.PluginDir && set.Components[api.CNI].SHA256 != adoption.Plugins {
		return set, exit.Refuse("this node's containerd takes its CNI plugins from %s, where no pin reaches; "+
			"remove the pin of cni, or release the node, point it at %s and adopt it again", adoption.PluginDir, runtimeconfig.PluginDir)
	}
	if pool := config.Pool; pool != nil && (len(pool.Kubelet) > 0 || !pool.Containerd.IsZero()) {
		return set, exit.Refuse("this node was adopted, so another tool owns its kubelet's and containerd's settings; " +
			"take kubelet and containerd out of spec.config")
	}
	return withCommonFiles(set, config, adoption.Path), nil
}

func withCommonFiles(set store.Set, config Config, systemPath string) store.Set {
	set.Config = config.Files()
	// The current set is on the PATH, where shims and wrappers such as NVIDIA's find runc.
	dirs := []string{set.Dir(api.Containerd), store.Current}
	for _, name := range api.Runtimes(set.Components) {
		dirs = append(dirs, store.RuntimeDir(name))
	}
	set.Config[EnvironmentFile] = "PATH=" + strings.Join(append(dirs, systemPath), ":") + "\n"
	set.Config[UnitsFile] = unitsDigest()
	if bundles := config.Merged().TrustedCAs; len(bundles) > 0 {
		set.Config[CAsFile] = strings.Join(bundles, "\n") + "\n"
	}
	return set
}

var unitsDigest = sync.OnceValue(func() string {
	var all []byte
	names, _ := fs.Glob(units.Files(), "etc/systemd/system/*") // they are embedded
	for _, name := range names {
		text, _ := fs.ReadFile(units.Files(), name)
		all = append(all, text...)
	}
	return fetch.Sum(all) + "\n"
})

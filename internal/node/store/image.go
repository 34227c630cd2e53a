package store

import (
	"fmt"
	"os"

	"github.com/nodekiln/nodekiln/api"
)

// ImageFile is where the builder describes a disk to its agent.
const ImageFile = Dir + "/image.json"

// Image is the content of ImageFile.
type Image struct {
	api.BootImage

	// Archives holds the sandbox image, then the preloaded ones.
	Archives []Archive `json:"archives"`
	// TrustedKeys must sign each component that a pool orders.
	TrustedKeys []string   `json:"trustedKeys,omitempty"`
	Providers   []Provider `json:"credentialProviders,omitempty"`
	// Runtimes holds the handler of each runtime in the image's set.
	Runtimes map[string]Runtime `json:"runtimes,omitempty"`
	// PlacedPlugins is the digest of the CNI plugins that the build has copied to where containerd finds them.
	PlacedPlugins string `json:"placedPlugins,omitempty"`
	// Adopted is set on a machine that another tool set up. Its one archive only names the sandbox image that it had.
	Adopted *Adoption `json:"adopted,omitempty"`
}

// Runtime says how containerd starts a runtime.
type Runtime struct {
	Type string `json:"type"`
	// Entry is the shim or, for the default shim, the program that it calls.
	Entry string `json:"entry"`
}

// RuntimeDir returns the link to the current release of a runtime. Through it, a patch takes effect with no restart.
func RuntimeDir(name api.ComponentName) string { return Current + "/" + string(name) }

// Handlers returns the runtimes as containerd's settings.
func (i Image) Handlers() api.ContainerdSettings {
	handlers := map[string]api.RuntimeHandler{}
	for name, runtime := range i.Runtimes {
		handler := api.RuntimeHandler{Type: runtime.Type}
		if runtime.Type == api.RuncShim {
			handler.Binary = RuntimeDir(api.RuntimeOf(name)) + "/" + runtime.Entry
		}
		handlers[name] = handler
	}
	return api.ContainerdSettings{Runtimes: handlers}
}

// CheckRuntime returns an error if an unpacked runtime lacks the program that its handler starts.
func (s Store) CheckRuntime(image Image, name api.ComponentName, digest string) error {
	entry := image.Runtimes[name.Handler()].Entry
	if _, err := os.Stat(s.Path(ComponentDir(name, digest) + "/" + entry)); err != nil {
		return fmt.Errorf("the file of %s holds no program %s", name, entry)
	}
	return nil
}

// AdoptedName is what such a machine reports as the name of its image.
const AdoptedName = "adopted"

// Adoption is how a machine ran its services before.
type Adoption struct {
	// Containerd and Kubelet are the commands of their units, with variables as they were written.
	Containerd []string `json:"containerd"`
	Kubelet    []string `json:"kubelet"`
	// Programs holds the paths of the machine's own containerd, runc and kubelet.
	Programs map[api.ComponentName]string `json:"programs"`
	// Path is containerd's PATH, and ConfigFile its config, unless that is the default one.
	Path       string `json:"path"`
	ConfigFile string `json:"configFile,omitempty"`
	// PluginDir is where containerd looks first for CNI plugins, and Plugins the digest of those that were there.
	PluginDir string `json:"pluginDir"`
	Plugins   string `json:"plugins"`
	// Held lists the packages that were not on hold before.
	Held []string `json:"held,omitempty"`
}

// ProviderDir holds the credential providers. They belong to the image, and to no set.
const ProviderDir = Dir + "/credential-providers"

// Provider says how the kubelet calls one of them.
type Provider struct {
	Name        api.ComponentName `json:"name"`
	MatchImages []string          `json:"matchImages"`
	Args        []string          `json:"args,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
}

// Archive is a file of container images.
type Archive struct {
	SHA256 string `json:"sha256"`
	// Names are the references that containerd gives its images.
	Names []string `json:"names"`
	// Pull is true where there is no file, as on a stock image. SHA256 is then that of the one image's manifest.
	Pull bool `json:"pull,omitempty"`
}

// Path returns the archive's place, as a node sees it.
func (a Archive) Path() string { return Dir + "/images/" + a.SHA256 + ".tar" }

// UnpackedDir holds what a build has done ahead of a node's first import. Only root may enter it, since images hold setuid programs.
const UnpackedDir = "/var/cache/nodekiln-agent/unpacked"

// Outline returns the place of the archive less its layers. It exists only if the build has unpacked them all.
func (a Archive) Outline() string { return UnpackedDir + "/" + a.SHA256 + ".tar" }

// UnpackedLayer returns the place of a layer, in the form that overlayfs takes, by the hex digits of its chain id.
func UnpackedLayer(chain string) string { return UnpackedDir + "/" + chain }

// Sandbox returns the name of the sandbox image.
func (i Image) Sandbox() string { return i.Archives[0].Names[0] }

// Image reads ImageFile.
func (s Store) Image() (Image, error) {
	var image Image
	if err := readJSON(s.Path(ImageFile), &image); err != nil {
		return image, fmt.Errorf("reading the image's description: %w", err)
	}
	if len(image.Archives) == 0 || len(image.Archives[0].Names) == 0 {
		return image, fmt.Errorf("%s names no sandbox image", ImageFile)
	}
	return image, nil
}

package project

import (
	"maps"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// Pinned lists the Image's credential providers, runtimes and components, the least often patched first.
func (p *Project) Pinned() []api.ComponentName {
	names := slices.Sorted(maps.Keys(p.Image.CredentialProviders))
	for _, handler := range slices.Sorted(maps.Keys(p.Image.Runtimes)) {
		names = append(names, api.RuntimeOf(handler))
	}
	names = append(names, api.Extras(p.Image.Components)...)
	return append(names, api.Kubelet, api.CNI, api.Runc, api.Containerd)
}

// Pin returns what the Image says of one of those.
func (p *Project) Pin(name api.ComponentName) api.Component {
	if name.IsProvider() {
		return p.Image.CredentialProviders[name].Component
	} else if name.IsRuntime() {
		return p.Image.Runtimes[name.Handler()].Component
	}
	return p.Image.Components[name]
}

// PinField names the Image's field for one of those.
func PinField(name api.ComponentName) string {
	if name.IsProvider() {
		return "credentialProviders." + string(name)
	} else if name.IsRuntime() {
		return "runtimes." + name.Handler()
	}
	return "components." + string(name)
}

// Describe returns what the disk tells its agent, but for the images. Nodes will report that release.
func (p *Project) Describe(lock *api.Lock, release string, arch api.Arch) store.Image {
	image := store.Image{
		BootImage: api.BootImage{Name: p.Image.Name, Distro: lock.Distro, Release: release, Arch: arch}, TrustedKeys: p.Image.TrustedKeys,
	}
	for _, name := range slices.Sorted(maps.Keys(p.Image.CredentialProviders)) {
		provider := p.Image.CredentialProviders[name]
		image.Providers = append(image.Providers,
			store.Provider{Name: name, MatchImages: provider.MatchImages, Args: provider.Args, Env: provider.Env})
	}
	image.Runtimes = map[string]store.Runtime{}
	for handler, runtime := range p.Image.Runtimes {
		image.Runtimes[handler] = store.Runtime{Type: runtime.Type, Entry: runtime.Entry()}
	}
	return image
}

package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

const (
	providersFile = "/var/lib/kubelet/credential-providers.json"
	// acrFile tells ACR's provider to use the machine's managed identity.
	acrFile = "/var/lib/kubelet/acr-credential-provider.json"
)

type provider struct {
	Name        api.ComponentName `json:"name"`
	APIVersion  string            `json:"apiVersion"`
	MatchImages []string          `json:"matchImages"`
	// CacheFor holds only for an answer that names no time of its own.
	CacheFor string     `json:"defaultCacheDuration"`
	Args     []string   `json:"args,omitempty"`
	Env      []variable `json:"env,omitempty"`
}

type variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type acrSettings struct {
	Cloud    string `json:"cloud,omitempty"`
	Identity bool   `json:"useManagedIdentityExtension"`
}

// writeProviders returns the kubelet's flags for them, and what it reads through those.
func (n Node) writeProviders(m *machine.Machine) (flags, config string, err error) {
	if len(n.Providers) == 0 {
		return "", "", nil
	}
	var list []provider
	for _, p := range n.Providers {
		next := provider{
			Name: p.Name, APIVersion: "credentialprovider.kubelet.k8s.io/v1", MatchImages: p.MatchImages, CacheFor: "10m", Args: p.Args,
		}
		for _, name := range slices.Sorted(maps.Keys(p.Env)) {
			next.Env = append(next.Env, variable{name, p.Env[name]})
		}
		if p.Name == api.ACRProvider && len(p.Args) == 0 {
			next.Args, err = []string{acrFile}, n.writeACR(m)
		}
		list = append(list, next)
	}
	text, errText := json.Marshal(list)
	text = fmt.Appendf(nil, `{"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": %s}`+"\n", text)
	if err := errors.Join(err, errText); err != nil {
		return "", "", fmt.Errorf("configuring the credential providers: %w", err)
	}
	return " --image-credential-provider-bin-dir=" + store.ProviderDir + " --image-credential-provider-config=" + providersFile,
		string(text), m.WriteFile(providersFile, text, 0o600)
}

func (n Node) writeACR(m *machine.Machine) error {
	settings := acrSettings{Identity: true}
	if n.instance != nil {
		settings.Cloud = n.instance.Environment
	}
	text, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	return m.WriteFile(acrFile, text, 0o600)
}

package api

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The credential providers for which a version alone means the official release.
const (
	ECRProvider ComponentName = "ecr-credential-provider"
	ACRProvider ComponentName = "acr-credential-provider"
)

// CredentialProvider is a program that the kubelet asks for a registry's password.
type CredentialProvider struct {
	Component `json:",inline"`

	// MatchImages holds patterns such as `*.registry.example`. The providers of ECR and ACR default to their cloud's registries.
	MatchImages []string `json:"matchImages,omitempty"`
	// Args are the program's arguments, which anyone on the node can read. For ACR they default to a file that picks the machine's
	// managed identity.
	Args []string `json:"args,omitempty"`
	// Env is the program's environment, which anyone on the node can read.
	Env map[string]string `json:"env,omitempty"`
}

// IsProvider tells a credential provider from a member of a set. A Lock lists both as components.
func (n ComponentName) IsProvider() bool {
	return strings.HasSuffix(string(n), "-credential-provider") && validation.IsDNS1123Label(string(n)) == nil
}

var registries = map[ComponentName][]string{
	ECRProvider: {"*.dkr.ecr.*.amazonaws.com", "*.dkr.ecr.*.amazonaws.com.cn", "*.dkr.ecr-fips.*.amazonaws.com", "*.dkr-ecr.*.on.aws"},
	ACRProvider: {"*.azurecr.io", "*.azurecr.cn", "*.azurecr.us"},
}

var (
	matchForm    = regexp.MustCompile(`^[a-z0-9*-]+(\.[a-z0-9*-]+)*(:[0-9]{1,5})?(/[a-z0-9._/-]*)?$`)
	variableForm = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

func (p CredentialProvider) check(c *checker, name ComponentName, archs []Arch) CredentialProvider {
	field := "credentialProviders." + string(name)
	c.require(field, string(name), name.IsProvider(), "a lower-case name that ends in -credential-provider, such as "+string(ECRProvider))
	p.Component = c.component(field, name, p.Component, archs)
	if p.URL == "" && registries[name] == nil {
		c.add(field+".url", "is missing", "name the program: only "+string(ECRProvider)+" and "+string(ACRProvider)+" have a default")
	}
	if len(p.MatchImages) == 0 {
		p.MatchImages = slices.Clone(registries[name])
	}
	if len(p.MatchImages) == 0 {
		c.add(field+".matchImages", "is missing", "list the registries that it serves")
	}
	for i, pattern := range p.MatchImages {
		c.match(index(field+".matchImages", i), pattern, matchForm, "HOST[:PORT][/PATH] in lower case, with no scheme, and * only in HOST")
	}
	for _, key := range slices.Sorted(maps.Keys(p.Env)) {
		c.match(field+".env."+key, key, variableForm, "the name of an environment variable")
	}
	return p
}

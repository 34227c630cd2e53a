package api

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// PoolConfig holds settings that a pool lays over each node's NodeConfig, key by key.
//
// +kubebuilder:object:generate=true
type PoolConfig struct {
	// Kubelet holds any fields of a KubeletConfiguration but `providerID` and `staticPodURLHeader`.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubelet KubeletSettings `json:"kubelet,omitempty"`
	// Containerd is as in a NodeConfig, but holds no password, since every node can read it.
	// +optional
	Containerd ContainerdSettings `json:"containerd,omitzero"`
	// Sysctls is as in a NodeConfig.
	Sysctls Sysctls `json:"sysctls,omitempty"`
	// Modules adds to those of the NodeConfig.
	Modules []string `json:"modules,omitempty"`
	// TrustedCAs adds to those of the NodeConfig.
	TrustedCAs []string `json:"trustedCAs,omitempty"`
	// RouterAdvertisements is as in a NodeConfig.
	// +optional
	RouterAdvertisements RouterAdvertisements `json:"routerAdvertisements,omitzero"`
	// Signature is what `nodekiln sign` prints. Nodes whose image has `trustedKeys` need it.
	Signature string `json:"signature,omitempty"`
}

// Cost is what it takes to change a running node's config or packages.
type Cost string

// The costs.
const (
	CostNothing Cost = "nothing"
	CostRestart Cost = "restart"
	CostDrain   Cost = "drain"
	CostReboot  Cost = "reboot"
)

// GreaterCost returns the one that takes more.
func GreaterCost(a, b Cost) Cost {
	order := []Cost{CostNothing, CostRestart, CostDrain, CostReboot}
	return order[max(0, slices.Index(order, a), slices.Index(order, b))]
}

// ConfigStatus is what a node says of its config.
type ConfigStatus struct {
	// ID names the pool's config that the node has, if it has one.
	// +kubebuilder:validation:MaxLength=64
	ID string `json:"id,omitempty"`
	// Kubelet holds, in JSON, those of the node's own kubelet settings that can need a drain. A plan estimates a cost from them.
	// +kubebuilder:validation:MaxLength=4096
	Kubelet string `json:"kubelet,omitempty"`
	// Adopted is true if the settings of the kubelet and containerd are another tool's.
	Adopted bool `json:"adopted,omitempty"`
	// Unapplied says why the node still has its last good config, and not that of its NodeConfig file.
	// +kubebuilder:validation:MaxLength=1024
	Unapplied string `json:"unapplied,omitempty"`
}

const (
	poolConfigField = "spec.config"
	// Each KilnNode's order holds a copy.
	maxPoolConfig = 64 << 10
	// payloadHeader keeps the signature of a config from passing for that of any other file.
	payloadHeader = Version + " KilnPool config\n"
)

// Checked returns the config as a node takes it, which is nil if it sets nothing.
// It is for one that came from a cluster, where nothing has looked at the kubelet's fields.
func (p *PoolConfig) Checked() (*PoolConfig, Problems) {
	if p == nil {
		return nil, nil
	}
	c, checked := &checker{doc: Document{lines: map[string]int{}}, unread: map[string]bool{}}, p.DeepCopy()
	checked.Kubelet = c.retype(poolConfigField+".kubelet", p.Kubelet)
	checked.check(c)
	if c.problems == nil && bytes.Equal(checked.Payload(), new(PoolConfig).Payload()) {
		return nil, nil
	}
	return checked, c.problems
}

// retype reads the settings as those of a file are read, so that `cpu: 1` becomes text and an unknown field is named.
func (c *checker) retype(field string, settings KubeletSettings) (typed KubeletSettings) {
	var tree yaml.Node
	err := tree.Encode(generic(encode(map[string]json.RawMessage(settings))))
	if err == nil {
		err = json.Unmarshal(c.convert(&tree, reflect.TypeFor[KubeletSettings](), field), &typed)
	}
	if err != nil {
		c.add(field, err.Error(), "correct that value")
	}
	return typed
}

// generic decodes JSON that this package has encoded. Whole numbers stay exact.
func generic(text []byte) (value any) {
	_ = utiljson.Unmarshal(text, &value)
	return value
}

// Payload returns the bytes that a signature covers. The order of keys and the spelling of numbers make no difference to them.
func (p *PoolConfig) Payload() []byte {
	unsigned := *p
	unsigned.Signature = ""
	text, _ := json.Marshal(unsigned) // it was decoded from JSON
	text, _ = json.Marshal(generic(text))
	return append([]byte(payloadHeader), text...)
}

// ID names a checked config by the start of its payload's SHA-256. It is empty for none.
func (p *PoolConfig) ID() string {
	if p == nil {
		return ""
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(p.Payload()))
}

func (p *PoolConfig) check(c *checker) {
	const at = poolConfigField
	if len(p.Payload()) > maxPoolConfig {
		c.add(at, "is over 64 KiB", "put large files, such as bundles of CAs, in the image")
		return
	}
	p.Kubelet.check(c, at+".kubelet")
	if p.Kubelet["providerID"] != nil {
		c.add(at+".kubelet.providerID", "names one machine", "put it in that node's NodeConfig")
	}
	p.Containerd.check(c, at+".containerd")
	p.Sysctls = c.sysctls(at+".sysctls", p.Sysctls)
	c.modules(at+".modules", p.Modules)
	c.trustedCAs(at+".trustedCAs", p.TrustedCAs)
	if !p.RouterAdvertisements.IsZero() {
		p.RouterAdvertisements.check(c, at+".routerAdvertisements")
	}
	if p.Signature != "" {
		c.match(at+".signature", p.Signature, base64Form, "the signature in base64, as `nodekiln sign` prints it")
	}
	p.refuseSecrets(c)
}

var (
	secretKey     = regexp.MustCompile(`(?i)^auths?$|headers?$|password|secret|token$`)
	urlWithSecret = regexp.MustCompile(`://[^/\s"]*@`)
)

func (p *PoolConfig) refuseSecrets(c *checker) {
	const cause, remedy = "a secret, and every node can read a pool's config", "put it in the NodeConfig, or use a pull secret"
	if p.Kubelet["staticPodURLHeader"] != nil {
		c.add(poolConfigField+".kubelet.staticPodURLHeader", "may hold "+cause, remedy)
	}
	if urlWithSecret.Match(p.Kubelet["staticPodURL"]) {
		c.add(poolConfigField+".kubelet.staticPodURL", "holds "+cause, remedy)
	}
	var table map[string]any // TOML, of any shape
	if toml.Unmarshal([]byte(p.Containerd.Config), &table) == nil && hasSecretKey(table) || urlWithSecret.MatchString(p.Containerd.Config) {
		c.add(poolConfigField+".containerd.config", "has a login or a header, which may be "+cause, remedy)
	}
}

func hasSecretKey(table map[string]any) bool {
	for key, value := range table {
		if inner, _ := value.(map[string]any); secretKey.MatchString(key) && !strings.Contains(key, ".") || hasSecretKey(inner) {
			return true
		}
	}
	return false
}

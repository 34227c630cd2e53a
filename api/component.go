package api

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// Arch is a processor architecture.
type Arch string

// The architectures.
const (
	AMD64 Arch = "amd64"
	ARM64 Arch = "arm64"
)

// ComponentName names one part of a node's set.
type ComponentName string

// The components. Only a pool can pin Agent; an image takes it from the builder. An image may lack Kubeadm.
const (
	Containerd ComponentName = "containerd"
	Runc       ComponentName = "runc"
	CNI        ComponentName = "cni"
	Kubelet    ComponentName = "kubelet"
	Kubeadm    ComponentName = "kubeadm"
	Agent      ComponentName = "agent"
)

var imageComponents = []ComponentName{Containerd, Runc, CNI, Kubelet, Kubeadm}

// Component pins one component.
//
// +kubebuilder:object:generate=true
type Component struct {
	// Version may begin with `v`. Alone, it means the official release, which for containerd is the static one.
	Version string `json:"version"`
	// URL names a mirror or, in an Image, a local file, shaped like the official one. It may hold `{arch}`.
	URL string `json:"url,omitempty"`
	// SHA256 is the digest of the file as downloaded, by architecture. An Image with one architecture may give it bare.
	SHA256 Digests `json:"sha256,omitempty"`
	// Signature is the file's base64 signature by one of the image's `trustedKeys`, by architecture.
	Signature map[Arch]string `json:"signature,omitempty"`
}

// Digests holds a SHA-256 for each architecture. An Image with one architecture may give it bare.
type Digests map[Arch]string

// UnmarshalJSON keeps a bare digest under the empty key, for validation to place.
func (d *Digests) UnmarshalJSON(text []byte) error {
	if text[0] != '"' {
		return json.Unmarshal(text, (*map[Arch]string)(d))
	}
	var bare string
	err := json.Unmarshal(text, &bare)
	*d = Digests{"": bare}
	return err
}

var (
	versionForm = regexp.MustCompile(`^(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}([-+~][0-9A-Za-z.+~-]+)?$`)
	base64Form  = regexp.MustCompile(`^[A-Za-z0-9+/]+={0,2}$`)
)

var oldest = map[ComponentName]struct{ version, why string }{
	Containerd: {"1.6.0", "lacks the CRI version that the kubelet needs"},
	CNI:        {"0.8.6", "lets pods send router advertisements to the host (CVE-2020-10749)"},
}

func (c *checker) components(field string, pins map[ComponentName]Component, allowed []ComponentName, archs []Arch) {
	for _, name := range slices.Sorted(maps.Keys(pins)) {
		at := field + "." + string(name)
		if !c.refuseDocker(at, string(name)) && oneOf(c, at, name, allowed...) {
			pins[name] = c.component(at, name, pins[name], archs)
		}
	}
}

func (c *checker) component(field string, name ComponentName, pin Component, archs []Arch) Component {
	pin.Version = strings.TrimPrefix(pin.Version, "v")
	if name.IsRuntime() {
		c.require(field+".url", pin.URL, pin.URL != "", "the address of its program, or of a .tar.gz of its programs")
		pin.Version = FullVersion(name, pin.Version)
	}
	if c.match(field+".version", pin.Version, versionForm, "a full version such as 1.2.3") {
		if floor, ok := oldest[name]; ok && version.MustParseGeneric(pin.Version).LessThan(version.MustParseGeneric(floor.version)) {
			c.add(field+".version", pin.Version+" "+floor.why, "use "+floor.version+" or later")
		}
	}
	if strings.Contains(pin.URL, "://") && !strings.HasPrefix(pin.URL, "file:///") {
		c.url(field+".url", strings.ReplaceAll(pin.URL, "{arch}", "arch"), "https", "http")
	}
	if strings.ContainsAny(strings.ReplaceAll(pin.URL, "{arch}", ""), "{}") {
		c.add(field+".url", "holds an unknown placeholder", "only {arch} is replaced")
	}
	if bare, ok := pin.SHA256[""]; ok {
		pin.SHA256 = Digests{archs[0]: bare}
		if len(archs) > 1 {
			c.add(field+".sha256", "names no architecture", "write {amd64: DIGEST, arm64: DIGEST}")
		}
	}
	c.digests(field+".sha256", pin.SHA256)
	for _, arch := range slices.Sorted(maps.Keys(pin.Signature)) {
		at := field + ".signature." + string(arch)
		oneOf(c, at, arch, AMD64, ARM64)
		c.match(at, pin.Signature[arch], base64Form, "the signature in base64")
	}
	return pin
}

func (c *checker) digests(field string, digests Digests) {
	for _, arch := range slices.Sorted(maps.Keys(digests)) {
		at := field + "." + string(arch)
		oneOf(c, at, arch, AMD64, ARM64)
		digests[arch] = c.digest(at, digests[arch])
	}
}

package api

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PackagePin pins the packages of a pool's nodes that have one distro, release and architecture.
type PackagePin struct {
	// Distro is `debian` or `ubuntu`.
	Distro Distro `json:"distro"`
	// Release is the distro's, as in an Image.
	Release string `json:"release"`
	// Arch is `amd64` or `arm64`.
	Arch Arch `json:"arch"`
	// SHA256 names the KilnPackageSet that lists each package with its digest.
	SHA256 string `json:"sha256"`
	// Signature signs that list, in base64. Nodes whose image has `trustedKeys` need it.
	Signature string `json:"signature,omitempty"`
}

// Fits reports whether the pin is for nodes of that image.
func (p PackagePin) Fits(image BootImage) bool {
	return p.Distro == image.Distro && p.Release == image.Release && p.Arch == image.Arch
}

// System names the kind of node that it is for.
func (p PackagePin) System() string { return fmt.Sprint(p.Distro, " ", p.Release, " ", p.Arch) }

// FlatcarHasNoPackages is the remedy for whoever would pin some.
const FlatcarHasNoPackages = "let it stage its own update, and run `nodekiln rollout reboot`"

func (p *PackagePin) check(c *checker, field string) {
	if p.Distro == Flatcar {
		c.add(field+".distro", "Flatcar has no packages", FlatcarHasNoPackages)
	} else {
		oneOf(c, field+".distro", p.Distro, Debian, Ubuntu)
	}
	c.match(field+".release", p.Release, aptReleaseForm, "a release such as 13 or 24.04")
	oneOf(c, field+".arch", p.Arch, AMD64, ARM64)
	c.match(field+".sha256", p.SHA256, setNameForm, "the name of a KilnPackageSet, as `nodekiln rollout start --lock` prints it")
	if p.Signature != "" {
		c.match(field+".signature", p.Signature, base64Form, "the signature in base64")
	}
}

// KilnPackageSet holds the packages that a pin names. Its name is the SHA-256 of its spec's payload, so it never changes.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name=Distro,type=string,JSONPath=`.spec.distro`
// +kubebuilder:printcolumn:name=Release,type=string,JSONPath=`.spec.release`
// +kubebuilder:printcolumn:name=Arch,type=string,JSONPath=`.spec.arch`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type KilnPackageSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec PackageSet `json:"spec"`
}

// KilnPackageSetList is a list of KilnPackageSets.
//
// +kubebuilder:object:root=true
type KilnPackageSetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []KilnPackageSet `json:"items"`
}

// PackageSet is what a lock pins for one architecture.
//
// +kubebuilder:object:generate=true
type PackageSet struct {
	Distro  Distro `json:"distro"`
	Release string `json:"release"`
	Arch    Arch   `json:"arch"`
	// Packages is in order of name. A node takes those that it has, and what they need.
	Packages []Package `json:"packages"`
	// Named lists those that the Image asked for. A node takes them even if it lacks them.
	Named []string `json:"named,omitempty"`
	// Archives holds the URLs of the Image's repositories, which a node tries beside its own.
	Archives []string `json:"archives,omitempty"`
}

// Fits reports whether the set is for nodes of that image.
func (s *PackageSet) Fits(image BootImage) bool {
	return PackagePin{Distro: s.Distro, Release: s.Release, Arch: s.Arch}.Fits(image)
}

// packagesHeader keeps the signature of a set from passing for that of any other file.
const packagesHeader = Version + " KilnPackageSet\n"

// Payload returns the bytes that a signature covers.
func (s *PackageSet) Payload() []byte {
	text, _ := json.Marshal(s) // it holds only strings
	return append([]byte(packagesHeader), text...)
}

// Pin returns the pin that names the set, with no signature.
func (s *PackageSet) Pin() PackagePin {
	return PackagePin{Distro: s.Distro, Release: s.Release, Arch: s.Arch, SHA256: fmt.Sprintf("%x", sha256.Sum256(s.Payload()))}
}

// Validate checks a set that came from a cluster. Its Problems have no file or line.
func (s *KilnPackageSet) Validate() Problems {
	c := &checker{doc: Document{lines: map[string]int{}}, unread: map[string]bool{}}
	s.DeepCopy().check(c)
	return c.problems
}

func (s *KilnPackageSet) check(c *checker) {
	if s.Name != s.Spec.Pin().SHA256 {
		c.add("metadata.name", "is not the digest of the spec", "delete the object, and run `nodekiln rollout start --lock` again")
	}
	for i := range s.Spec.Packages {
		p := &s.Spec.Packages[i]
		p.check(c, index("spec.packages", i), []string{p.Archive})
	}
	unique(c, "spec.packages", s.Spec.Packages, func(p Package) string { return p.Name })
	for i, name := range s.Spec.Named {
		c.require(index("spec.named", i), name, slices.ContainsFunc(s.Spec.Packages, func(p Package) bool { return p.Name == name }),
			"the name of one of spec.packages")
	}
	for i, archive := range s.Spec.Archives {
		c.url(index("spec.archives", i), archive, "https", "http")
	}
}

// PackageStatus is what a node says of its operating system.
//
// +kubebuilder:object:generate=true
type PackageStatus struct {
	// Pin is the digest of the pool's set that the node has taken, if it has taken one.
	// +kubebuilder:validation:MaxLength=64
	Pin string `json:"pin,omitempty"`
	// Behind counts what has fallen below that set since, the running kernel included. Ahead counts the packages that are above it.
	Behind int32 `json:"behind,omitempty"`
	Ahead  int32 `json:"ahead,omitempty"`
	// BootLoaderBehind is true if the set has a later shim or GRUB, which no rollout installs.
	BootLoaderBehind bool `json:"bootLoaderBehind,omitempty"`
	// KernelUnpinned is true if the set has no kernel that the node would take, as where that runs another flavour.
	KernelUnpinned bool `json:"kernelUnpinned,omitempty"`
	// Stale names the packages of which a process still runs a file that was replaced. It may hold UnknownPackage.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=128
	Stale []string `json:"stale,omitempty"`
	// StaleUnits names the first few of systemd's units that have such a process.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=128
	StaleUnits []string `json:"staleUnits,omitempty"`
	// Inventory names the KilnInventory of all that is installed. It is empty while the agent cannot tell.
	// +kubebuilder:validation:MaxLength=64
	Inventory string `json:"inventory,omitempty"`
	// Upload holds that inventory until the controller has stored it.
	// +kubebuilder:validation:MaxLength=262144
	Upload string `json:"upload,omitempty"`
}

// UnknownPackage stands for the owner of a replaced file that no package lists any more.
const UnknownPackage = "(unknown)"

// KilnInventory lists the packages and Go modules of all nodes that have the same ones. Its name is the SHA-256 of that list.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
type KilnInventory struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// Data is the list, as JSON in gzip, in base64. `nodekiln sbom` reads it.
	Data string `json:"data"`
}

// KilnInventoryList is a list of KilnInventories.
//
// +kubebuilder:object:root=true
type KilnInventoryList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []KilnInventory `json:"items"`
}

package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Platform is where a disk boots.
type Platform string

// The platforms.
const (
	QEMU  Platform = "qemu"
	AWS   Platform = "aws"
	Azure Platform = "azure"
)

// Image says what a node's disk holds.
type Image struct {
	metav1.TypeMeta `json:",inline"`

	Name    string `json:"name"`
	Distro  string `json:"distro"`
	Release string `json:"release"`
	// Platforms defaults to qemu.
	Platforms []Platform `json:"platforms,omitempty"`
	// Archs defaults to amd64.
	Archs      []Arch                      `json:"archs,omitempty"`
	Components map[ComponentName]Component `json:"components"`
	// CredentialProviders are keyed by a name that ends in -credential-provider.
	CredentialProviders map[ComponentName]CredentialProvider `json:"credentialProviders,omitempty"`
	// SandboxImage is a reference, or the path of an image archive.
	SandboxImage string `json:"sandboxImage,omitempty"`
	// Images are preloaded and pinned, and written as SandboxImage is.
	Images   []string `json:"images,omitempty"`
	Packages []string `json:"packages,omitempty"`
	Archive  Archive  `json:"archive,omitzero"`
	Files    []File   `json:"files,omitempty"`
	// AllowShared lists files that may hold the same key or id on every node. A path may hold * and ?, which match no slash.
	AllowShared []string `json:"allowShared,omitempty"`
	// Mirror is where a build gets all that the lock pins, as `nodekiln mirror` prints it. A folder is relative to the spec.
	Mirror string `json:"mirror,omitempty"`
	// TrustedKeys are PEM public keys, one of which must sign each component that a pool orders.
	TrustedKeys []string `json:"trustedKeys,omitempty"`
}

// Archive names mirrors of the distro's package archives or, for Flatcar, of its release site.
type Archive struct {
	// URL may hold {arch}, as may SecurityURL.
	URL         string `json:"url,omitempty"`
	SecurityURL string `json:"securityURL,omitempty"`
	// SnapshotURL serves the locked packages that the archives have dropped. Unless URL is set, it defaults to the distro's service.
	SnapshotURL string `json:"snapshotURL,omitempty"`
	// Keyring is a local file of OpenPGP keys, which are trusted in place of the distro's.
	Keyring string `json:"keyring,omitempty"`
}

// File is one file to put in the image, owned by root.
type File struct {
	Path    string `json:"path"`
	Content string `json:"content,omitempty"`
	// Source is a local file that stands in for Content, relative to the spec.
	Source string `json:"source,omitempty"`
	// Mode is octal, and defaults to 0644.
	Mode string `json:"mode,omitempty"`
}

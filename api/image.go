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

// Distro is the operating system of a node.
type Distro string

// The distros.
const (
	Debian  Distro = "debian"
	Flatcar Distro = "flatcar"
	Ubuntu  Distro = "ubuntu"
)

// Image says what a node's disk holds.
type Image struct {
	metav1.TypeMeta `json:",inline"`

	// Extends is the path of another Image, relative to this one, whose fields this one builds on.
	Extends string `json:"extends,omitempty"`
	// Name is a DNS label. Nodes report it.
	Name string `json:"name"`
	// Distro is `debian`, `ubuntu` or `flatcar`.
	Distro Distro `json:"distro"`
	// Release is a release of that distro, such as `13`, `24.04` or `stable`.
	Release string `json:"release"`
	// Platforms lists the disks to build, of `qemu`, `aws` and `azure`. It defaults to `qemu`.
	Platforms []Platform `json:"platforms,omitempty"`
	// Archs lists the architectures, of `amd64` and `arm64`. It defaults to `amd64`.
	Archs []Arch `json:"archs,omitempty"`
	// Components pins `containerd`, `runc`, `cni` and `kubelet`. All four are required.
	// With `kubeadm` beside them, kubeadm can join the node.
	Components map[ComponentName]Component `json:"components"`
	// CredentialProviders pins programs that give the kubelet a registry's password. Each name ends in `-credential-provider`.
	// All but those of ECR and ACR need a `url`.
	CredentialProviders map[ComponentName]CredentialProvider `json:"credentialProviders,omitempty"`
	// SandboxImage is a reference, or the path of an image archive. It defaults to `registry.k8s.io/pause:3.10.1`.
	SandboxImage string `json:"sandboxImage,omitempty"`
	// Images lists more references or archives, which each node preloads and pins.
	Images []string `json:"images,omitempty"`
	// Packages lists packages of Debian or Ubuntu to add to the base, without their recommendations.
	// Each is a name, `NAME=VERSION`, or the path of a `.deb`, which may hold `{arch}`.
	Packages []string `json:"packages,omitempty"`
	// Repositories lists more apt archives, and more components and suites of the distro's own.
	Repositories []Repository `json:"repositories,omitempty"`
	// Archive names mirrors of the distro's package archives or, for Flatcar, of its release site.
	Archive Archive `json:"archive,omitzero"`
	// Kernel chooses the kernel, its arguments and its modules.
	Kernel Kernel `json:"kernel,omitzero"`
	// Units enables, masks and changes systemd's units. Each must exist in the image.
	Units []Unit `json:"units,omitempty"`
	// Files lists files, folders and links to put in the image.
	Files []File `json:"files,omitempty"`
	// Users lists accounts to make. None has a password.
	Users []User `json:"users,omitempty"`
	// TrustedCAs lists CAs in PEM that the system trusts, and so containerd and the agent.
	TrustedCAs []string `json:"trustedCAs,omitempty"`
	// Sysctls holds kernel settings, named as in sysctl.d. Those of a NodeConfig or a pool win over them.
	Sysctls Sysctls `json:"sysctls,omitempty"`
	// Hooks lists scripts that run in the new root, in order, after the packages and with no network.
	Hooks []Hook `json:"hooks,omitempty"`
	// Runtimes pins more container runtimes, each under the name of its handler. As a component, its name ends in `-runtime`.
	// None has an official release, so each needs a `url`.
	Runtimes map[string]Runtime `json:"runtimes,omitempty"`
	// Hardening is `default` or `cis`.
	Hardening Hardening `json:"hardening,omitempty"`
	// AllowShared lists files that may hold the same key or id on every node. A path may hold `*` and `?`, which match no slash.
	AllowShared []string `json:"allowShared,omitempty"`
	// Mirror is where a build gets all that the lock pins, as `nodekiln mirror` prints it. A folder is relative to the spec.
	Mirror string `json:"mirror,omitempty"`
	// TrustedKeys lists PEM public keys. One of them must sign each component that a pool orders. With none, a digest is enough.
	TrustedKeys []string `json:"trustedKeys,omitempty"`
}

// Archive names mirrors of the distro's package archives or, for Flatcar, of its release site.
type Archive struct {
	// URL is the main archive, for the build and for apt on the node. It may hold `{arch}`. It defaults to the distro's own.
	URL string `json:"url,omitempty"`
	// SecurityURL is the archive of security updates. It may hold `{arch}`.
	SecurityURL string `json:"securityURL,omitempty"`
	// SnapshotURL serves the locked packages that the archives have dropped. Unless `url` is set, it defaults to the distro's
	// service.
	SnapshotURL string `json:"snapshotURL,omitempty"`
	// Keyring is a local file of OpenPGP public keys, armored or not, which are trusted in place of the distro's.
	Keyring string `json:"keyring,omitempty"`
}

// Repository is a source of packages, for the build and for apt on the node.
type Repository struct {
	// Name is a DNS label, by which the lock names it.
	Name string `json:"name"`
	// URL may hold `{arch}`. It defaults to the distro's archive.
	URL string `json:"url,omitempty"`
	// Suite defaults to the release's, such as `trixie`. That of a flat archive ends in a slash.
	Suite string `json:"suite,omitempty"`
	// Components lists those to read, such as `contrib`. It defaults to `main`, and a flat archive has none.
	Components []string `json:"components,omitempty"`
	// Key is a local file of OpenPGP public keys, which are trusted for this `url` alone.
	Key string `json:"key,omitempty"`
}

// Hardening is a level of the operating system's security settings.
type Hardening string

// The levels.
const (
	HardeningDefault Hardening = "default"
	HardeningCIS     Hardening = "cis"
)

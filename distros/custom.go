package distros

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// SetupDir is where the script of a base finds the Image's accounts and hooks.
const SetupDir = "/run/nodekiln-setup"

var (
	//go:embed harden.sh
	hardenScript string
	//go:embed cis.sh
	cisScript string
)

// unusedModules drive ports that a node does not use, through which someone at the machine could read its memory or bring files.
var unusedModules = []string{"firewire-core", "firewire-ohci", "usb-storage"}

// cisModules are those that the CIS benchmark would keep out, but for what Kubernetes, its CNIs or a cloud needs.
var cisModules = []string{"cramfs", "freevxfs", "hfs", "hfsplus", "jffs2", "dccp", "rds", "tipc"}

// Customized returns the recipe with an Image's kernel and hardening. A vendor's disk has neither.
func (r Recipe) Customized(image *api.Image, arch api.Arch) Recipe {
	if r.Vendor != nil {
		return r
	}
	apt := &r.Apt
	if kernel := image.Kernel.PackageFor(arch); kernel != "" {
		apt.Packages = slices.DeleteFunc(slices.Clone(apt.Packages), func(name string) bool { return name == apt.Kernel })
		apt.Kernel = kernel
	}
	blocked, harden := unusedModules, hardenScript
	apt.Files = slices.Concat(apt.Files, filesOf("hardened"))
	if image.Hardening == api.HardeningCIS {
		apt.Files, apt.Packages = slices.Concat(apt.Files, filesOf("cis")), slices.Concat(apt.Packages, []string{"auditd"})
		blocked, harden = slices.Concat(blocked, cisModules), harden+cisScript
	}
	blocked = slices.DeleteFunc(slices.Clone(blocked), func(name string) bool { return api.HasModule(image.Kernel.Modules, name) })
	apt.Files = append(apt.Files, filetree.File("/etc/modprobe.d/nodekiln-hardening.conf", Blocking(blocked)))
	// An argument holds nothing that the shell would read.
	apt.Script = fmt.Sprintf("more_arguments=%q setup=%q\nharden() {\n%s\n}\n%s",
		strings.Join(image.Kernel.Args, " "), SetupDir, harden, apt.Script)
	return r
}

// Blocking returns a file for modprobe.d. A blacklist alone would let a module load by name, or as another's dependency.
func Blocking(modules []string) (text string) {
	for _, name := range modules {
		text += fmt.Sprintf("blacklist %[1]s\ninstall %[1]s /bin/false\n", name)
	}
	return text
}

// IsDKMSModule goes by the names that Debian, Ubuntu and NVIDIA give such packages.
func IsDKMSModule(name string) bool { return strings.Contains(name+"-", "-dkms-") }

var kernelPackage = regexp.MustCompile(`^linux-image-(unsigned-)?(.*?)(-unsigned)?(=.*)?$`)

// Headers returns the package that modules for the Kernel are compiled with.
func (a Apt) Headers() string { return kernelPackage.ReplaceAllString(a.Kernel, "linux-headers-$2$4") }

package deb

import "regexp"

var (
	kernelPart  = regexp.MustCompile(`^linux-(image|headers|modules|kbuild|tools|cloud-tools|aws|azure|hwe|generic|virtual)(-|$)`)
	kernelABI   = regexp.MustCompile(`-(\d+\.\d+\.\d+(?:-\d+|\+[a-z0-9.+]+)?)(?:-|$)`)
	kernelImage = regexp.MustCompile(`^linux-image-(?:unsigned-)?(\d[a-z0-9.+-]*?)(?:-unsigned)?$`)
	bootLoader  = regexp.MustCompile(`^(grub2?|shim)(-|$)`)
)

// IsKernel reports whether a package is a kernel, a part of one, or what names the latest.
func IsKernel(name string) bool { return kernelPart.MatchString(name) }

// KernelABI returns what the packages of one kernel have in their names, such as 6.8.0-31. It is empty for any other package.
func KernelABI(name string) string {
	if found := kernelABI.FindStringSubmatch(name); found != nil && IsKernel(name) {
		return found[1]
	}
	return ""
}

// ReleaseABI is KernelABI for a release, as `uname -r` prints it.
func ReleaseABI(release string) string { return KernelABI("linux-image-" + release) }

// KernelRelease returns the release of the kernel that a package holds, or nothing.
func KernelRelease(name string) string {
	if found := kernelImage.FindStringSubmatch(name); found != nil {
		return found[1]
	}
	return ""
}

// IsBootLoader reports whether a package is of shim or GRUB.
func IsBootLoader(name string) bool { return bootLoader.MatchString(name) }

package distros

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/units/filetree"
)

var flatcarChannels = []string{"stable", "beta", "alpha", "lts"}

var flatcarDisks = map[api.Platform]string{
	api.QEMU:  "flatcar_production_image.bin.bz2",
	api.AWS:   "flatcar_production_ami_image.bin.bz2",
	api.Azure: "flatcar_production_azure_image.vhd.bz2",
}

// flatcarReleases holds what each major version and those after it have at least. The
// first is the oldest with cgroup v2, Ignition 3.4, and a containerd that can be turned off.
var flatcarReleases = []struct {
	major, systemd int
	glibc          string
}{{3815, 252, "2.37"}, {4081, 255, "2.38"}, {4593, 257, "2.41"}}

// flatcarLTS is the oldest major version that a channel leads to.
const flatcarLTS = 4081

// A first boot with no user data leaves the old provisioner enabled.
const flatcarGeneralize = `rm -f /etc/machine-id /etc/.ignition-result.json /oem/config.ign ` +
	`/etc/systemd/system/multi-user.target.wants/oem-cloudinit.service
mkdir -p /boot/flatcar
touch /boot/flatcar/first_boot
`

func flatcar(release string, platform api.Platform, arch api.Arch) (Recipe, error) {
	const binDir = "/opt/bin"
	channel, version, pinned := strings.Cut(release, "/")
	if !slices.Contains(flatcarChannels, channel) {
		return Recipe{}, &UnsupportedError{"release", release, "stable, beta, alpha or lts"}
	}
	osRelease, major := map[string]string{"ID": "flatcar"}, flatcarLTS
	if pinned {
		first, _, _ := strings.Cut(version, ".")
		major, _ = strconv.Atoi(first) // what is no number is refused below
		osRelease["VERSION_ID"] = version
	}
	has := flatcarReleases[0]
	if major < has.major {
		return Recipe{}, &UnsupportedError{"release", release, fmt.Sprintf(
			"%d.0.0 or later, since older ones lack cgroup v2, Ignition 3.4, or a way to turn their own containerd off", has.major)}
	}
	for _, r := range flatcarReleases {
		if r.major <= major {
			has = r
		}
	}
	board := string(arch) + "-usr/"
	return Recipe{
		Glibc: has.glibc, BinDir: binDir, UserData: "ignition",
		Vendor: &Vendor{
			Site:    "https://" + channel + ".release.flatcar-linux.net",
			Version: version, Latest: board + "current/version.txt", LatestKey: "FLATCAR_VERSION=",
			Disk: board + "{version}/" + flatcarDisks[platform], PackageList: board + "{version}/flatcar_production_image_packages.txt",
			KeyURL:      "https://www.flatcar.org/security/image-signing-key/Flatcar_Image_Signing_Key.asc",
			Fingerprint: "F88CFEDEFF29A5B4D9523864E25D9AED0593B34A",
			Root:        "ROOT", Marker: "flatcar/first_boot",
			SeedPartition: "OEM", LocalSeed: []filetree.Entry{filetree.File("/grub.cfg", "set oem_id=\"qemu\"\n")},
		},
		// update-engine stays on, since it also marks each boot as good.
		Files: slices.Concat(nodeFiles(has.systemd, binDir), filesOf("flatcar"),
			masked("/etc/extensions/", "containerd-flatcar.raw", "docker-flatcar.raw"), masked(unitDir, "locksmithd.service")),
		Mounted:    append([]string{"/bin", "/boot", "/lib", "/lib64", "/media", "/oem", "/sbin", "/usr"}, mounted...),
		Generalize: flatcarGeneralize,
		osRelease:  osRelease,
	}, nil
}

package compat

import (
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
)

// Unfit is a field that one way to make a node cannot honour.
type Unfit struct{ Field, Cause, Remedy string }

// Refuse returns a problem for each of those fields that the Image sets.
func Refuse(image *api.Image, doc api.Document, fields ...Unfit) (problems api.Problems) {
	isSet := map[string]bool{
		"packages": len(image.Packages) > 0, "repositories": len(image.Repositories) > 0, "allowShared": len(image.AllowShared) > 0,
		"archive.securityURL": image.Archive.SecurityURL != "", "archive.snapshotURL": image.Archive.SnapshotURL != "",
		"kernel.package": image.Kernel.Package != "", "kernel.args": len(image.Kernel.Args) > 0,
		"kernel.blockedModules": len(image.Kernel.BlockedModules) > 0, "kernel.signingKey": image.Kernel.SigningKey != "",
		"users": len(image.Users) > 0, "trustedCAs": len(image.TrustedCAs) > 0, "hooks": len(image.Hooks) > 0,
		"hardening": image.Hardening == api.HardeningCIS,
	}
	for _, unfit := range fields {
		if isSet[unfit.Field] {
			problems = append(problems, doc.Problem(unfit.Field, unfit.Cause, unfit.Remedy))
		}
	}
	return problems
}

// onVendorsDisk lists what a distro cannot honour whose base is its vendor's signed disk.
func onVendorsDisk(distro string) []Unfit {
	runsNothing := "the build runs nothing inside " + distro
	return []Unfit{
		{"packages", distro + " has no package manager", "remove it, and bring programs as `files` or in pods"},
		{"repositories", distro + " has no package manager", "remove it"},
		{"allowShared", distro + " runs no package's script", "remove it"},
		{"archive.securityURL", distro + " has no security archive", "remove it"},
		{"archive.snapshotURL", distro + " keeps its old releases where they were", "remove it"},
		{"kernel.package", distro + "'s kernel is part of its release", "remove it, or choose another release"},
		{"kernel.args", "the build writes none of " + distro + "'s boot files", "merge Ignition's kernelArguments into the user data"},
		{"kernel.signingKey", distro + " has no DKMS", "remove it"},
		{"users", runsNothing, "merge Ignition's passwd into the user data"},
		{"hooks", runsNothing, "bring the script as a file, with a unit that runs it"},
		{"hardening", "cis needs packages, and " + distro + " has no package manager", "remove it"},
	}
}

func checkSSHKeys(image *api.Image, doc api.Document) (problems api.Problems) {
	for i, user := range image.Users {
		for n, key := range user.SSHKeys {
			if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key)); err != nil || strings.ContainsAny(key, "\r\n") {
				problems = append(problems,
					doc.Problem(fmt.Sprintf("users[%d].sshKeys[%d]", i, n), "is not one public key", "paste the line of a .pub file"))
			}
		}
	}
	return problems
}

func checkBlockedDrivers(image *api.Image, doc api.Document) (problems api.Problems) {
	for _, platform := range image.Platforms {
		recipe, _ := distros.For(image.Distro, image.Release, platform, api.AMD64) // Check has seen that there is one
		for i, name := range image.Kernel.BlockedModules {
			if api.HasModule(recipe.Apt.Drivers, name) {
				problems = append(problems, doc.Problem(fmt.Sprintf("kernel.blockedModules[%d]", i),
					fmt.Sprintf("a machine on %s may need %s to boot", platform, name), "do not block it"))
			}
		}
	}
	return problems
}

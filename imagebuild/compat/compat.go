// Package compat says whether the distro, the components and the fields of an Image work together.
package compat

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// Check returns what cannot work in a decoded Image, and what may not.
func Check(image *api.Image, doc api.Document) (problems, warnings api.Problems) {
	problems, warnings = checkVersions(image, doc)
	recipe, err := distros.For(image.Distro, image.Release, api.QEMU, api.AMD64) // none of this differs between disks
	if no, ok := errors.AsType[*distros.UnsupportedError](err); ok {
		return append(problems, doc.Problem(no.Field, no.Error(), "use "+no.Supported)), warnings
	}
	if recipe.Ended != "" {
		warnings = append(warnings, doc.Problem("release", recipe.Ended, "plan the move to a later release"))
	}
	if recipe.Vendor != nil {
		problems = append(problems, Refuse(image, doc, onVendorsDisk(string(image.Distro))...)...)
	}
	return slices.Concat(problems, checkSSHKeys(image, doc), checkBlockedDrivers(image, doc)), warnings
}

// Warn prints each warning on a line.
func Warn(w io.Writer, warnings api.Problems) {
	for _, warning := range warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
}

func checkVersions(image *api.Image, doc api.Document) (problems, warnings api.Problems) {
	versionOf := func(name api.ComponentName) string { return image.Components[name].Version }
	at := func(name api.ComponentName, cause, remedy string) api.Problem {
		return doc.Problem("components."+string(name)+".version", cause, remedy)
	}
	for _, c := range versions.Conflicts(versionOf) {
		problems = append(problems, at(c.Component, c.Cause, c.Remedy))
	}
	if c := versions.OnDistro(image.Distro, image.Release, api.Containerd, versionOf(api.Containerd)); c != nil {
		problems = append(problems, at(c.Component, c.Cause, c.Remedy))
	}
	if len(problems) > 0 {
		return problems, nil
	}
	kubelet, containerd := versions.Number(versionOf(api.Kubelet)), versions.Number(versionOf(api.Containerd))
	if listed, firsts := versions.Tested(kubelet, containerd); !listed {
		cause := fmt.Sprintf("containerd %s is outside upstream's tested table for kubelet %s", containerd, kubelet)
		warnings = append(warnings, at(api.Containerd, cause, "prefer "+strings.Join(firsts, "+, ")+"+"))
	}
	return nil, warnings
}

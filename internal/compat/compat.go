// Package compat knows which distros, components and versions work together, and what a change of them takes.
package compat

import (
	"errors"
	"fmt"
	"io"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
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
	if recipe.Vendor != nil && len(image.Packages) > 0 {
		problems = append(problems, doc.Problem("packages", image.Distro+" has no package manager", "remove it, and bring programs as `files` or in pods"))
	}
	if recipe.Vendor != nil && len(image.AllowShared) > 0 {
		problems = append(problems, doc.Problem("allowShared", image.Distro+" runs no package's script", "remove it"))
	}
	if recipe.Vendor != nil && image.Archive.SecurityURL != "" {
		problems = append(problems, doc.Problem("archive.securityURL", image.Distro+" has no security archive", "remove it"))
	}
	if recipe.Vendor != nil && image.Archive.SnapshotURL != "" {
		problems = append(problems, doc.Problem("archive.snapshotURL", image.Distro+" keeps its old releases where they were", "remove it"))
	}
	return problems, warnings
}

// Warn prints each warning on a line.
func Warn(w io.Writer, warnings api.Problems) {
	for _, warning := range warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
}

// Package version names this release.
package version

// Version is that of all three programs, and the tag of the controller's image.
const Version = "0.1.0"

// The names that `make dist` gives the images.
const (
	ControllerImage = "ghcr.io/nodekiln/nodekiln-controller:" + Version
	BuilderImage    = "ghcr.io/nodekiln/nodekiln-builder:" + Version
)

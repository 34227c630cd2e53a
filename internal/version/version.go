// Package version names this release.
package version

// Version is that of all three programs, and the tag of the controller's image.
const Version = "0.1.0"

// ControllerImage is the name that `make` gives the controller's image.
const ControllerImage = "ghcr.io/nodekiln/nodekiln-controller:" + Version

// Package units holds the systemd units and host settings of a node.
package units

import (
	"embed"
	"io/fs"
)

//go:embed files
var files embed.FS

// Files returns them by their path from a node's root.
func Files() fs.FS {
	root, err := fs.Sub(files, "files")
	if err != nil {
		panic(err) // the name is a constant
	}
	return root
}

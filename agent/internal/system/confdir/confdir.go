// Package confdir reads folders of drop-ins as systemd does.
package confdir

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// List returns the paths of a folder's .conf files, in the order that they take effect.
// Of those with one name, only the first found counts.
func List(root, folder string) []string {
	byName := map[string]string{}
	for _, prefix := range []string{"/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"} {
		entries, _ := os.ReadDir(filepath.Join(root, prefix, folder)) // most do not exist
		for _, entry := range entries {
			if name := entry.Name(); strings.HasSuffix(name, ".conf") && byName[name] == "" {
				byName[name] = path.Join(prefix, folder, name)
			}
		}
	}
	var files []string
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		files = append(files, byName[name])
	}
	return files
}

// IsTrue reads a boolean.
func IsTrue(value string) bool {
	return slices.Contains([]string{"1", "yes", "y", "true", "t", "on"}, strings.ToLower(value))
}

package confdir

import (
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Sysctl is one line of a file in sysctl.d. Its key is written with slashes, and may be a pattern.
type Sysctl struct {
	File, Key, Value string
	Optional         bool
}

// Sets reports whether the line is for a key.
func (s Sysctl) Sets(key string) bool {
	matches, _ := path.Match(s.Key, key) // a bad pattern matches nothing
	return matches
}

// ParseSysctls reads one file's text.
func ParseSysctls(text string) (list []Sysctl) {
	swap := strings.NewReplacer(".", "/", "/", ".")
	for line := range strings.Lines(text) {
		key, value, ok := strings.Cut(line, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" || key[0] == '#' || key[0] == ';' {
			continue
		}
		key, optional := strings.CutPrefix(key, "-")
		if i := strings.IndexAny(key, "./"); i >= 0 && key[i] == '.' {
			key = swap.Replace(key)
		}
		list = append(list, Sysctl{Key: strings.TrimLeft(key, "/"), Value: strings.TrimSpace(value), Optional: optional})
	}
	return list
}

// Sysctls returns every line that a boot or `sysctl --system` applies, in that order.
func Sysctls(root string) (all []Sysctl) {
	// procps reads sysctl.conf after all others.
	for _, file := range append(List(root, "sysctl.d"), "/etc/sysctl.conf") {
		text, _ := os.ReadFile(filepath.Join(root, file)) // what cannot be read sets nothing
		for _, s := range ParseSysctls(string(text)) {
			s.File = file
			all = append(all, s)
		}
	}
	return all
}

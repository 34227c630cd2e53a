package runtimeconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodekiln/nodekiln/api"
)

func runtimePluginOf(release *version.Version) string {
	if release.Major() == 1 {
		return criPlugin
	}
	return runtimePlugin
}

func isCRI(plugin string) bool {
	return plugin == criPlugin || plugin == runtimePlugin || plugin == imagesPlugin
}

// translate moves each key to where the release reads it. If one is written for both release lines, each takes its own.
func translate(release *version.Version, written table) (table, error) {
	carried, native := table{}, table{}
	for _, e := range entries(written) {
		switch isPlugin := e.path[0] == "plugins" && len(e.path) > 2; {
		case len(e.path) == 1 && e.path[0] == "version" && (e.value == int64(2) || e.value == int64(3)):
		case !isPlugin:
			set(native, e.path, e.value)
		case namesOurPluginDir(e):
		default:
			path, err := placeFor(release, entry{e.path[1:], e.value})
			if err != nil {
				return nil, fmt.Errorf("sets %s, %w", describe(e.path), err)
			}
			if slices.Equal(path, e.path[1:]) {
				set(native, e.path, e.value)
			} else {
				set(carried, append([]string{"plugins"}, path...), e.value)
			}
		}
	}
	overlay(carried, native)
	return carried, nil
}

// namesOurPluginDir is true for a key that repeats what the agent sets, under whichever name.
func namesOurPluginDir(e entry) bool {
	return isPluginDir(e.path[1:]) && strings.Trim(fmt.Sprint(e.value), "[]") == PluginDir
}

func isPluginDir(path []string) bool {
	return len(path) == 3 && isCRI(path[0]) && path[1] == "cni" && (path[2] == "bin_dir" || path[2] == "bin_dirs")
}

// placeFor takes and returns a path under plugins.
func placeFor(release *version.Version, e entry) ([]string, error) {
	plugin, isOne := e.path[0], release.Major() == 1
	switch {
	case strings.Count(plugin, ".") < 3:
		return nil, fmt.Errorf("which no containerd would read; give the plugin its full name, such as %s", criPlugin)
	case isPluginDir(e.path):
		return nil, errors.New("which the agent sets; remove it")
	case isCRI(plugin) && (matches(e.path[1:], "registry", "mirrors") || matches(e.path[1:], "registry", "configs", "*", "tls")):
		return nil, errors.New("which CRI refuses beside the agent's hosts files; use containerd.mirrors and trustedCAs")
	}
	k, writtenAs, found := lookUp(e.path)
	wanted := k.inTwo
	if isOne {
		wanted = k.inOne
	}
	switch isNative := plugin == criPlugin == isOne; {
	case !found && (!isCRI(plugin) || isNative):
		return e.path, nil
	case wanted == nil:
		return nil, fmt.Errorf("which containerd %s has no place for; remove it, or check its spelling", release)
	case !k.kind.holds(e.value):
		return nil, fmt.Errorf("which cannot be %.40v; write %s", fmt.Sprint(e.value), k.kind)
	}
	path := append(slices.Clone(wanted), e.path[len(writtenAs):]...)
	if star := slices.Index(wanted, "*"); star >= 0 {
		path[star] = e.path[slices.Index(writtenAs, "*")]
	}
	return path, nil
}

// lookUp also returns which of the key's two paths was written.
func lookUp(path []string) (k key, writtenAs []string, found bool) {
	for _, k := range knownKeys() {
		for _, pattern := range [][]string{k.inOne, k.inTwo} {
			if pattern != nil && matches(path, pattern...) && (len(path) == len(pattern) || k.kind == anything) {
				return k, pattern, true
			}
		}
	}
	return key{}, nil, false
}

// matches reports whether a path starts with the pattern.
func matches(path []string, pattern ...string) bool {
	return len(path) >= len(pattern) &&
		slices.EqualFunc(path[:len(pattern)], pattern, func(name, want string) bool { return want == "*" || name == want })
}

// CheckKeys refuses a key that containerd would pass over with a warning. It is for new settings: a node that has such a key runs on.
func CheckKeys(containerd string, settings api.ContainerdSettings) error {
	var written table
	release, errRelease := version.ParseGeneric(containerd)
	if err := errors.Join(errRelease, toml.Unmarshal([]byte(settings.Config), &written)); err != nil {
		return fmt.Errorf("cannot be read: %w; mend it", err)
	}
	if release.AtLeast(version.MajorMinor(2, newestKnown+1)) {
		return nil
	}
	for _, e := range entries(written) {
		known := slices.Contains(topLevelKeys, e.path[0])
		if e.path[0] == "plugins" && len(e.path) > 2 && isCRI(e.path[1]) {
			_, _, known = lookUp(e.path[1:])
			known = known || isPluginDir(e.path[1:])
		}
		if !known {
			return fmt.Errorf("sets %s, which containerd %s would ignore; check its spelling, and the table that it stands in",
				describe(e.path), release)
		}
	}
	return nil
}

package layer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/unpack"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// WorkAhead does once what each node's first boot would do. It is for a base that the build has installed, and comes before Complete.
func (l *Layer) WorkAhead(root fs.FS) {
	last := len(l.groups) - 1
	l.add(last, l.target.Recipe.Apt.EarlyBoot...)
	l.target.Recipe.Files = slices.Concat(l.target.Recipe.Files, l.target.Recipe.Apt.EarlyBoot) // so that the Image's units can name them
	if len(l.project.Image.Hooks) == 0 && !slices.ContainsFunc(l.Files, feedsACache) {
		l.add(last, filetree.File("/etc/.updated", ""), filetree.File("/var/.updated", ""))
	}
	l.placePlugins(root)
}

// cached matches what ldconfig, sysusers and hwdb read. systemd runs them at a first boot, unless the files .updated tell it not to.
var cached = regexp.MustCompile(`/(lib(32|64)?|ld\.so\.conf(\.d)?|sysusers\.d|hwdb\.d)(/|$)|\.so(\.|$)`)

func feedsACache(file project.File) bool { return cached.MatchString(file.Path) }

// placePlugins leaves the folder to the agent if a package or the Image puts anything there.
func (l *Layer) placePlugins(root fs.FS) {
	top := path.Dir(runtimeconfig.PluginDir)
	isThere := func(file project.File) bool { return strings.HasPrefix(file.Path, top) || file.Path == path.Dir(top) }
	if _, err := fs.Lstat(root, top[1:]); !errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(l.Files, isThere) {
		return
	}
	for _, plugin := range l.groups[l.pluginGroup].Entries {
		if path.Dir(plugin.Path) == l.Set.Dir(api.CNI) {
			plugin.Path = path.Join(runtimeconfig.PluginDir, path.Base(plugin.Path))
			l.add(l.pluginGroup, plugin)
		}
	}
	l.Image.PlacedPlugins = l.Set.Components[api.CNI].SHA256
}

// UnpackImages spares each node that work. Like WorkAhead it is for a built base, and it needs none yet.
func (l *Layer) UnpackImages(ctx context.Context) error {
	unpacker := unpack.Unpacker{Dir: l.stage.Root}
	l.add(l.imageGroup, filetree.Folder(store.UnpackedDir, 0o700))
	for _, a := range l.archives {
		outline, err := unpacker.Add(ctx, a.file, a.ids)
		if _, isUnusual := errors.AsType[*unpack.UnusualError](err); isUnusual {
			l.Warnings = append(l.Warnings, fmt.Sprintf("each node's first boot must unpack %s, which takes time: %v", a.source, err))
		} else if err != nil {
			return fmt.Errorf("unpacking %s: %w", a.source, err)
		} else {
			l.add(l.imageGroup, filetree.Entry{Path: a.Outline(), Content: outline, Mode: 0o600})
		}
	}
	l.groups[l.imageGroup].Trees = unpacker.Trees
	return nil
}

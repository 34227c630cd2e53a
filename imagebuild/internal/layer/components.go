package layer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// component is one that has been fetched and checked.
type component struct {
	release api.Release
	entries []filetree.Entry
}

// addComponents fetches and unpacks side by side. Each becomes a group of its own, in a fixed order.
func (l *Layer) addComponents(ctx context.Context, agent string, progress io.Writer) error {
	names := append(l.project.Pinned(), api.Agent)
	staged := make([]component, len(names))
	group, ctx := errgroup.WithContext(ctx)
	for i, name := range names {
		group.Go(func() (err error) {
			if name == api.Agent {
				staged[i], err = l.stageAgent(agent)
			} else {
				staged[i], err = l.stagePinned(ctx, name, progress)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, name := range names {
		if name == api.CNI {
			l.pluginGroup = len(l.groups)
		}
		l.groups = append(l.groups, ext4.Group{Entries: staged[i].entries})
		if name.IsProvider() {
			l.Providers[name] = staged[i].release
		} else {
			l.Set.Components[name] = staged[i].release
		}
	}
	return nil
}

func (l *Layer) stagePinned(ctx context.Context, name api.ComponentName, progress io.Writer) (c component, err error) {
	pin := l.lock.Components[name]
	digest, location := pin.SHA256[l.target.Arch], release.Location(name, pin, l.target.Arch)
	file := l.project.Local(location)
	if !release.IsLocal(location) {
		file, err = l.project.Blobs.Get(ctx, location, digest, progress)
		if _, ok := errors.AsType[*fetch.MismatchError](err); ok {
			return c, fmt.Errorf("%w; distrust that server or, if the file was meant to change, run `nodekiln lock --update %s`", err, name)
		} else if err != nil {
			return c, fmt.Errorf("%w; check %s and the network", err, project.PinField(name))
		}
	}
	field, pinned := project.PinField(name), api.Release{Version: pin.Version, SHA256: digest}
	if name.IsProvider() {
		c = component{pinned, []filetree.Entry{{Path: path.Join(store.ProviderDir, string(name)), Source: file, Mode: 0o755}}}
	} else if c, err = l.unpack(name, pinned, file); err != nil {
		return c, err
	}
	if name.IsRuntime() {
		if err := l.stage.CheckRuntime(l.Image, name, digest); err != nil {
			return c, api.Problems{l.project.Doc.Problem(field, err.Error(), "correct its program, its type or its url")}
		}
	}
	for _, entry := range c.entries {
		// Releases mark a licence as executable now and then.
		isMain := path.Base(entry.Path) == string(name) || name.IsRuntime() && path.Base(entry.Path) == name.Handler()
		if err := runsOn(entry.Source, l.target); err != nil && (!errors.Is(err, errNotELF) || isMain) {
			return c, api.Problems{
				l.project.Doc.Problem(field, fmt.Sprintf("%s %v", path.Base(entry.Path), err),
					"use a static build for "+string(l.target.Arch)),
			}
		}
	}
	return c, nil
}

func (l *Layer) stageAgent(file string) (component, error) {
	digest, err := fetch.Digest(file)
	if err != nil {
		return component{}, fmt.Errorf("reading the agent: %w", err)
	}
	return l.unpack(api.Agent, api.Release{SHA256: digest}, file)
}

func (l *Layer) unpack(name api.ComponentName, pinned api.Release, from string) (component, error) {
	file, err := os.Open(from)
	if err != nil {
		return component{}, fmt.Errorf("reading %s: %w", name, err)
	}
	defer file.Close()
	if err := l.stage.Unpack(name, pinned.SHA256, file); err != nil {
		return component{}, err
	}
	entries, err := l.staged(store.ComponentDir(name, pinned.SHA256))
	if sums := store.SumsFile(name, pinned.SHA256); sums != "" {
		entries = append(entries, filetree.Entry{Path: sums, Source: l.stage.Path(sums), Mode: 0o644})
	}
	return component{pinned, entries}, err
}

package layer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/fetch"
	"github.com/nodekiln/nodekiln/internal/release"
	"github.com/nodekiln/nodekiln/internal/store"
)

func (l *Layer) addComponent(ctx context.Context, name api.ComponentName, progress io.Writer) error {
	pin := l.lock.Components[name]
	digest, location := pin.SHA256[l.target.Arch], release.Location(name, pin, l.target.Arch)
	file := l.project.Local(location)
	if !release.IsLocal(location) {
		var err error
		file, err = l.project.Blobs.Get(ctx, location, digest, progress)
		if _, ok := errors.AsType[*fetch.MismatchError](err); ok {
			return fmt.Errorf("%w; distrust that server or, if the file was meant to change, run `nodekiln lock --update %s`", err, name)
		} else if err != nil {
			return fmt.Errorf("%w; check %s and the network", err, project.PinField(name))
		}
	}
	field, pinned := project.PinField(name), api.Release{Version: pin.Version, SHA256: digest}
	if name.IsProvider() {
		l.Providers[name] = pinned
		l.groups = append(l.groups, []ext4.Entry{{Path: path.Join(store.ProviderDir, string(name)), Source: file, Mode: 0o755}})
	} else if err := l.unpack(name, pinned, file); err != nil {
		return err
	}
	for _, entry := range l.groups[len(l.groups)-1] {
		// Releases mark a licence as executable now and then.
		if err := runsOn(entry.Source, l.target); err != nil && (!errors.Is(err, errNotELF) || path.Base(entry.Path) == string(name)) {
			return api.Problems{l.project.Doc.Problem(field, fmt.Sprintf("%s %v", path.Base(entry.Path), err), "use a static build for "+string(l.target.Arch))}
		}
	}
	return nil
}

func (l *Layer) addAgent(file string) error {
	digest, err := fetch.Digest(file)
	if err != nil {
		return fmt.Errorf("reading the agent: %w", err)
	}
	return l.unpack(api.Agent, api.Release{SHA256: digest}, file)
}

// unpack adds a component as a group of its own.
func (l *Layer) unpack(name api.ComponentName, pinned api.Release, from string) error {
	file, err := os.Open(from)
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	defer file.Close()
	if err := l.stage.Unpack(name, pinned.SHA256, file); err != nil {
		return err
	}
	l.Set.Components[name] = pinned
	entries, err := l.staged(l.Set.Dir(name))
	if sums := store.SumsFile(name, pinned.SHA256); sums != "" {
		entries = append(entries, ext4.Entry{Path: sums, Source: l.stage.Path(sums), Mode: 0o644})
	}
	l.groups = append(l.groups, entries)
	return err
}

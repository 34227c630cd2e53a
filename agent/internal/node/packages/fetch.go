package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/dpkg"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

// obtain returns the file of a version: one that the node has kept, or else the pinned one.
func (c *choice) obtain(ctx context.Context, name, version string) (string, error) {
	if kept := keptFile(name, version); exists(c.machine, kept) {
		return kept, nil
	}
	pin := c.pinned[name]
	if pin.Version != version {
		return "", exit.Refuse("the node no longer has %s %s to go back to; pin a lock that has the version you want, with allowDowngrade",
			name, version)
	}
	file := downloadedFile(pin)
	if digest, _ := fetch.Digest(c.machine.Path(file)); digest == pin.SHA256 { // one that cannot be read is fetched again
		return file, nil
	}
	err := c.download(ctx, pin, file)
	if _, mismatch := errors.AsType[*fetch.MismatchError](err); mismatch {
		return "", exit.Refuse("%s %s: %w; lock the Image again, or distrust that archive", name, version, err)
	} else if err != nil {
		return "", fmt.Errorf("fetching %s %s: %w; an archive drops a version that has a later fix, and `nodekiln mirror` keeps it", name,
			version, err)
	}
	c.machine.Changed("staged " + name + " " + version)
	return file, nil
}

// download tries each archive. The digest decides, so it does not matter which of them has the file.
func (c *choice) download(ctx context.Context, pin api.Package, file string) error {
	save := func(body io.Reader) error {
		return place.File(c.machine.Path(file), fetch.Verify(body, pin.SHA256), 0o644)
	}
	if c.Config.Mirror != nil {
		return mirror.Download(ctx, c.Config, pin.Path, pin.SHA256, save)
	}
	archives, err := c.archivesFor(ctx, pin)
	if err != nil {
		return err
	}
	var first error
	for _, archive := range archives {
		url := strings.TrimSuffix(archive, "/") + "/" + pin.Path
		if c.Config.Proxy != nil && strings.HasPrefix(url, "http") {
			err = mirror.Download(ctx, c.Config, url, pin.SHA256, save)
		} else {
			err = c.downloadByApt(ctx, url, save)
		}
		if err == nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		first = cmp.Or(first, err)
	}
	return cmp.Or(first, errors.New("the node knows no archive"))
}

// archivesFor puts the likely ones first.
func (c *choice) archivesFor(ctx context.Context, pin api.Package) ([]string, error) {
	own, err := dpkg.Archives(ctx, c.machine)
	if pin.Archive != "main" && pin.Archive != "security" {
		return slices.Concat(c.Set.Archives, own), err
	}
	isUnlikely := func(archive string) bool { return strings.Contains(archive, "security") != (pin.Archive == "security") }
	likely := slices.DeleteFunc(slices.Clone(own), isUnlikely)
	return slices.Concat(likely, slices.DeleteFunc(own, func(archive string) bool { return !isUnlikely(archive) })), err
}

func (c *choice) downloadByApt(ctx context.Context, url string, save func(io.Reader) error) error {
	const partial = Dir + "/partial"
	// apt would go on from the end of what is there.
	if err := c.machine.Quiet().Remove(partial); err != nil {
		return err
	}
	defer os.Remove(c.machine.Path(partial))
	if err := dpkg.Download(ctx, c.machine, url, partial); err != nil {
		return err
	}
	body, err := os.Open(c.machine.Path(partial))
	if err != nil {
		return err
	}
	defer body.Close()
	return save(body)
}

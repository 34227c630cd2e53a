// Package fill copies pinned files to a mirror. It is apart from package mirror so that the agent links none of it.
package fill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

// File is one pinned file.
type File struct {
	Name, SHA256 string
	// Get returns its path on this machine. Downloaded bytes are copied to progress.
	Get func(ctx context.Context, progress io.Writer) (string, error)
}

// FromURL names a file that comes through the cache.
func FromURL(location, digest string, blobs fetch.Cache) File {
	return File{path.Base(location), digest, func(ctx context.Context, progress io.Writer) (string, error) {
		return blobs.Get(ctx, location, digest, progress)
	}}
}

// Components lists the files of pins for every architecture, but for those that name a path.
func Components(pins map[api.ComponentName]api.Component, blobs fetch.Cache) (files []File) {
	for _, component := range slices.Sorted(maps.Keys(pins)) {
		pin := pins[component]
		for _, arch := range slices.Sorted(maps.Keys(pin.SHA256)) {
			if location := release.Location(component, pin, arch); !release.IsLocal(location) {
				file := FromURL(location, pin.SHA256[arch], blobs)
				file.Name = fmt.Sprintf("%s %s for %s", component, pin.Version, arch)
				files = append(files, file)
			}
		}
	}
	return files
}

// Source reads a mirror as this machine's user, with the credentials of `docker login`.
func Source(address mirror.Address) mirror.Source {
	return mirror.Source{Address: address, Transport: http.DefaultTransport, Login: func() (username, password string, err error) {
		server, err := url.Parse(string(address))
		if err != nil {
			return "", "", err
		}
		registry, err := name.NewRegistry(server.Host)
		if err != nil {
			return "", "", err
		}
		found, err := authn.DefaultKeychain.Resolve(registry)
		if err != nil {
			return "", "", err
		}
		login, err := found.Authorization()
		if err != nil {
			return "", "", err
		} else if login.IdentityToken != "" {
			return "", login.IdentityToken, nil
		}
		return login.Username, login.Password, nil
	}}
}

// store is a mirror that can be written.
type store interface {
	has(ctx context.Context, digest string) (bool, error)
	put(ctx context.Context, file File, path string) error
}

type folder struct{ mirror.Address }

// has reads the file, so a damaged one is replaced.
func (f folder) has(_ context.Context, digest string) (bool, error) {
	found, _ := fetch.Digest(f.Locate(digest)) // put reports a folder that cannot be used
	return found == digest, nil
}

func (f folder) put(_ context.Context, file File, path string) error {
	content, err := os.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	return place.File(f.Locate(file.SHA256), fetch.Verify(content, file.SHA256), 0o644)
}

// Result counts distinct files.
type Result struct {
	Copied  int `json:"copied"`
	Present int `json:"present"`
}

const parallel = 8

// Copy adds the files that a folder or a registry lacks. One that fails does not hold up the others, and another run goes on from there.
func Copy(ctx context.Context, to mirror.Address, files []File, progress io.Writer) (result Result, err error) {
	var target store = folder{to}
	if to.IsFolder() {
		err = place.Folder(filepath.Dir(to.Locate("-")), 0o755)
	} else {
		target, err = openRegistry(ctx, to)
	}
	if err != nil {
		return result, fmt.Errorf("opening %s: %w; check --to, and your right to write there", to, err)
	}
	slices.SortStableFunc(files, func(a, b File) int { return cmp.Compare(a.SHA256, b.SHA256) })
	var (
		group    errgroup.Group
		mutex    sync.Mutex
		failures []error
	)
	group.SetLimit(parallel)
	for _, file := range slices.CompactFunc(files, func(a, b File) bool { return a.SHA256 == b.SHA256 }) {
		group.Go(func() error {
			present, err := copyOne(ctx, target, file, progress)
			mutex.Lock()
			defer mutex.Unlock()
			switch {
			case err != nil:
				failures = append(failures, fmt.Errorf("copying %s: %w", file.Name, err))
			case present:
				result.Present++
			default:
				result.Copied++
			}
			return nil
		})
	}
	if err := errors.Join(group.Wait(), ctx.Err()); err != nil || failures == nil {
		return result, err
	}
	return result, fmt.Errorf("%w; files that failed: %d. Mend that, and run this again: it keeps what it has copied", failures[0],
		len(failures))
}

func copyOne(ctx context.Context, target store, file File, progress io.Writer) (present bool, err error) {
	if present, err := target.has(ctx, file.SHA256); present || err != nil {
		return present, err
	}
	path, err := file.Get(ctx, progress)
	if err != nil {
		return false, err
	}
	return false, target.put(ctx, file, path)
}

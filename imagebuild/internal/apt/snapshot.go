package apt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror/fill"
)

const maxIndex = 1 << 20

// snapshot is a service that keeps what the archives drop. Nothing of it is trusted: the lock's digest decides.
type snapshot struct {
	url    string
	byHash bool
}

// get returns a package's path in the cache.
func (m Mirrors) get(ctx context.Context, p api.Package, blobs fetch.Cache, progress io.Writer) (string, error) {
	if p.Archive == api.LocalArchive {
		return m.getFile(p, blobs)
	}
	blob, err := blobs.Get(ctx, m.urls()[p.Archive]+"/"+p.Path, p.SHA256, progress)
	// The names of another archive's packages do not go to the distro's service.
	if status, ok := errors.AsType[*fetch.StatusError](err); !ok || m.snapshot.url == "" || m.others[p.Archive] != "" ||
		status.Code != http.StatusNotFound && status.Code != http.StatusGone {
		return blob, err
	}
	locations, failure := m.snapshot.locate(ctx, p, blobs.Client)
	for _, location := range locations {
		blob, failure = blobs.Get(ctx, location, p.SHA256, progress)
		if failure == nil {
			return blob, nil
		}
	}
	return "", fmt.Errorf("%w, and then %w", err, failure)
}

// locate may name several files, since two archives can hold different builds of one version.
func (s snapshot) locate(ctx context.Context, p api.Package, client *http.Client) (locations []string, err error) {
	if !s.byHash {
		return []string{s.url + "/" + url.PathEscape(path.Base(p.Path))}, nil
	}
	var index struct {
		Result []struct{ Architecture, Hash string }
	}
	location := s.url + "/mr/binary/" + url.PathEscape(p.Name) + "/" + url.PathEscape(p.Version) + "/binfiles"
	err = fetch.Download(ctx, client, location, func(body io.Reader) error {
		return json.NewDecoder(io.LimitReader(body, maxIndex)).Decode(&index)
	})
	if err != nil {
		return nil, err
	}
	for _, file := range index.Result {
		if strings.HasSuffix(p.Path, "_"+file.Architecture+".deb") {
			locations = append(locations, s.url+"/file/"+url.PathEscape(file.Hash))
		}
	}
	if locations == nil {
		return nil, fmt.Errorf("%s lists no %s", location, path.Base(p.Path))
	}
	return locations, nil
}

// File names a package for a mirror.
func (m Mirrors) File(p api.Package, blobs fetch.Cache) fill.File {
	return fill.File{Name: path.Base(p.Path), SHA256: p.SHA256, Get: func(ctx context.Context, progress io.Writer) (string, error) {
		return m.get(ctx, p, blobs, progress)
	}}
}

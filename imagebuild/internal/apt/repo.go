package apt

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

const parallel = 8

// Repo fills dir, on the cache's file system, with a flat archive of exactly
// these packages. It returns the time of the newest, in Unix seconds.
func Repo(ctx context.Context, dir string, packages []api.Package, mirrors Mirrors, blobs fetch.Cache, progress io.Writer) (int64, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return 0, err
	}
	stanzas, times := make([]string, len(packages)), make([]int64, len(packages)+1)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, p := range packages {
		group.Go(func() error {
			blob, err := mirrors.get(ctx, p, blobs, progress)
			if err != nil {
				return fmt.Errorf("%w; check the mirror or, if it no longer has this version, "+
					"set archive.snapshotURL or run `nodekiln lock --update packages`", err)
			}
			if stanzas[i], times[i], err = index(ctx, dir, blob, p); err != nil {
				return fmt.Errorf("indexing %s: %w", p.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return slices.Max(times), os.WriteFile(filepath.Join(dir, "Packages"), []byte(strings.Join(stanzas, "\n")), 0o644)
}

func index(ctx context.Context, dir, blob string, p api.Package) (stanza string, made int64, err error) {
	name := p.SHA256 + ".deb"
	if err := os.Link(blob, filepath.Join(dir, name)); err != nil {
		return "", 0, err
	}
	control, err := tool.Output(tool.Command(ctx, "dpkg-deb", "--field", blob))
	if err != nil {
		return "", 0, err
	}
	deb, err := os.Open(blob)
	if err != nil {
		return "", 0, err
	}
	defer deb.Close()
	info, err := deb.Stat()
	if err != nil {
		return "", 0, err
	}
	// The first header of the ar archive holds the package's build time.
	stamp := make([]byte, 12)
	if _, err := deb.ReadAt(stamp, 24); err != nil {
		return "", 0, err
	}
	made, err = strconv.ParseInt(strings.TrimSpace(string(stamp)), 10, 64)
	return fmt.Sprintf("%sFilename: ./%s\nSize: %d\nSHA256: %s\n", control, name, info.Size(), p.SHA256), made, err
}

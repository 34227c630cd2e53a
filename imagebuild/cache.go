package imagebuild

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// CacheEntry is one base or one download.
type CacheEntry struct {
	Path string `json:"path"`
	// Bytes is what it takes on the disk.
	Bytes int64     `json:"bytes"`
	Used  time.Time `json:"used"`
}

// Cache lists what a cache holds, or what a prune removes from it.
type Cache struct {
	Dir       string       `json:"dir"`
	Bases     []CacheEntry `json:"bases"`
	Downloads []CacheEntry `json:"downloads"`
}

// cacheEntry matches what nodekiln puts in the cache, whole or in part. Nothing else is counted or removed.
var cacheEntry = regexp.MustCompile(`^[0-9a-f]{64}$|^\.[0-9a-f]{64}\.partial$|^\.partial-`)

// ReadCache changes nothing.
func ReadCache(dir string) (Cache, error) {
	bases, errBases := readCacheEntries(filepath.Join(dir, "bases"))
	downloads, errDownloads := readCacheEntries(fetch.Blobs(dir).Dir)
	if err := errors.Join(errBases, errDownloads); err != nil {
		return Cache{}, fmt.Errorf("reading the cache: %w; check NODEKILN_CACHE", err)
	}
	return Cache{Dir: dir, Bases: bases, Downloads: downloads}, nil
}

func readCacheEntries(dir string) ([]CacheEntry, error) {
	found, err := os.ReadDir(dir)
	entries := []CacheEntry{}
	for _, file := range found {
		// A build that runs may have just removed it.
		if info, err := file.Info(); err == nil && cacheEntry.MatchString(file.Name()) {
			path := filepath.Join(dir, file.Name())
			entries = append(entries, CacheEntry{Path: path, Bytes: diskUsage(path), Used: info.ModTime().UTC()})
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return entries, err
}

// diskUsage counts blocks, since a base is a sparse file. It leaves out what it cannot read.
func diskUsage(root string) (bytes int64) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

// CachePruneOptions are the arguments of `nodekiln cache prune`.
type CachePruneOptions struct {
	Dir       string
	UnusedFor time.Duration
	DryRun    bool
	Progress  io.Writer
}

// PruneCache waits for the builds that run, and returns what it has removed.
func PruneCache(ctx context.Context, o CachePruneOptions) (Cache, error) {
	if !o.DryRun {
		release, err := fetch.HoldAlone(ctx, o.Dir, o.Progress)
		if err != nil {
			return Cache{}, fmt.Errorf("%w; check NODEKILN_CACHE", err)
		}
		defer release()
	}
	doomed, err := ReadCache(o.Dir)
	isFresh := func(entry CacheEntry) bool { return time.Since(entry.Used) < o.UnusedFor }
	doomed.Bases, doomed.Downloads = slices.DeleteFunc(doomed.Bases, isFresh), slices.DeleteFunc(doomed.Downloads, isFresh)
	if err != nil || o.DryRun {
		return doomed, err
	}
	for _, entry := range slices.Concat(doomed.Bases, doomed.Downloads) {
		if err := os.RemoveAll(entry.Path); err != nil {
			return doomed, fmt.Errorf("pruning the cache: %w; run this as the user who builds", err)
		}
	}
	return doomed, nil
}

package fetch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
)

// Cache keeps files under their SHA-256. A file appears only whole and checked.
type Cache struct {
	Dir    string
	Client *http.Client
	// Mirror, if set, serves each file whose digest is known, in place of its URL.
	Mirror func(ctx context.Context, digest string, use func(io.Reader) error) error
}

// Lookup returns the path of a cached file. It reads the file, so a damaged one counts as missing.
func (c Cache) Lookup(digest string) (path string, ok bool) {
	path = filepath.Join(c.Dir, digest)
	got, err := Digest(path)
	if ok = err == nil && got == digest; ok {
		MarkUsed(path)
	}
	return path, ok
}

// Get returns the path of the file with that digest, and downloads it if need
// be. With no digest it takes what url serves; the path's last element is then
// the digest. Downloaded bytes are copied to progress.
func (c Cache) Get(ctx context.Context, url, digest string, progress io.Writer) (string, error) {
	path, ok := c.Lookup(digest)
	if ok {
		return path, nil
	}
	keep := func(body io.Reader) (err error) {
		path, err = c.Put(io.TeeReader(body, progress), digest)
		return err
	}
	var err error
	if c.Mirror != nil && digest != "" {
		err = c.Mirror(ctx, digest, keep)
	} else {
		err = Download(ctx, c.Client, url, keep)
	}
	return path, err
}

// Put stores r, which must have that digest if one is given, and returns its path.
func (c Cache) Put(r io.Reader, digest string) (string, error) {
	if digest != "" {
		r = Verify(r, digest)
	}
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return "", fmt.Errorf("making the cache: %w; set NODEKILN_CACHE to a folder that you can write", err)
	}
	file, err := os.CreateTemp(c.Dir, ".partial-")
	if err != nil {
		return "", fmt.Errorf("writing to the cache: %w; set NODEKILN_CACHE to a folder that you can write", err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(file, sum), r); err != nil {
		return "", err
	}
	if err := file.Chmod(0o644); err != nil {
		return "", err
	}
	// No sync is needed: Lookup notices what a power cut has damaged.
	path := filepath.Join(c.Dir, hex.EncodeToString(sum.Sum(nil)))
	return path, os.Rename(file.Name(), path)
}

// CacheDir returns the folder of all that nodekiln caches on this machine.
func CacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	dir = filepath.Join(dir, "nodekiln")
	if os.Getenv("NODEKILN_CACHE") != "" {
		dir, err = filepath.Abs(os.Getenv("NODEKILN_CACHE"))
	}
	if err != nil {
		return "", fmt.Errorf("finding the cache: %w; set NODEKILN_CACHE", err)
	}
	return dir, nil
}

// Blobs returns the downloads of a CacheDir.
func Blobs(cacheDir string) Cache {
	return Cache{Dir: filepath.Join(cacheDir, "blobs"), Client: http.DefaultClient}
}

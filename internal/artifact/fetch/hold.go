package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/internal/retry"
)

// Hold keeps `nodekiln cache prune` out of a CacheDir until release is called. Any number of commands can hold it at once.
// It holds nothing if the folder cannot be made: nothing is cached there then, and the first write says why.
func Hold(ctx context.Context, cacheDir string, progress io.Writer) (release func(), err error) {
	release, err = lockCache(ctx, cacheDir, syscall.LOCK_SH, func() { fmt.Fprintln(progress, "waiting for the cache to be pruned") })
	if _, isPath := errors.AsType[*fs.PathError](err); isPath {
		return func() {}, nil
	}
	return release, err
}

// HoldAlone waits until no command holds the cache, and keeps them all out.
func HoldAlone(ctx context.Context, cacheDir string, progress io.Writer) (release func(), err error) {
	return lockCache(ctx, cacheDir, syscall.LOCK_EX, func() { fmt.Fprintln(progress, "waiting for the builds that use the cache") })
}

func lockCache(ctx context.Context, dir string, how int, announce func()) (release func(), err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	announce = sync.OnceFunc(announce)
	err = retry.Poll(ctx, retry.RealClock, retry.Every(200*time.Millisecond), retry.Forever, func() (bool, error) {
		err := syscall.Flock(int(folder.Fd()), how|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			announce()
			return false, nil
		}
		return true, err
	})
	if err != nil {
		folder.Close()
		return nil, fmt.Errorf("locking the cache %s: %w", dir, err)
	}
	return func() { folder.Close() }, nil
}

// MarkUsed notes the time by which a prune judges an entry of the cache.
func MarkUsed(path string) {
	_ = os.Chtimes(path, time.Time{}, time.Now()) // a cache that cannot be written is not pruned either
}

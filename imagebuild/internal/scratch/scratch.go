// Package scratch gives a build a private folder beside the result that it will publish.
package scratch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/internal/retry"
)

// Folder is claimed by one build at a time.
type Folder struct {
	Dir string

	lock *os.File
}

// Claim returns the empty scratch folder of result, and waits while another
// build holds it. Its name is fixed, so the next build clears what a killed one left.
func Claim(ctx context.Context, result string, progress io.Writer) (*Folder, error) {
	dir := filepath.Join(filepath.Dir(result), "."+filepath.Base(result)+".partial")
	var folder *Folder
	announce := sync.OnceFunc(func() { fmt.Fprintf(progress, "waiting for another build of %s\n", result) })
	err := retry.Poll(ctx, retry.RealClock, retry.Every(200*time.Millisecond), retry.Forever, func() (claimed bool, err error) {
		if folder, err = try(dir); err != nil {
			return false, fmt.Errorf("making a working folder: %w", err)
		}
		if folder == nil {
			announce()
		}
		return folder != nil, nil
	})
	return folder, err
}

// try locks the folder itself. It returns nil if another build has it, or has just removed it.
func try(dir string) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, unlessBusy(err)
	}
	if err := takeOver(lock); err != nil {
		lock.Close()
		return nil, unlessBusy(err)
	}
	return &Folder{Dir: dir, lock: lock}, nil
}

func takeOver(lock *os.File) error {
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return err
	}
	held, errHeld := lock.Stat()
	named, errNamed := os.Stat(lock.Name())
	if err := errors.Join(errHeld, errNamed); err != nil {
		return err
	} else if !os.SameFile(held, named) {
		return syscall.EWOULDBLOCK
	}
	left, err := lock.Readdirnames(0)
	for _, name := range left {
		err = errors.Join(err, os.RemoveAll(filepath.Join(lock.Name(), name)))
	}
	return err
}

func unlessBusy(err error) error {
	if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// Release removes the folder with all that is still in it.
func (f *Folder) Release() {
	_ = os.RemoveAll(f.Dir) // the next Claim clears what stays
	f.lock.Close()
}

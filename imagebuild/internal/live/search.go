package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/leftover"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Search shows a search the files that have changed since a time, and the content of each initramfs among them.
// What is older came with the vendor's image, or from the user's own provisioners.
func Search(ctx context.Context, recipe distros.Recipe, since time.Time, search *leftover.Search) error {
	var root unix.Stat_t
	if err := unix.Stat("/", &root); err != nil {
		return fmt.Errorf("searching the machine: %w", err)
	}
	return filepath.WalkDir("/", func(name string, entry fs.DirEntry, err error) error {
		var info unix.Stat_t
		if err = cmp.Or(err, unix.Lstat(name, &info)); errors.Is(err, fs.ErrNotExist) {
			return ctx.Err() // it has just gone
		} else if err != nil {
			return fmt.Errorf("searching %s: %w", name, err)
		}
		// /boot or /var may have a partition of its own. A deeper mount, such as a snap, is no part of the disk.
		if entry.IsDir() && (slices.Contains(recipe.Mounted, name) || info.Dev != root.Dev && filepath.Dir(name) != "/") {
			return fs.SkipDir
		}
		if !entry.Type().IsRegular() || time.Unix(info.Ctim.Unix()).Before(since) && !leftover.ListsDigests(name) {
			return nil
		}
		if strings.HasPrefix(name, "/boot/initrd.img-") {
			return searchInitramfs(ctx, name, search)
		}
		return see(search, name, name)
	})
}

func see(search *leftover.Search, name, file string) error {
	info, err := os.Stat(file)
	if err == nil && search.Wants(name, info.Size()) {
		var content []byte
		if content, err = os.ReadFile(file); err == nil {
			search.Add(name, info.Mode(), content)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("searching %s: %w", name, err)
	}
	return nil
}

// searchInitramfs uses the machine's own tool, which knows whatever compression the vendor chose.
func searchInitramfs(ctx context.Context, image string, search *leftover.Search) error {
	dir, err := os.MkdirTemp("/var/tmp", "nodekiln-initramfs-")
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", image, err)
	}
	defer os.RemoveAll(dir)
	if _, err := tool.Output(tool.Command(ctx, "unmkinitramfs", image, dir)); err != nil {
		return fmt.Errorf("unpacking %s: %w", image, err)
	}
	return filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		// One that starts with microcode is unpacked to two folders.
		return see(search, leftover.Inside(image, strings.TrimPrefix(strings.TrimPrefix(file, dir), "/main/")), file)
	})
}

package ext4

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// View returns the files for reading, with links followed as the booted system would. It is not safe for concurrent use.
func (f FS) View(ctx context.Context) fs.FS {
	return view{ctx, &tree{fs: f, root: &inode{kind: folder, number: "2"}, readOnly: true}}
}

type view struct {
	ctx  context.Context
	tree *tree
}

func (v view) find(name string, follow bool) (info, error) {
	at := path.Join("/", name)
	for range maxLinks {
		if at == "/" {
			return info{".", v.tree.root}, nil
		}
		dir, siblings, err := v.tree.enter(v.ctx, path.Dir(at))
		node := siblings[path.Base(at)]
		if err == nil && node == nil || errors.Is(err, errNotFolder) {
			err = fs.ErrNotExist
		}
		if err != nil {
			return info{}, &fs.PathError{Op: "reading", Path: "/" + name, Err: err}
		} else if node.kind != link || !follow {
			return info{path.Base(name), node}, nil
		}
		target, err := v.tree.target(v.ctx, node)
		if err != nil {
			return info{}, err
		} else if path.IsAbs(target) {
			dir = "/"
		}
		at = path.Join(dir, target)
	}
	return info{}, fmt.Errorf("the links of /%s form a loop", name)
}

func (v view) Stat(name string) (fs.FileInfo, error)  { return v.find(name, true) }
func (v view) Lstat(name string) (fs.FileInfo, error) { return v.find(name, false) }

func (v view) ReadLink(name string) (string, error) {
	found, err := v.find(name, false)
	if err != nil {
		return "", err
	} else if found.kind != link {
		return "", fmt.Errorf("/%s is not a link", name)
	}
	return v.tree.target(v.ctx, found.inode)
}

func (v view) ReadDir(name string) ([]fs.DirEntry, error) {
	found, err := v.find(name, true)
	if err != nil {
		return nil, err
	} else if !found.IsDir() {
		return nil, fmt.Errorf("/%s is %w", name, errNotFolder)
	}
	children, err := v.tree.children(v.ctx, found.inode)
	var entries []fs.DirEntry
	for _, child := range slices.Sorted(maps.Keys(children)) {
		if child != "." && child != ".." {
			entries = append(entries, fs.FileInfoToDirEntry(info{child, children[child]}))
		}
	}
	return entries, err
}

func (v view) Open(name string) (fs.File, error) {
	found, err := v.find(name, true)
	if err != nil {
		return nil, err
	}
	f := v.tree.fs
	cmd := tool.Command(v.ctx, "debugfs", "-R", "cat <"+found.number+">", fmt.Sprintf("./%s?offset=%d", filepath.Base(f.Disk), f.Offset))
	cmd.Dir = filepath.Dir(f.Disk)
	content, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("reading /%s: %w", name, err)
	}
	return &file{found, cmd, content, found.size}, nil
}

type file struct {
	info    info
	cmd     *exec.Cmd
	content io.ReadCloser
	left    int64
}

func (f *file) Stat() (fs.FileInfo, error) { return f.info, nil }

// Read counts, since debugfs exits with 0 after an error.
func (f *file) Read(p []byte) (int, error) {
	n, err := f.content.Read(p)
	f.left -= int64(n)
	if errors.Is(err, io.EOF) && f.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (f *file) Close() error {
	err := f.content.Close()
	_ = f.cmd.Wait() // it fails if the file was not read to its end
	return err
}

type info struct {
	name string
	*inode
}

func (i info) Name() string { return i.name }
func (i info) Size() int64  { return i.size }
func (i info) Mode() fs.FileMode {
	return map[kind]fs.FileMode{folder: fs.ModeDir, link: fs.ModeSymlink}[i.kind]
}
func (i info) ModTime() time.Time { return time.Time{} }
func (i info) IsDir() bool        { return i.kind == folder }
func (i info) Sys() any           { return nil }

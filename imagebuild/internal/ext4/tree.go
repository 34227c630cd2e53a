package ext4

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
)

type kind int

const (
	folder kind = iota
	link
	other
)

// inode is an entry of a folder: one that is on the disk, or one that a pending command makes.
type inode struct {
	kind     kind
	number   string
	size     int64
	target   string
	children map[string]*inode
}

// tree mirrors the folders that a write or a read touches.
type tree struct {
	fs       FS
	root     *inode
	commands []string
	// readOnly keeps enter from making folders.
	readOnly bool
}

const maxLinks = 40

var errNotFolder = errors.New("not a folder")

// listLine reads /INODE/MODE/UID/GID/NAME/SIZE/.
var listLine = regexp.MustCompile(`(?m)^/([1-9]\d*)/(\d\d)(\d{4})/\d+/\d+/([^/]+)/(\d*)/$`)

func (t *tree) children(ctx context.Context, dir *inode) (map[string]*inode, error) {
	if dir.children != nil {
		return dir.children, nil
	}
	out, err := t.fs.debugfs(ctx, false, "ls -p <"+dir.number+">")
	if err != nil {
		return nil, err
	}
	dir.children = map[string]*inode{}
	for _, line := range listLine.FindAllStringSubmatch(out, -1) {
		child := &inode{kind: other, number: line[1]}
		child.size, _ = strconv.ParseInt(line[5], 10, 64) // a folder has none
		switch line[2] {
		case "04":
			child.kind = folder
		case "12":
			child.kind = link
		}
		dir.children[line[4]] = child
	}
	return dir.children, nil
}

var shortTarget = regexp.MustCompile(`Fast link dest: "(.*)"`)

func (t *tree) target(ctx context.Context, n *inode) (string, error) {
	if n.target != "" {
		return n.target, nil
	}
	out, err := t.fs.debugfs(ctx, false, "stat <"+n.number+">")
	if err != nil {
		return "", err
	}
	if m := shortTarget.FindStringSubmatch(out); m != nil {
		return m[1], nil
	}
	out, err = t.fs.debugfs(ctx, false, "cat <"+n.number+">")
	_, target, _ := strings.Cut(out, "\n") // debugfs echoes the command
	return target, err
}

// enter follows a folder's path as the booted system would, makes what is
// missing, and returns its path without links and its entries.
func (t *tree) enter(ctx context.Context, dir string) (string, map[string]*inode, error) {
restart:
	for range maxLinks {
		at, node := "/", t.root
		names := strings.FieldsFunc(dir, func(r rune) bool { return r == '/' })
		for i, name := range names {
			children, err := t.children(ctx, node)
			if err != nil {
				return "", nil, err
			}
			if children[name] == nil && t.readOnly {
				return "", nil, fs.ErrNotExist
			} else if children[name] == nil {
				t.mkdir(at, children, name, 0o755)
			}
			switch node = children[name]; node.kind {
			case link:
				target, err := t.target(ctx, node)
				if err != nil {
					return "", nil, err
				}
				if path.IsAbs(target) {
					at = "/"
				}
				dir = path.Join(at, target, path.Join(names[i+1:]...))
				continue restart
			case other:
				return "", nil, fmt.Errorf("%s is a file, %w", path.Join(at, name), errNotFolder)
			}
			at = path.Join(at, name)
		}
		children, err := t.children(ctx, node)
		return at, children, err
	}
	return "", nil, errors.New("its links form a loop")
}

func (t *tree) mkdir(parent string, siblings map[string]*inode, name string, mode uint32) {
	siblings[name] = &inode{kind: folder, children: map[string]*inode{}}
	t.commands = append(t.commands, "cd "+quote(parent), "mkdir "+quote("./"+name),
		fmt.Sprintf("sif %s mode 0%o", quote("./"+name), 0o40000|mode))
}

package ext4

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Tree is a new folder, and all that is in it. Unlike an entry, a node has every attribute that a tar can give it.
type Tree struct {
	Path string
	// Dir is a folder on this machine, with the contents of the files.
	Dir string
	// Nodes has each folder before what is in it.
	Nodes []*Node
}

// Type is the part of an inode's mode that says what it is.
type Type uint32

// The types.
const (
	FIFO        Type = 0o010000
	CharDevice  Type = 0o020000
	Directory   Type = 0o040000
	BlockDevice Type = 0o060000
	Regular     Type = 0o100000
	Symlink     Type = 0o120000
)

// Node is one inode.
type Node struct {
	// Paths count from the tree's folder, and start with a slash. Only a file has several.
	Paths    []string
	Type     Type
	Mode     uint32
	UID, GID uint32
	Modified time.Time
	Xattrs   map[string]string

	// Content is the number that names a file's content in the tree's Dir.
	Content int
	Size    int64
	// Target is a link's.
	Target       string
	Major, Minor int64
}

// Room returns how many bytes a tree takes at most. A file system has an inode for each 16 KiB, so no node counts for less.
func (t Tree) Room() (room int64) {
	for _, n := range t.Nodes {
		room += max(n.Size+4096, 16384)
	}
	return room
}

// putTree works in a new folder beside the disk, so that no path of the host needs quoting.
func (f FS) putTree(ctx context.Context, t Tree, scratch string) error {
	contents, err := filepath.Abs(t.Dir)
	if err == nil {
		err = os.Mkdir(scratch, 0o700)
	}
	if err == nil {
		err = os.Symlink(contents, filepath.Join(scratch, "contents"))
	}
	if err != nil {
		return err
	}
	s := &script{root: t.Path, scratch: scratch, shortScratch: path.Join(filepath.Base(filepath.Dir(scratch)), filepath.Base(scratch))}
	s.add("mkdir %s", quote(t.Path))
	s.add("sif %s mode 040755", quote(t.Path))
	for _, n := range t.Nodes {
		if err := s.create(n); err != nil {
			return err
		}
	}
	s.addHardLinks(t.Nodes)
	_, err = f.debugfs(ctx, true, s.commands...)
	return err
}

// script gathers the commands for one tree.
type script struct {
	root, scratch, shortScratch string

	dir      string
	commands []string
}

func (s *script) add(format string, args ...any) {
	s.commands = append(s.commands, fmt.Sprintf(format, args...))
}

// enter goes to a path's folder, and returns its quoted name there. Without ./ debugfs would read <2> as an inode's number.
func (s *script) enter(name string) string {
	if dir := path.Join(s.root, path.Dir(name)); dir != s.dir {
		s.dir = dir
		s.add("cd %s", quote(dir))
	}
	return quote("./" + path.Base(name))
}

func (s *script) create(n *Node) error {
	name := s.enter(n.Paths[0])
	bare := quote(path.Base(n.Paths[0])) // mknod takes no path
	switch n.Type {
	case Directory:
		s.add("mkdir %s", name)
	case Regular:
		s.add("write %s/contents/%d %s", s.shortScratch, n.Content, name)
	case Symlink:
		s.add("symlink %s %s", name, quote(n.Target))
	case FIFO:
		s.add("mknod %s p", bare)
	case CharDevice:
		s.add("mknod %s c %d %d", bare, n.Major, n.Minor)
	case BlockDevice:
		s.add("mknod %s b %d %d", bare, n.Major, n.Minor)
	}
	s.add("sif %s mode 0%o", name, uint32(n.Type)|n.Mode)
	s.add("sif %s mtime @%d", name, n.Modified.Unix())
	if nanoseconds := n.Modified.Nanosecond(); nanoseconds != 0 {
		s.add("sif %s mtime_extra %d", name, uint32(nanoseconds)<<2)
	}
	if n.UID != 0 || n.GID != 0 {
		s.add("sif %s uid %d", name, n.UID)
		s.add("sif %s gid %d", name, n.GID)
	}
	if len(n.Paths) > 1 {
		s.add("sif %s links_count %d", name, len(n.Paths))
	}
	for _, key := range slices.Sorted(maps.Keys(n.Xattrs)) {
		file := strconv.Itoa(len(s.commands))
		if err := os.WriteFile(filepath.Join(s.scratch, file), []byte(n.Xattrs[key]), 0o600); err != nil {
			return err
		}
		s.add("ea_set -f %s/%s %s %s", s.shortScratch, file, name, quote(key))
	}
	return nil
}

// addHardLinks grows each folder first, which ln alone of all commands does not do.
func (s *script) addHardLinks(nodes []*Node) {
	// A block takes at least this many bytes of entries, however long the name that no longer fits.
	const perBlock, perEntry = 4096 - 12 - 264, 12
	room := map[string]int{}
	for _, n := range nodes {
		for _, other := range n.Paths[1:] {
			name, size := s.enter(other), perEntry+len(path.Base(other))
			if room[s.dir] < size {
				s.add("expand_dir .")
				room[s.dir] = perBlock
			}
			room[s.dir] -= size
			s.add("ln %s %s", quote(s.root+n.Paths[0]), name)
		}
	}
}

// CanSpell reports whether debugfs, which reads lines of a limited length, can take a name or a link's target.
func CanSpell(text string) bool {
	return text != "" && len(quote(text)) < 2048 && !strings.ContainsAny(text, "\x00\n\r")
}

package unpack

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
)

const (
	whiteoutPrefix = ".wh."
	opaqueName     = ".wh..wh..opq"
	opaqueXattr    = "trusted.overlay.opaque"
	xattrRecord    = "SCHILY.xattr."
	setgid         = 0o2000
	// ext4's limits. The attributes of a file share one block.
	maxName, maxLinks, maxXattrBytes = 255, 65000, 2048
)

var types = map[byte]ext4.Type{
	tar.TypeDir: ext4.Directory, tar.TypeReg: ext4.Regular, tar.TypeSymlink: ext4.Symlink, tar.TypeLink: ext4.Regular,
	tar.TypeFifo: ext4.FIFO, tar.TypeChar: ext4.CharDevice, tar.TypeBlock: ext4.BlockDevice,
}

// layer is one that lies on those below it, the lowest first.
type layer struct {
	tree   ext4.Tree
	below  []*layer
	byPath map[string]*ext4.Node
	isKept bool
}

func (l *layer) read(ctx context.Context, source oci.Layer) error {
	plain, err := source.Open()
	if err != nil {
		return &UnusualError{err}
	}
	defer plain.Close()
	checked := fetch.Verify(plain, source.DiffID.Hex)
	for archive := tar.NewReader(checked); ctx.Err() == nil; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The digest covers what follows the last entry too.
			if _, err = io.Copy(io.Discard, checked); err == nil {
				return nil
			}
		}
		if err != nil {
			return unusual("reading the layer %s: %w", source.DiffID, err)
		}
		if err := l.add(header, archive); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (l *layer) add(header *tar.Header, content io.Reader) error {
	name := path.Join("/", header.Name)
	if name == "/" || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	n, err := describe(name, header)
	if err != nil {
		return err
	}
	if err := l.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	switch old := l.byPath[name]; {
	case strings.HasPrefix(path.Base(name), whiteoutPrefix):
		return l.hide(name, n)
	case old != nil && old.Type == ext4.Directory && n.Type == ext4.Directory:
		old.Mode, old.UID, old.GID, old.Modified = n.Mode, n.UID, n.GID, n.Modified
		maps.Copy(old.Xattrs, n.Xattrs)
		return nil
	case old != nil:
		return unusual("a layer holds %q twice", name)
	case header.Typeflag == tar.TypeLink:
		return l.link(n, path.Join("/", header.Linkname))
	case n.Type == ext4.Regular:
		n.Content = len(l.tree.Nodes)
		err = save(filepath.Join(l.tree.Dir, strconv.Itoa(n.Content)), content)
	}
	l.put(n)
	return err
}

func (l *layer) put(n *ext4.Node) {
	l.tree.Nodes, l.byPath[n.Paths[0]] = append(l.tree.Nodes, n), n
}

func describe(name string, h *tar.Header) (*ext4.Node, error) {
	n := &ext4.Node{
		Paths: []string{name}, Type: types[h.Typeflag], Mode: uint32(h.Mode) & 0o7777, UID: uint32(h.Uid), GID: uint32(h.Gid),
		Modified: h.ModTime, Xattrs: map[string]string{}, Size: h.Size, Major: h.Devmajor, Minor: h.Devminor,
	}
	if n.Modified.Unix() < 0 {
		n.Modified = time.Unix(0, 0)
	}
	if n.Type == ext4.Symlink {
		n.Mode, n.Target = 0o777, h.Linkname
	}
	switch {
	case n.Type == 0:
		return nil, unusual("%q has the rare type %q", name, h.Typeflag)
	case !ext4.CanSpell(name) || n.Type == ext4.Symlink && !ext4.CanSpell(n.Target), slices.Contains(strings.Split(h.Name, "/"), ".."),
		slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > maxName }):
		return nil, unusual("%q has an odd name or target", name)
	case n.Modified.Unix() > math.MaxInt32, int(n.UID) != h.Uid, int(n.GID) != h.Gid, uint64(n.Major|n.Minor) > math.MaxUint8:
		return nil, unusual("%q has a time, an owner or a device out of the usual range", name)
	}
	return n, readXattrs(n, h)
}

func readXattrs(n *ext4.Node, h *tar.Header) error {
	size := 0
	for _, record := range slices.Sorted(maps.Keys(h.PAXRecords)) {
		key, isXattr := strings.CutPrefix(record, xattrRecord)
		if !isXattr {
			continue
		}
		n.Xattrs[key] = h.PAXRecords[record]
		size += 32 + len(key) + len(n.Xattrs[key])
		isUsers := strings.HasPrefix(key, "user.") && (n.Type == ext4.Regular || n.Type == ext4.Directory)
		if !isUsers && !strings.HasPrefix(key, "security.") || size > maxXattrBytes || !ext4.CanSpell(key) {
			return unusual("%q has the attribute %q", n.Paths[0], key)
		}
	}
	return nil
}

// makeFolder adds one that the tar leaves out. It takes its owner and its mode from the nearest layer that has it.
func (l *layer) makeFolder(dir string) error {
	if n := l.byPath[dir]; n != nil && n.Type != ext4.Directory {
		return unusual("a layer writes through %q, which is no folder", dir)
	} else if n != nil || dir == "/" {
		return nil
	}
	if err := l.makeFolder(path.Dir(dir)); err != nil {
		return err
	}
	n := &ext4.Node{Paths: []string{dir}, Type: ext4.Directory, Mode: 0o755, Modified: time.Unix(0, 0), Xattrs: map[string]string{}}
	for _, lower := range slices.Backward(l.below) {
		if found := lower.byPath[dir]; found != nil && found.Type == ext4.Directory {
			n.Mode, n.UID, n.GID, n.Modified = found.Mode, found.UID, found.GID, found.Modified
			maps.Copy(n.Xattrs, found.Xattrs)
			delete(n.Xattrs, opaqueXattr)
			l.put(n)
			return nil
		} else if lower.hasLinkOn(dir) {
			return unusual("a layer leaves out the folder %q, which is a link or a file in a lower one", dir)
		}
	}
	if parent := l.byPath[path.Dir(dir)]; parent != nil && parent.Mode&setgid != 0 {
		return unusual("a layer leaves out the folder %q, which would inherit a group", dir)
	}
	l.put(n)
	return nil
}

// hasLinkOn reports whether anything but a folder lies on a path.
func (l *layer) hasLinkOn(dir string) bool {
	for ; dir != "/"; dir = path.Dir(dir) {
		if n := l.byPath[dir]; n != nil && n.Type != ext4.Directory {
			return true
		}
	}
	return false
}

// hide turns a tar's whiteout into that of overlayfs.
func (l *layer) hide(whiteout string, n *ext4.Node) error {
	dir, base := path.Dir(whiteout), path.Base(whiteout)
	name := path.Join(dir, strings.TrimPrefix(base, whiteoutPrefix))
	switch {
	case base == opaqueName && dir == "/", base != opaqueName && (l.byPath[name] != nil || path.Dir(name) != dir || name == "/"):
		return unusual("a layer has the odd whiteout %q", whiteout)
	case len(l.below) == 0:
	case base == opaqueName:
		l.byPath[dir].Xattrs[opaqueXattr] = "y"
	default:
		l.put(&ext4.Node{Paths: []string{name}, Type: ext4.CharDevice, UID: n.UID, GID: n.GID, Modified: n.Modified})
	}
	return nil
}

// link gives a file another name, and the attributes that come with that.
func (l *layer) link(n *ext4.Node, target string) error {
	file := l.byPath[target]
	if file == nil || file.Type != ext4.Regular || len(file.Paths) == maxLinks || !maps.Equal(file.Xattrs, n.Xattrs) {
		return unusual("%q is a hard link to no like file of its own layer", n.Paths[0])
	}
	file.Paths, l.byPath[n.Paths[0]] = append(file.Paths, n.Paths[0]), file
	file.Mode, file.UID, file.GID, file.Modified = n.Mode, n.UID, n.GID, n.Modified
	return nil
}

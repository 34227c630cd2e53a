package ext4

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/nodekiln/nodekiln/units/filetree"
)

// PathError says that an entry does not fit what the file system holds.
type PathError struct {
	Path string
	Err  error
}

func (e *PathError) Error() string { return fmt.Sprintf("placing %s: %v", e.Path, e.Err) }
func (e *PathError) Unwrap() error { return e.Err }

// Slot is the step by which the room for a group of entries grows.
const Slot = 32 << 20

// Group is what shares its slots.
type Group struct {
	Entries []filetree.Entry
	// Trees are written after the entries, which must make their parents.
	Trees []Tree
}

// Write adds groups of entries in order, and replaces files and links that are in their way.
//
// Blocks are handed out first come, first served. So each group is padded to
// whole slots until all are written: a group that changes size within its last
// slot then moves no block of another.
func (f FS) Write(ctx context.Context, groups ...Group) error {
	sources, err := os.MkdirTemp(filepath.Dir(f.Disk), "sources")
	if err != nil {
		return err
	}
	defer os.RemoveAll(sources)
	var unpad []string
	for i, group := range groups {
		before, err := f.Usage()
		if err != nil {
			return err
		}
		if err := f.put(ctx, group.Entries, filepath.Join(sources, fmt.Sprint(i))); err != nil {
			return err
		}
		for n, tree := range group.Trees {
			if err := f.putTree(ctx, tree, filepath.Join(sources, fmt.Sprint(i, "-tree-", n))); err != nil {
				return fmt.Errorf("writing %s: %w", tree.Path, err)
			}
		}
		after, err := f.Usage()
		if err != nil {
			return err
		}
		if i == len(groups)-1 {
			break
		}
		slot := Slot / after.BlockSize
		pad, name := slot-(before.FreeBlocks-after.FreeBlocks)%slot, fmt.Sprint(".nodekiln-pad-", i)
		if _, err := f.debugfs(ctx, true, "write /dev/null "+name, fmt.Sprintf("fallocate %s 0 %d", name, pad-1)); err != nil {
			return err
		}
		unpad = append(unpad, "rm "+name)
	}
	_, err = f.debugfs(ctx, true, unpad...)
	return err
}

// put links each source under a plain name, so that no path of the host needs quoting.
func (f FS) put(ctx context.Context, entries []filetree.Entry, aliasPrefix string) error {
	t := &tree{fs: f, root: &inode{kind: folder, number: "2"}}
	for i, e := range entries {
		if e.IsFile() {
			alias := fmt.Sprint(aliasPrefix, "-", i)
			if err := makeAlias(alias, e); err != nil {
				return err
			}
			e.Source = filepath.Join(filepath.Base(filepath.Dir(alias)), filepath.Base(alias))
		}
		if err := t.add(ctx, e); err != nil {
			return &PathError{e.Path, err}
		}
	}
	_, err := f.debugfs(ctx, true, t.commands...)
	return err
}

func makeAlias(alias string, file filetree.Entry) error {
	if file.Source == "" {
		return os.WriteFile(alias, file.Content, 0o600)
	}
	source, err := filepath.Abs(file.Source)
	if err != nil {
		return err
	}
	return os.Symlink(source, alias)
}

func (t *tree) add(ctx context.Context, e filetree.Entry) error {
	dir, siblings, err := t.enter(ctx, path.Dir(e.Path))
	if err != nil {
		return err
	}
	base := path.Base(e.Path)
	// Without ./ debugfs would read a name such as <2> as an inode's number.
	old, name := siblings[base], quote("./"+base)
	if e.IsFolder {
		if old == nil {
			t.mkdir(dir, siblings, base, e.Mode)
		}
		return t.adjustFolder(ctx, e)
	}
	commands := []string{"cd " + quote(dir)}
	if old != nil && old.kind == folder {
		return errors.New("it is a folder")
	} else if old != nil {
		commands = append(commands, "rm "+name)
	}
	if e.Target != "" {
		siblings[base] = &inode{kind: link, target: e.Target}
		commands = append(commands, "symlink "+name+" "+quote(e.Target))
	} else {
		siblings[base] = &inode{kind: other}
		commands = append(commands, "write "+e.Source+" "+name, fmt.Sprintf("sif %s mode 0%o", name, 0o100000|e.Mode))
		commands = append(commands, chown(name, e.Owner)...)
	}
	t.commands = append(t.commands, commands...)
	return nil
}

// adjustFolder follows a link to the folder, as chmod and chown do.
func (t *tree) adjustFolder(ctx context.Context, e filetree.Entry) error {
	dir, _, err := t.enter(ctx, e.Path)
	if err != nil {
		return err
	}
	if e.SetsMode {
		t.commands = append(t.commands, fmt.Sprintf("sif %s mode 0%o", quote(dir), 0o40000|e.Mode))
	}
	t.commands = append(t.commands, chown(quote(dir), e.Owner)...)
	return nil
}

func chown(quoted string, owner *filetree.Owner) []string {
	if owner == nil {
		return nil
	}
	return []string{fmt.Sprintf("sif %s uid %d", quoted, owner.UID), fmt.Sprintf("sif %s gid %d", quoted, owner.GID)}
}

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

// Versions maps the digests of one component to their versions, as far as the sets know them.
func (s Store) Versions(name api.ComponentName) map[string]string {
	versions := map[string]string{}
	for _, dir := range s.list("sets/*") {
		var set Set
		if readJSON(s.Path(path.Join(dir, setFile)), &set) == nil {
			versions[set.Components[name].SHA256] = set.Components[name].Version
		}
	}
	return versions
}

// list returns matching paths as a node sees them.
func (s Store) list(pattern string) []string {
	found, _ := fs.Glob(os.DirFS(s.Path(Dir)), pattern) // the patterns are constants
	for i := range found {
		found[i] = path.Join(Dir, found[i])
	}
	return found
}

// Prune removes each component that no link's set holds, and that no path from inUse lies in. It returns what it removed.
// No one else may be adding to the store.
func (s Store) Prune(inUse func() ([]string, error)) (removed []string, err error) {
	var kept, linked []string
	for _, link := range []string{Current, Baked, Previous, Staged, Unedited, Edited} {
		if _, err := os.Lstat(s.Path(link)); errors.Is(err, fs.ErrNotExist) && link != Current {
			continue
		}
		set, id, err := s.Linked(link)
		if err != nil {
			return nil, err
		}
		linked = append(linked, SetDir(id))
		for name := range set.Components {
			kept = append(kept, set.Dir(name))
		}
	}
	spare := slices.DeleteFunc(s.list("components/*/*"), func(dir string) bool { return slices.Contains(kept, dir) })
	if len(spare) > 0 {
		used, err := inUse()
		if err != nil {
			return nil, fmt.Errorf("finding the components in use: %w", err)
		}
		spare = slices.DeleteFunc(spare, func(dir string) bool {
			return slices.ContainsFunc(used, func(file string) bool { return strings.HasPrefix(file+"/", dir+"/") })
		})
	}
	spare = append(spare, s.spareSets(linked, spare)...)
	for _, dir := range spare {
		if err := discard(s.Path(dir)); err != nil {
			return removed, fmt.Errorf("removing %s: %w", dir, err)
		}
		if file := SumsFile(api.ComponentName(path.Base(path.Dir(dir))), path.Base(dir)); file != "" {
			_ = os.Remove(s.Path(file)) // a partial folder has none, and one that stays does no harm
		}
		removed = append(removed, dir)
	}
	return removed, nil
}

// spareSets keeps one set for each containerd that stays, which tells the version of an old shim. Any other may hold an old password.
func (s Store) spareSets(linked, spareComponents []string) (spare []string) {
	described := map[string]bool{}
	for _, dir := range append(slices.Clone(linked), s.list("sets/*")...) {
		var set Set
		if strings.HasPrefix(path.Base(dir), partial) {
			spare = append(spare, dir)
		} else if readJSON(s.Path(path.Join(dir, setFile)), &set) == nil {
			digest := set.Components[api.Containerd].SHA256
			needless := described[digest] || slices.Contains(spareComponents, set.Dir(api.Containerd)) || !s.Has(api.Containerd, digest)
			if needless && !slices.Contains(linked, dir) {
				spare = append(spare, dir)
			}
			described[digest] = true
		}
	}
	return spare
}

// discard renames first, so that no half of a folder is ever taken for the whole.
func discard(dir string) error {
	doomed := filepath.Join(filepath.Dir(dir), partial+filepath.Base(dir))
	if err := errors.Join(os.RemoveAll(doomed), os.Rename(dir, doomed)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(place.Sync(filepath.Dir(dir)), os.RemoveAll(doomed))
}

package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

const setFile = "set.json"

// Set is one release of each component, and the config rendered for them.
type Set struct {
	Components map[api.ComponentName]api.Release `json:"components"`
	// Config maps file names in the set's folder to their content.
	Config map[string]string `json:"config,omitempty"`
}

// links maps names in a set's folder to a component and a file in it.
var links = map[string]struct {
	component api.ComponentName
	file      string
}{
	"containerd":     {api.Containerd, "containerd"},
	"ctr":            {api.Containerd, "ctr"},
	"runc":           {api.Runc, "runc"},
	"cni":            {api.CNI, ""},
	"kubelet":        {api.Kubelet, "kubelet"},
	"nodekiln-agent": {api.Agent, "nodekiln-agent"},
}

// Dir returns the folder of one of the set's components, as a node sees it.
func (set Set) Dir(name api.ComponentName) string {
	return ComponentDir(name, set.Components[name].SHA256)
}

// Links maps the names of the links in the set's folder to their targets.
func (set Set) Links() map[string]string {
	targets := map[string]string{}
	for name, link := range links {
		targets[name] = "../.." + strings.TrimPrefix(path.Join(set.Dir(link.component), link.file), Dir)
	}
	if _, has := set.Components[api.Kubeadm]; has {
		targets["kubeadm"] = "../.." + strings.TrimPrefix(set.Dir(api.Kubeadm), Dir) + "/kubeadm"
	}
	for _, name := range api.Runtimes(set.Components) {
		targets[string(name)] = "../.." + strings.TrimPrefix(set.Dir(name), Dir)
	}
	return targets
}

func (set Set) encode() []byte {
	text, _ := json.MarshalIndent(set, "", "  ") // it holds only strings
	return text
}

// ID depends on the set's content alone.
func (set Set) ID() string { return fetch.Sum(set.encode())[:16] }

// SetDir returns the folder of a set, as a node sees it.
func SetDir(id string) string { return path.Join(Dir, "sets", id) }

// Add writes a set whose components are unpacked, and returns its id.
func (s Store) Add(set Set) (string, error) {
	id, text := set.ID(), set.encode()
	err := s.publish(SetDir(id), func(dir string) error {
		errs := []error{writeFile(filepath.Join(dir, setFile), bytes.NewReader(text), 0o600)}
		for name, content := range set.Config {
			errs = append(errs, writeFile(filepath.Join(dir, name), strings.NewReader(content), 0o600))
		}
		for name, target := range set.Links() {
			errs = append(errs, os.Symlink(target, filepath.Join(dir, name)))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return "", fmt.Errorf("adding set %s: %w", id, err)
	}
	return id, nil
}

// AddAs is Add and Link.
func (s Store) AddAs(link string, set Set) error {
	id, err := s.Add(set)
	if err != nil {
		return err
	}
	return s.Link(link, id)
}

// Switch makes a set current, in one step that a power cut cannot split.
func (s Store) Switch(id string) error { return s.Link(Current, id) }

// Link points one of the store's links at a set.
func (s Store) Link(link, id string) error {
	if err := place.Link(s.Path(link), path.Join("sets", id)); err != nil {
		return fmt.Errorf("pointing %s at set %s: %w", link, id, err)
	}
	return nil
}

// Current returns the set in use, and its id.
func (s Store) Current() (Set, string, error) { return s.Linked(Current) }

// Baked returns the image's own set.
func (s Store) Baked() (Set, string, error) {
	// In this order, since the link is made before the current set first changes.
	current, id, err := s.Current()
	if _, missing := os.Lstat(s.Path(Baked)); errors.Is(missing, fs.ErrNotExist) {
		return current, id, err
	}
	return s.Linked(Baked)
}

// Linked returns the set that a link picks, and its id.
func (s Store) Linked(link string) (Set, string, error) {
	var set Set
	target, err := os.Readlink(s.Path(link))
	if err == nil {
		err = readJSON(s.Path(path.Join(Dir, target, setFile)), &set)
	}
	if err != nil {
		return set, "", fmt.Errorf("reading the %s set: %w", path.Base(link), err)
	}
	return set, path.Base(target), nil
}

func readJSON[T Set | Image | map[string]string](name string, into *T) error {
	text, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

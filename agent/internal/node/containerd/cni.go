package containerd

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// installPlugins makes copies. CNI installers write into this folder, and through a link they would damage the store.
func installPlugins(m *machine.Machine, j *journal.Journal, digest string) error {
	from := store.ComponentDir(api.CNI, digest)
	plugins, err := os.ReadDir(m.Path(from))
	if err != nil {
		return fmt.Errorf("listing the CNI plugins: %w", err)
	}
	for _, plugin := range plugins {
		due, err := needsCopy(m, plugin.Name(), j.CNI, digest)
		if err != nil {
			return fmt.Errorf("checking CNI plugin %s: %w", plugin.Name(), err)
		} else if !due {
			continue
		}
		content, err := os.ReadFile(m.Path(path.Join(from, plugin.Name())))
		if err != nil {
			return fmt.Errorf("reading a CNI plugin: %w", err)
		}
		if err := m.WriteFile(path.Join(runtimeconfig.PluginDir, plugin.Name()), content, 0o755); err != nil {
			return err
		}
	}
	j.CNI = digest
	return j.Save()
}

// needsCopy is true for a missing plugin, and for our own copy from an earlier component. Another's file stays.
func needsCopy(m *machine.Machine, plugin, installed, wanted string) (bool, error) {
	if _, err := os.Lstat(m.Path(path.Join(runtimeconfig.PluginDir, plugin))); errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil || installed == "" || installed == wanted {
		return false, err
	}
	present, errPresent := m.ReadFile(path.Join(runtimeconfig.PluginDir, plugin))
	ours, errOurs := m.ReadFile(path.Join(store.ComponentDir(api.CNI, installed), plugin))
	return ours != nil && bytes.Equal(present, ours), errors.Join(errPresent, errOurs)
}

// ForeignPlugins names the plugins of a set for which containerd would run someone else's file.
func ForeignPlugins(m *machine.Machine, set store.Set, layout Layout) (foreign []string) {
	plugins, _ := os.ReadDir(m.Path(set.Dir(api.CNI))) // an adopted node may have none
	for _, plugin := range plugins {
		file := path.Join(layout.PluginDir, plugin.Name())
		if layout.PlacedPlugins == set.Components[api.CNI].SHA256 && m.UnchangedSince(file, store.ImageFile) {
			continue
		}
		// One that is missing does no harm, and is about to be put back.
		if used := m.Digest(file); used != "" && used != m.Digest(path.Join(set.Dir(api.CNI), plugin.Name())) {
			foreign = append(foreign, fmt.Sprintf("%.63s", plugin.Name()))
		}
	}
	return foreign
}

// removePlugins removes our own copies, and no other file.
func removePlugins(m *machine.Machine, digest string) (err error) {
	plugins, _ := os.ReadDir(m.Path(store.ComponentDir(api.CNI, digest))) // none, if none were installed
	for _, plugin := range plugins {
		ours, errOurs := needsCopy(m, plugin.Name(), digest, "")
		err = errors.Join(err, errOurs)
		if ours {
			err = errors.Join(err, m.Remove(path.Join(runtimeconfig.PluginDir, plugin.Name())))
		}
	}
	return err
}

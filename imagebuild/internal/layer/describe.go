package layer

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/inventory"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// describe gives the build its id, and adds the file that tells the agent of its image. The lock pins each entry that has a Source.
func (l *Layer) describe(baseKey string) error {
	entries := l.entries()
	for i := range entries {
		entries[i].Source = ""
	}
	inputs, err := json.Marshal(struct {
		Base, Target string
		Lock         *api.Lock
		Image        store.Image
		Entries      []filetree.Entry
	}{baseKey, l.target.String(), l.lock, l.Image, entries})
	if err != nil {
		return fmt.Errorf("naming the build: %w", err)
	}
	l.Image.Build = fmt.Sprintf("%.8x", sha256.Sum256(inputs))
	description, err := json.MarshalIndent(l.Image, "", "  ")
	if err != nil {
		return fmt.Errorf("describing the image: %w", err)
	}
	l.add(len(l.groups)-1, filetree.File(store.ImageFile, string(description)))
	return nil
}

// Programs describes the components, the credential providers, and those of the Image's files that are programs in Go.
func (l *Layer) Programs() (programs []inventory.Program) {
	sources := map[string][]string{}
	for _, entry := range l.entries() {
		if entry.Source != "" {
			sources[entry.Path] = []string{entry.Source}
			sources[path.Dir(entry.Path)] = append(sources[path.Dir(entry.Path)], entry.Source)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.Set.Components)) {
		programs = append(programs, inventory.ReadProgram(string(name), l.Set.Components[name], sources[l.Set.Dir(name)]...))
	}
	for _, name := range slices.Sorted(maps.Keys(l.Providers)) {
		files := sources[path.Join(store.ProviderDir, string(name))]
		programs = append(programs, inventory.ReadProgram(string(name), l.Providers[name], files...))
	}
	for _, file := range l.Files {
		if program := inventory.ReadProgram(file.Path, api.Release{}, file.Source); program.Modules != nil {
			programs = append(programs, program)
		}
	}
	return programs
}

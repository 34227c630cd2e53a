package custom

import (
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/units/filetree"
)

func (s *system) addKernelFiles() {
	image := s.project.Image
	if modules := image.Kernel.Modules; len(modules) > 0 {
		s.checkModules()
		s.add(filetree.File(modulesFile, strings.Join(modules, "\n")+"\n"))
	}
	s.add(blocked(image)...)
	var sysctls strings.Builder
	for _, name := range slices.Sorted(maps.Keys(image.Sysctls)) {
		// The guard turns this on once the uplink is safe. Any earlier, the node could lose its route.
		if name != "net.ipv6.conf.all.forwarding" {
			fmt.Fprintf(&sysctls, "%s = %s\n", name, image.Sysctls[name])
		}
	}
	if sysctls.Len() > 0 {
		s.add(filetree.File(sysctlsFile, sysctls.String()))
	}
}

func blocked(image *api.Image) []filetree.Entry {
	if len(image.Kernel.BlockedModules) == 0 {
		return nil
	}
	return []filetree.Entry{filetree.File(blockedFile, distros.Blocking(image.Kernel.BlockedModules))}
}

var moduleFile = regexp.MustCompile(`(?m)^\S*/([\w-]+)\.ko\b`)

func (s *system) checkModules() {
	if s.root == nil {
		return
	}
	var known []string
	for _, list := range []string{"modules.dep", "modules.builtin"} {
		files, _ := fs.Glob(s.root, "lib/modules/*/"+list) // the pattern is valid
		for _, file := range files {
			text, _ := fs.ReadFile(s.root, file) // its modules then count as missing
			for _, found := range moduleFile.FindAllSubmatch(text, -1) {
				known = append(known, string(found[1]))
			}
		}
	}
	for i, name := range s.project.Image.Kernel.Modules {
		if !api.HasModule(known, name) {
			s.refuse(fmt.Sprintf("kernel.modules[%d]", i), "the image's kernel has no module "+name,
				"correct its name, or add the package or the kernel that has it")
		}
	}
}

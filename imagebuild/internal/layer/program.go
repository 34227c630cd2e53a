package layer

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

var machines = map[api.Arch]elf.Machine{api.AMD64: elf.EM_X86_64, api.ARM64: elf.EM_AARCH64}

// FindAgent returns the first candidate that runs on the target. With none, it looks beside this program.
func FindAgent(candidates []string, target project.Target) (string, error) {
	remedy := fmt.Sprintf("put nodekiln-agent-%s, from a release or from `make agents`, beside nodekiln, or pass it as --agent",
		target.Arch)
	if len(candidates) == 0 {
		self, err := os.Executable()
		if err == nil {
			self, err = filepath.EvalSymlinks(self) // macOS names the link that it was started by
		}
		if err != nil {
			return "", fmt.Errorf("finding this program's folder: %w; pass --agent", err)
		}
		for _, name := range []string{"nodekiln-agent-" + string(target.Arch), "nodekiln-agent"} {
			if path := filepath.Join(filepath.Dir(self), name); exists(path) {
				candidates = append(candidates, path)
			}
		}
		if len(candidates) == 0 {
			return "", exit.Refuse("there is no nodekiln-agent in %s; %s", filepath.Dir(self), remedy)
		}
	}
	var reasons []string
	for _, path := range candidates {
		if !exists(path) {
			return "", exit.Refuse("--agent %s: no such file; %s", path, remedy)
		}
		err := runsOn(path, target)
		if err == nil {
			return path, nil
		}
		reasons = append(reasons, fmt.Sprintf("%s %v", path, err))
	}
	return "", exit.Refuse("no agent fits %s: %s; %s", target, strings.Join(reasons, ", and "), remedy)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

var errNotELF = errors.New("is not a Linux program")

// runsOn says why the target could not run a program.
func runsOn(path string, target project.Target) error {
	program, err := elf.Open(path)
	if err != nil {
		return errNotELF
	}
	defer program.Close()
	if program.Machine != machines[target.Arch] {
		return fmt.Errorf("is built for %s, not %s", strings.TrimPrefix(program.Machine.String(), "EM_"), target.Arch)
	}
	if loader := program.Section(".interp"); loader != nil {
		if name, err := loader.Data(); err == nil && !strings.HasPrefix(string(name), glibcLoaders[target.Arch]) {
			return fmt.Errorf("needs the loader %s, which the image lacks", strings.TrimRight(string(name), "\x00"))
		}
	}
	needs, _ := program.DynamicVersionNeeds() // a static program has none
	has := version.MustParseGeneric(target.Recipe.Glibc)
	for _, library := range needs {
		for _, need := range library.Needs {
			if number, ok := strings.CutPrefix(need.Dep, "GLIBC_"); ok {
				if v, err := version.ParseGeneric(number); err == nil && has.LessThan(v) {
					return fmt.Errorf("needs glibc %s, and the image has %s", number, target.Recipe.Glibc)
				}
			}
		}
	}
	return nil
}

var glibcLoaders = map[api.Arch]string{api.AMD64: "/lib64/ld-linux-x86-64.so.2", api.ARM64: "/lib/ld-linux-aarch64.so.1"}

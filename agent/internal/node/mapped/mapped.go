// Package mapped finds the host's processes that run given files, and what it takes to end that.
package mapped

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/dpkg"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Process is one of the host's. Pods and other containers bring their own libraries.
type Process struct {
	PID  int
	Unit string
	// IsLogin is true for what a person has started, which is not ours to end.
	IsLogin bool
	// Files and Replaced hold the merged paths of the code that it runs, as that is still on the disk, or is not.
	Files, Replaced []string
}

var (
	hostUnit = regexp.MustCompile(`(?m)^(?:0:|\d+:name=systemd):.*?/(?:(system|user)\.slice/(?:[^/]+\.slice/)*([^/\n]+)|(init\.scope))`)
	// containerGroup matches the cgroups of pods, and those that Docker, Podman and containerd make under systemd.
	containerGroup = regexp.MustCompile(`kubepods|/(docker|libpod|cri-containerd|nerdctl|crio)-[0-9a-f]{12}|:[0-9a-f]{64}`)
	codeMapping    = regexp.MustCompile(`(?m)^\S+ ..x. \S+ \S+ \S+ +(/.*?)(?:\.dpkg-(?:new|tmp))?( \(deleted\))?$`)
)

// Scan leaves out what ends while it looks.
func Scan(m *machine.Machine) (found []Process) {
	groups, _ := filepath.Glob(m.Path("/proc/[0-9]*/cgroup")) // the pattern is constant
	for _, file := range groups {
		text, _ := os.ReadFile(file)
		unit := hostUnit.FindStringSubmatch(string(text))
		if unit == nil || containerGroup.Match(text) {
			continue
		}
		p := Process{Unit: unit[2] + unit[3], IsLogin: unit[1] == "user"}
		p.PID, _ = strconv.Atoi(filepath.Base(filepath.Dir(file)))
		maps, _ := os.ReadFile(filepath.Join(filepath.Dir(file), "maps"))
		for _, line := range codeMapping.FindAllStringSubmatch(string(maps), -1) {
			if path := dpkg.Merged(line[1]); line[2] == "" {
				p.Files = append(p.Files, path)
			} else {
				p.Replaced = append(p.Replaced, path)
			}
		}
		found = append(found, p)
	}
	return found
}

// Running returns those that run one of these files, or any file that a package has replaced.
func Running(processes []Process, db *dpkg.Database, files map[string]bool) ([]Process, error) {
	owners, err := ReplacedOwners(processes, db)
	return slices.DeleteFunc(slices.Clone(processes), func(p Process) bool {
		return !slices.ContainsFunc(p.Files, func(file string) bool { return files[file] }) &&
			!slices.ContainsFunc(p.Replaced, func(file string) bool { return owners[file] != "" })
	}), err
}

// ReplacedOwners returns the package of each replaced file that has one. A library that has changed its name gets UnknownPackage.
func ReplacedOwners(processes []Process, db *dpkg.Database) (map[string]string, error) {
	replaced := map[string]bool{}
	for _, p := range processes {
		for _, file := range p.Replaced {
			replaced[file] = true
		}
	}
	owners, err := db.Owners(replaced)
	for file := range replaced {
		if err == nil && owners[file] == "" && strings.HasPrefix(file, "/usr/lib/") && strings.Contains(file, ".so") {
			owners[file] = api.UnknownPackage
		}
	}
	return owners, err
}

package inventory

import (
	"cmp"
	"debug/buildinfo"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
)

// mainModules names each component as the databases of vulnerabilities do. A program seldom knows its own version.
var mainModules = map[api.ComponentName]string{
	api.Containerd: "github.com/containerd/containerd", api.Runc: "github.com/opencontainers/runc",
	api.CNI: "github.com/containernetworking/plugins", api.Kubelet: "k8s.io/kubernetes", api.Kubeadm: "k8s.io/kubernetes",
	api.ECRProvider: "k8s.io/cloud-provider-aws", api.ACRProvider: "sigs.k8s.io/cloud-provider-azure",
}

// ReadProgram describes a component by its files. One that is not in Go adds no module.
func ReadProgram(name string, release api.Release, files ...string) Program {
	p := Program{Name: name, Release: release}
	main := mainModules[api.ComponentName(name)]
	if main != "" && release.Version != "" {
		// From 2 on, a module's path ends in its major version.
		if major := release.Version[:1]; major > "1" {
			main += "/v" + major
		}
		p.Modules = append(p.Modules, Module{main, "v" + release.Version})
	}
	for _, file := range files {
		info, err := buildinfo.ReadFile(file)
		if err != nil {
			continue
		}
		// An experiment's name may follow.
		toolchain, _, _ := strings.Cut(strings.ReplaceAll(info.GoVersion, " ", "-"), "-")
		p.Modules = append(p.Modules, Module{Stdlib, "v" + strings.TrimPrefix(toolchain, "go")})
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module = cmp.Or(module.Replace, module); strings.HasPrefix(module.Version, "v") {
				p.Modules = append(p.Modules, Module{module.Path, module.Version})
			}
		}
	}
	slices.SortFunc(p.Modules, func(a, b Module) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Version, b.Version)) })
	p.Modules = slices.Compact(p.Modules)
	return p
}

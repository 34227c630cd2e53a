package fakenode

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
)

// programs runs nothing. It answers from a program's file, or from Outputs.
type programs struct{ *process }

// MissingModule is one that the kernel lacks.
const MissingModule = "missing"

const configDump = `[plugins.'io.containerd.cri.v1.images']
pinned_images.sandbox = 'registry.example/pause:1'
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]
runtime_type = 'io.containerd.runc.v2'
`

func (p programs) Has(name string) bool { return p.Node.Has("/usr/sbin/" + name) }

func (p programs) CombinedOutput(ctx context.Context, program string, args ...string) (string, error) {
	return p.Output(ctx, program, args...)
}

func (p programs) Output(_ context.Context, program string, args ...string) (string, error) {
	defer p.enter()()
	if p.System != nil {
		if said, isOwn, err := p.System.answer(program, args); isOwn {
			return said, err
		}
	}
	if program == "modprobe" && slices.Contains(args, MissingModule) {
		return "", errors.New("module not found")
	} else if !strings.Contains(program, "/") {
		return p.runSystems(program, args), nil
	}
	// The link to a process's program starts with Root too.
	content, err := os.ReadFile(p.Path(strings.ReplaceAll(program, p.Root, "")))
	if err == nil && slices.Contains(args, "dump") {
		return cmp.Or(p.Outputs["containerd config"], configDump), nil
	}
	return string(content), err
}

func (p programs) runSystems(name string, args []string) string {
	p.record(append([]string{name}, args...)...)
	switch name {
	case "swapoff":
		p.Write("/proc/swaps", "Filename\n")
	case "swapon":
		p.Write("/proc/swaps", "Filename\n/swap\n")
	}
	return p.Outputs[name+" "+args[0]]
}

package kernel

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Modules names those that DKMS has installed for a kernel.
func Modules(ctx context.Context, m *machine.Machine, release string) (names []string, err error) {
	if !m.Programs.Has("dkms") {
		return nil, nil
	}
	said, err := m.Programs.Output(ctx, "dkms", "status", "-k", release)
	if err != nil {
		return nil, fmt.Errorf("asking DKMS for its modules: %w", err)
	}
	for line := range strings.Lines(said) {
		// A line reads NAME/VERSION, KERNEL, ARCH: STATE. DKMS 2 has a comma for the slash.
		if end := strings.IndexAny(line, "/,"); end > 0 && strings.Contains(line, release+",") && strings.Contains(line, ": installed") {
			names = append(names, line[:end])
		}
	}
	return names, nil
}

// BuildModules returns an error unless the new kernel has each module that DKMS had built for the old one.
func BuildModules(ctx context.Context, m *machine.Machine, c journal.KernelChange) error {
	if c.Modules == nil {
		return nil
	}
	// The kernel's own hook has most often done it, and does not fail when a build does.
	said, _ := m.Programs.CombinedOutput(ctx, "dkms", "autoinstall", "-k", c.To)
	built, err := Modules(ctx, m, c.To)
	for _, name := range c.Modules {
		if err == nil && !slices.Contains(built, name) {
			return fmt.Errorf("DKMS has not built %s for %s; add the kernel's headers, or a later driver, to the Image's packages: %s",
				name, c.To, tool.Tail(said, 4))
		}
	}
	return err
}

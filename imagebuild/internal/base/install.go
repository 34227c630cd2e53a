package base

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

//go:embed install.sh
var script string

// Needs lists what building a base takes from the host, beside what apt does.
func Needs(target project.Target) []tool.Need {
	needs := []tool.Need{{Name: "debugfs", Package: "e2fsprogs"}, {Name: "mcopy", Package: "mtools"}}
	if target.Recipe.Vendor != nil {
		return needs
	}
	needs = append(needs, []tool.Need{
		{Name: "unshare", Package: "util-linux"}, {Name: "mount", Package: "mount"}, {Name: "hostname", Package: "hostname"},
		{Name: "mke2fs", Package: "e2fsprogs"}, {Name: "mkfs.vfat", Package: "dosfstools"},
	}...)
	if os.Geteuid() != 0 {
		needs = append(needs, tool.Need{Name: "newuidmap", Package: "uidmap"})
	}
	if e := emulatorFor(target.Arch); e != nil {
		needs = append(needs, tool.Need{Name: e.program(), Package: "qemu-user-static"})
	}
	return needs
}

// unshare prepares a program as root of its own namespaces.
func unshare(ctx context.Context, ownUsers bool, program ...string) *exec.Cmd {
	args := []string{"--mount", "--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-auto", "--map-root-user")
	}
	cmd := tool.Command(ctx, "unshare", append(args, program...)...)
	if os.Geteuid() == 0 && ownUsers {
		mapOwnUsers(cmd)
	}
	return cmd
}

// install runs the script in namespaces of its own: with no network, none of
// the builder's name or environment, and no mount or process that outlives it.
func install(ctx context.Context, dir string, arch api.Arch, step *progress.Step, env []string, signingKey []byte) error {
	emulator := emulatorFor(arch)
	if _, err := tool.Output(unshare(ctx, emulator != nil, "true")); err != nil {
		return fmt.Errorf("%w; allow user namespaces, and give your user a range in /etc/subuid and /etc/subgid", err)
	}
	if emulator != nil {
		env = append(env, "EMULATOR="+emulator.program(), "BINFMT="+emulator.rule())
	}
	cmd := unshare(ctx, emulator != nil, "sh", "-c", script)
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=" + tool.Path(), "LC_ALL=C.UTF-8", "TZ=UTC", "HOME=/root"}, env...)
	output := &progress.Transcript{Step: step}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(signingKey), output, output
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("installing the base: %w, after:\n%s", err, tool.Tail(output.String(), 40))
	}
	return nil
}

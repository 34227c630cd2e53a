package base

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/internal/progress"
	"github.com/nodekiln/nodekiln/internal/tool"
)

//go:embed install.sh
var script string

// Needs lists what building a base takes from the host, beside what apt does.
func Needs() []tool.Need {
	needs := []tool.Need{
		{Name: "unshare", Package: "util-linux"}, {Name: "mount", Package: "mount"}, {Name: "hostname", Package: "hostname"},
		{Name: "mke2fs", Package: "e2fsprogs"}, {Name: "debugfs", Package: "e2fsprogs"},
		{Name: "mkfs.vfat", Package: "dosfstools"}, {Name: "mcopy", Package: "mtools"},
	}
	if os.Geteuid() != 0 {
		needs = append(needs, tool.Need{Name: "newuidmap", Package: "uidmap"})
	}
	return needs
}

// install runs the script in namespaces of its own: with no network, none of
// the builder's name or environment, and no mount or process that outlives it.
func install(ctx context.Context, dir string, step *progress.Step, env []string) error {
	args := []string{"--mount", "--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-auto", "--map-root-user")
	}
	if _, err := tool.Output(tool.Command(ctx, "unshare", append(args, "true")...)); err != nil {
		return fmt.Errorf("%w; allow user namespaces, and give your user a range in /etc/subuid and /etc/subgid", err)
	}
	cmd := tool.Command(ctx, "unshare", append(args, "sh", "-c", script)...)
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=" + tool.Path(), "LC_ALL=C.UTF-8", "TZ=UTC", "HOME=/root"}, env...)
	output := &transcript{step: step}
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("installing the base: %w, after:\n%s", err, tool.Tail(output.text.String(), 25))
	}
	return nil
}

// transcript keeps the script's output, and shows its latest line.
type transcript struct {
	step *progress.Step
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	if line := strings.TrimSpace(tool.Tail(strings.ReplaceAll(string(p), "\r", "\n"), 1)); line != "" {
		t.step.Note(line)
	}
	return t.text.Write(p)
}

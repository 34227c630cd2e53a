package containerd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	rehearsalUnit     = "nodekiln-rehearsal.service"
	rehearsalDir      = machine.Run + "/rehearsal"
	rehearsalPatience = 30 * time.Second
)

// Rehearse starts the containerd of a set in the store beside the running one, with the node's config and a scratch root.
// It refuses the set only if that fails twice while the current one passes: a busy node, or a config that needs the real root, is no fault
// of a pin.
func Rehearse(ctx context.Context, m *machine.Machine, set store.Set, layout Layout) error {
	next := store.SetDir(set.ID())
	if err := rehearse(ctx, m, next, layout, ""); err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if layout.ImportsDropIns {
		if err := blameDropIn(ctx, m, set, layout); err != nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	if err := rehearse(ctx, m, store.Current, layout, ""); err != nil {
		slog.Warn("the new containerd is not rehearsed, since the running one fails a rehearsal too: " + err.Error())
		return ctx.Err()
	}
	if err := rehearse(ctx, m, next, layout, ""); err != nil && ctx.Err() == nil {
		return exit.Refuse("the new containerd fails a rehearsal with this node's config: %w; mend the config, or pin another", err)
	}
	return ctx.Err()
}

// DropIns lists the files that other programs have added to containerd's config, in the order that it reads them.
func DropIns(m *machine.Machine) []string {
	files, _ := fs.Glob(os.DirFS(m.Root), runtimeconfig.DropIns[1:]) // the pattern is constant
	for i := range files {
		files[i] = "/" + files[i]
	}
	return files
}

// blameDropIn adds them one at a time to a config that passes without, and names the first with which it fails.
func blameDropIn(ctx context.Context, m *machine.Machine, set store.Set, layout Layout) error {
	files := DropIns(m)
	if len(files) == 0 {
		return nil
	}
	for count, passes := 0, true; passes && count <= len(files); count++ {
		config, err := runtimeconfig.WithImports(set.Config[render.ConfigFile], files[:count]...)
		if err != nil {
			return err
		}
		failure := rehearse(ctx, m, store.SetDir(set.ID()), layout, config)
		if passes = failure == nil; !passes && count > 0 {
			return exit.Refuse("containerd %s fails a rehearsal with %s: %w; mend or remove that file",
				set.Components[api.Containerd].Version, files[count-1], failure)
		}
	}
	return nil
}

// rehearse takes otherConfig in place of the set's, unless it is empty.
func rehearse(ctx context.Context, m *machine.Machine, setDir string, layout Layout, otherConfig string) error {
	dir := m.Path(rehearsalDir)
	clean := func() error {
		return errors.Join(m.Systemd.End(context.WithoutCancel(ctx), rehearsalUnit), os.RemoveAll(dir))
	}
	if err := errors.Join(clean(), os.MkdirAll(dir+"/run", 0o700)); err != nil {
		return err
	}
	defer func() { _ = clean() }() // the unit also ends by itself, and the next rehearsal removes the folder

	command := []string{path.Join(setDir, "containerd")}
	config := layout.ConfigFile(setDir)
	if otherConfig != "" {
		config = "/run/config.toml"
		if err := os.WriteFile(dir+config, []byte(otherConfig), 0o600); err != nil {
			return err
		}
	}
	if config != "" {
		command = append(command, "--config", config)
	}
	command = append(command, "--root", "/run/root", "--state", path.Dir(runtimeconfig.Socket), "--address", runtimeconfig.Socket)
	sandbox := systemd.Sandbox{
		Unit: rehearsalUnit, Description: "a rehearsal of containerd", Limit: 2 * rehearsalPatience,
		Command: command, EnvironmentFile: path.Join(setDir, render.EnvironmentFile), Scratch: dir + "/run", Log: dir + "/log",
	}
	if err := m.Systemd.Isolate(ctx, sandbox); err != nil {
		return err
	}
	err := awaitRehearsal(ctx, m)
	if said, _ := os.ReadFile(sandbox.Log); err != nil && len(said) > 0 {
		return fmt.Errorf("%w, after it printed: %.600s", err, cmp.Or(service.Complaint(string(said)), tool.Tail(string(said), 2)))
	}
	return err
}

func awaitRehearsal(ctx context.Context, m *machine.Machine) error {
	ctx, cancel := context.WithTimeout(ctx, rehearsalPatience)
	defer cancel()
	var failure error
	err := retry.Poll(ctx, m.Clock, retry.Every(100*time.Millisecond), rehearsalPatience, func() (bool, error) {
		// A connection of its own each time, since one that has failed waits a second before it tries again.
		daemon, err := connect(m, rehearsalDir+runtimeconfig.Socket)
		if err != nil {
			return false, err
		}
		defer daemon.Close()
		if err := daemon.Healthy(ctx); err == nil {
			return true, nil
		} else if status.Code(err) == codes.Unimplemented {
			failure = errors.New("it starts without CRI")
		} else if state, err := m.Systemd.State(ctx, rehearsalUnit); err == nil && !state.Busy {
			failure = errors.New("it exits")
		}
		return failure != nil, nil
	})
	switch {
	case failure != nil:
		return failure
	case errors.Is(err, retry.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("CRI does not answer within %s", rehearsalPatience)
	}
	return err
}

package containerd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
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
func Rehearse(ctx context.Context, m *machine.Machine, id string, layout Layout) error {
	next := store.SetDir(id)
	if err := rehearse(ctx, m, next, layout); err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if err := rehearse(ctx, m, store.Current, layout); err != nil {
		slog.Warn("the new containerd is not rehearsed, since the running one fails a rehearsal too: " + err.Error())
		return ctx.Err()
	}
	if err := rehearse(ctx, m, next, layout); err != nil && ctx.Err() == nil {
		return exit.Refuse("the new containerd fails a rehearsal with this node's config: %w; pin another", err)
	}
	return ctx.Err()
}

func rehearse(ctx context.Context, m *machine.Machine, setDir string, layout Layout) error {
	dir := m.Path(rehearsalDir)
	clean := func() error {
		return errors.Join(m.Systemd.End(context.WithoutCancel(ctx), rehearsalUnit), os.RemoveAll(dir))
	}
	if err := errors.Join(clean(), os.MkdirAll(dir+"/run", 0o700)); err != nil {
		return err
	}
	defer func() { _ = clean() }() // the unit also ends by itself, and the next rehearsal removes the folder

	command := []string{path.Join(setDir, "containerd")}
	if config := layout.ConfigFile(setDir); config != "" {
		command = append(command, "--config", config)
	}
	sandbox := systemd.Sandbox{
		Unit: rehearsalUnit, Description: "a rehearsal of containerd", Limit: 2 * rehearsalPatience,
		Command:         append(command, "--root", "/run/root", "--state", path.Dir(render.Socket), "--address", render.Socket),
		EnvironmentFile: path.Join(setDir, render.EnvironmentFile), Scratch: dir + "/run", Log: dir + "/log",
	}
	if err := m.Systemd.Isolate(ctx, sandbox); err != nil {
		return err
	}
	err := awaitRehearsal(ctx, m)
	if said, _ := os.ReadFile(sandbox.Log); err != nil && len(said) > 0 {
		return fmt.Errorf("%w, after it printed: %.600s", err, tool.Tail(string(said), 2))
	}
	return err
}

func awaitRehearsal(ctx context.Context, m *machine.Machine) error {
	ctx, cancel := context.WithTimeout(ctx, rehearsalPatience)
	defer cancel()
	exited := false
	err := retry.Poll(ctx, m.Clock, retry.Every(100*time.Millisecond), rehearsalPatience, func() (bool, error) {
		// A connection of its own each time, since one that has failed waits a second before it tries again.
		daemon, err := connect(m, rehearsalDir+render.Socket)
		if err != nil {
			return false, err
		}
		defer daemon.Close()
		if daemon.Healthy(ctx) == nil {
			return true, nil
		}
		state, err := m.Systemd.State(ctx, rehearsalUnit)
		exited = err == nil && !state.Busy
		return exited, nil
	})
	switch {
	case exited:
		return errors.New("it exits")
	case errors.Is(err, retry.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("CRI does not answer within %s", rehearsalPatience)
	}
	return err
}

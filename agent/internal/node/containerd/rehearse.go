package containerd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"strings"
	"time"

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
// It refuses the set only if that fails twice while the current one passes: a busy node, or a config that needs the real root, is no fault of a pin.
func Rehearse(ctx context.Context, m *machine.Machine, id string, image store.Image) error {
	next := store.SetDir(id)
	if err := rehearse(ctx, m, next, image); err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if err := rehearse(ctx, m, store.Current, image); err != nil {
		slog.Warn("the new containerd is not rehearsed, since the running one fails a rehearsal too: " + err.Error())
		return ctx.Err()
	}
	if err := rehearse(ctx, m, next, image); err != nil && ctx.Err() == nil {
		return exit.Refuse("the new containerd fails a rehearsal with this node's config: %w; pin another", err)
	}
	return ctx.Err()
}

func rehearse(ctx context.Context, m *machine.Machine, setDir string, image store.Image) error {
	dir := m.Path(rehearsalDir)
	clean := func() error {
		return errors.Join(systemd.End(context.WithoutCancel(ctx), rehearsalUnit), os.RemoveAll(dir))
	}
	if err := errors.Join(clean(), os.MkdirAll(dir+"/run", 0o700)); err != nil {
		return err
	}
	defer func() { _ = clean() }() // the unit also ends by itself, and the next rehearsal removes the folder

	config, socket := path.Join(setDir, configFile), strings.TrimPrefix(Endpoint, "unix://")
	if image.Adopted != nil {
		config = image.Adopted.ConfigFile
	}
	command := []string{path.Join(setDir, "containerd")}
	if config != "" {
		command = append(command, "--config", config)
	}
	sandbox := systemd.Sandbox{
		Unit: rehearsalUnit, Description: "a rehearsal of containerd", Limit: 2 * rehearsalPatience,
		Command:         append(command, "--root", "/run/root", "--state", path.Dir(socket), "--address", socket),
		EnvironmentFile: path.Join(setDir, environmentFile), Scratch: dir + "/run", Log: dir + "/log",
	}
	if err := sandbox.Begin(ctx); err != nil {
		return err
	}
	err := awaitRehearsal(ctx, "unix://"+dir+socket)
	if said, _ := os.ReadFile(sandbox.Log); err != nil && len(said) > 0 {
		return fmt.Errorf("%w, after it printed: %.600s", err, tool.Tail(string(said), 2))
	}
	return err
}

func awaitRehearsal(ctx context.Context, endpoint string) error {
	ctx, cancel := context.WithTimeout(ctx, rehearsalPatience)
	defer cancel()
	for retry.Sleep(ctx, 100*time.Millisecond) == nil {
		// A connection of its own each time, since one that has failed waits a second before it tries again.
		daemon, err := connect(endpoint)
		if err != nil {
			return err
		}
		err = daemon.Healthy(ctx)
		daemon.Close()
		if err == nil {
			return nil
		}
		if state, err := systemd.Describe(ctx, rehearsalUnit); err == nil && !state.Busy {
			return errors.New("it exits")
		}
	}
	return fmt.Errorf("CRI does not answer within %s", rehearsalPatience)
}

package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// ErrBusy says that another agent is changing the machine.
var ErrBusy = errors.New("another nodekiln-agent is at work")

// Lock makes this the only agent that changes the machine, until unlock or its end.
func (m *Machine) Lock() (unlock func(), err error) { return m.lock("/run/nodekiln.lock") }

// LockDaemon makes this the only daemon.
func (m *Machine) LockDaemon() (unlock func(), err error) { return m.lock("/run/nodekiln-daemon.lock") }

// AwaitLock is Lock for a command, which outwaits a round of the daemon.
func (m *Machine) AwaitLock(ctx context.Context) (unlock func(), err error) {
	_ = retry.Poll(ctx, m.Clock, retry.Every(50*time.Millisecond), 30*time.Second, func() (bool, error) { // ErrBusy says more
		unlock, err = m.Lock()
		return !errors.Is(err, ErrBusy), nil
	})
	return unlock, err
}

func (m *Machine) lock(name string) (unlock func(), err error) {
	if m.DryRun {
		return func() {}, nil
	}
	file, err := os.OpenFile(m.Path(name), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("opening the agent's lock: %w", err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrBusy
		}
		return nil, fmt.Errorf("taking the agent's lock: %w", err)
	}
	return func() { file.Close() }, nil
}

// OwnAgent returns the digest of the agent that runs, if that is one of the store's.
func (m *Machine) OwnAgent() string {
	program, _ := os.Readlink(m.Path("/proc/self/exe")) // it is then none of the store's
	if dir := path.Dir(program); path.Dir(dir) == store.Dir+"/components/agent" {
		return path.Base(dir)
	}
	return ""
}

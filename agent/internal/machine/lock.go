package machine

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// ErrBusy says that another agent is changing the machine.
var ErrBusy = errors.New("another nodekiln-agent is at work")

// Lock makes this the only agent that changes the machine, until unlock or its end.
func (m *Machine) Lock() (unlock func(), err error) {
	file, err := os.OpenFile(m.Path("/run/nodekiln.lock"), os.O_RDONLY|os.O_CREATE, 0o600)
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

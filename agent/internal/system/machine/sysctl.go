package machine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	// Run holds what is true of this boot alone.
	Run = "/run/nodekiln"
	// formerDir has a file for each sysctl that was changed, with the value that it had.
	formerDir = Run + "/sysctl"
)

// Sysctl sets a key that is written with slashes, since a link's name may hold dots.
// A key that the kernel lacks gives an error that is fs.ErrNotExist.
func (m *Machine) Sysctl(key, value string) error {
	old, err := m.setSysctl(key, value)
	if former := path.Join(formerDir, url.PathEscape(key)); old != nil {
		if _, err := os.Stat(m.Path(former)); err != nil {
			_ = m.Quiet().WriteFile(former, old, 0o600) // only a reset reads it
		}
	}
	return err
}

// SetSysctl is Sysctl for a caller that keeps the former value itself.
func (m *Machine) SetSysctl(key, value string) error {
	_, err := m.setSysctl(key, value)
	return err
}

// ChangedSysctl reports whether Sysctl has changed a key in this boot.
func (m *Machine) ChangedSysctl(key string) bool {
	_, err := os.Stat(m.Path(path.Join(formerDir, url.PathEscape(key))))
	return err == nil
}

// setSysctl returns the former value, if it was another.
func (m *Machine) setSysctl(key, value string) ([]byte, error) {
	file := m.KernelPath("/proc/sys/" + key)
	old, err := os.ReadFile(file)
	if err == nil && slices.Equal(strings.Fields(string(old)), strings.Fields(value)) {
		return nil, nil
	} else if err == nil {
		// The kernel passes over an empty write.
		err = m.Do("set "+key+" to "+value, func() error { return os.WriteFile(file, []byte(cmp.Or(value, "\n")), 0o644) })
	}
	if err != nil {
		return nil, fmt.Errorf("setting %s: %w", key, err)
	}
	return old, nil
}

// RestoreSysctls gives each key that was changed in this boot its former value.
func (m *Machine) RestoreSysctls() error {
	files, _ := os.ReadDir(m.Path(formerDir)) // there is no folder if nothing was changed
	var errs []error
	// Forwarding goes first: while it is on, an uplink at accept_ra=1 hears no router.
	for _, forwarding := range []bool{true, false} {
		for _, file := range files {
			key, errKey := url.PathUnescape(file.Name())
			old, err := m.ReadFile(path.Join(formerDir, file.Name()))
			if err = errors.Join(errKey, err); err == nil && strings.HasSuffix(key, "/forwarding") == forwarding {
				_, err = m.setSysctl(key, strings.TrimSpace(string(old)))
			}
			if !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

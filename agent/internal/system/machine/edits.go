package machine

import (
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

const (
	// Cache holds what the agent can do without.
	Cache = "/var/cache/nodekiln-agent"
	// Replaced holds the latest edit of each file that the agent has put back.
	Replaced = Cache + "/replaced"

	maxKept = 1 << 20
)

// noteEdit is called before a file is replaced.
func (m *Machine) noteEdit(name string) {
	var info syscall.Stat_t
	if !m.Repairing || syscall.Lstat(m.Path(name), &info) != nil {
		return
	}
	if m.edits == nil {
		m.edits = map[string]time.Time{}
	}
	m.edits[name] = time.Unix(info.Ctim.Unix())
	if info.Mode&syscall.S_IFMT == syscall.S_IFREG && info.Size <= maxKept {
		if edited, err := os.ReadFile(m.Path(name)); err == nil {
			_ = m.Quiet().WriteFile(path.Join(Replaced, name), edited, 0o600) // the repair matters more
		}
	}
}

// EditedBefore reports whether a file that was put back, and whose path has one of the prefixes, was wrong at that time.
func (m *Machine) EditedBefore(t time.Time, prefixes ...string) bool {
	for name, edited := range m.edits {
		if edited.Before(t) && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return true
		}
	}
	return false
}

// ForgetEdits is called once the services have been seen to.
func (m *Machine) ForgetEdits() { m.edits = nil }

// stamp changes with any write: unlike the time of modification, that of change cannot be set back.
type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

type digest struct {
	stamp
	sum string
}

// UnchangedSince reports whether a file exists, and has not been written since another was. It reads neither.
func (m *Machine) UnchangedSince(name, other string) bool {
	var file, reference syscall.Stat_t
	return syscall.Lstat(m.Path(name), &file) == nil && syscall.Lstat(m.Path(other), &reference) == nil &&
		file.Ctim.Nano() <= reference.Ctim.Nano()
}

// IsProgram reports whether a file is executable and has that SHA-256.
func (m *Machine) IsProgram(name, sum string) bool {
	info, err := os.Lstat(m.Path(name))
	return err == nil && info.Mode() == 0o755 && m.Digest(name) == sum
}

// Digest returns a file's SHA-256, or nothing if it cannot be read. It reads a file again only once that has changed.
func (m *Machine) Digest(name string) string {
	var info syscall.Stat_t
	if syscall.Stat(m.Path(name), &info) != nil || info.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return ""
	}
	if now := (stamp{info.Ino, info.Size, info.Ctim}); m.digests[name].stamp != now {
		found, err := fetch.Digest(m.Path(name))
		if err != nil {
			return ""
		}
		if m.digests == nil {
			m.digests = map[string]digest{}
		}
		m.digests[name] = digest{now, found}
	}
	return m.digests[name].sum
}

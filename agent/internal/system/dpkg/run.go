package dpkg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	// lockPatience is the time that someone else's apt gets to finish.
	lockPatience = 10 * time.Minute
	// runPatience leaves DKMS the time to compile a large driver.
	runPatience = 45 * time.Minute
)

// unattended keeps scripts from asking a question, and from starting or stopping a service.
var unattended = []string{
	"DEBIAN_FRONTEND=noninteractive", "DEBCONF_NONINTERACTIVE_SEEN=true", "UCF_FORCE_CONFFOLD=1", "SYSTEMD_OFFLINE=1",
	"NEEDRESTART_SUSPEND=1",
}

// Run runs dpkg in a scope of its own, and lets it finish even if the agent is told to stop.
func Run(ctx context.Context, m *machine.Machine, args ...string) error {
	if err := retry.Until(ctx, m.Clock, retry.Every(2*time.Second), lockPatience, func() error { return CheckFree(m) }); err != nil {
		return err
	}
	running, cancel := context.WithTimeout(context.WithoutCancel(ctx), runPatience)
	defer cancel()
	command := slices.Concat([]string{"--scope", "--quiet", "--collect", "--", "env"}, unattended, []string{"dpkg", "--force-confold"},
		args)
	if said, err := m.Programs.CombinedOutput(running, "systemd-run", command...); err != nil {
		return fmt.Errorf("dpkg: %w: %s", err, complaint(said))
	}
	return ctx.Err()
}

// complaint returns dpkg's first error, and the lines before it, which a script may have printed.
func complaint(said string) string {
	lines := strings.Split(said, "\n")
	first := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "dpkg: error") })
	if first < 0 {
		return tool.Tail(said, 6)
	}
	return strings.Join(lines[max(0, first-3):min(len(lines), first+2)], "\n")
}

// CheckFree returns an error while another program changes packages.
func CheckFree(m *machine.Machine) error {
	file, err := os.Open(m.Path(dir + "/lock-frontend"))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("reading dpkg's lock: %w", err)
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil {
		return fmt.Errorf("reading dpkg's lock: %w", err)
	} else if lock.Type != unix.F_UNLCK {
		return fmt.Errorf("process %d holds dpkg's lock; let it finish", lock.Pid)
	}
	return nil
}

// Control reads what a package's file says of itself.
func Control(ctx context.Context, m *machine.Machine, file string) (deb.Stanza, error) {
	text, err := m.Programs.Output(ctx, "dpkg-deb", "--field", m.Path(file))
	if stanzas := deb.Stanzas(text); err == nil && len(stanzas) == 1 {
		return stanzas[0], nil
	}
	return nil, errors.Join(fmt.Errorf("%s is no package", file), err)
}

// Keep has dpkg leave a file as it is from now on, and write the package's own beside it.
func Keep(ctx context.Context, m *machine.Machine, file string) error {
	return m.RunProgram(ctx, "kept the changed "+file, "dpkg-divert", "--local", "--no-rename", "--divert", file+".distrib", "--add", file)
}

// Planned is one line of apt's plan.
type Planned struct{ Verb, Name string }

// apt's verbs.
const (
	VerbUnpack    = "Inst"
	VerbConfigure = "Conf"
	VerbRemove    = "Remv"
)

var plannedLine = regexp.MustCompile(`(?m)^(Inst|Conf|Remv) ([^\s:]+)`)

// Simulate asks apt what it would do to install these files and to remove these packages, with no archive to take others from.
func Simulate(ctx context.Context, m *machine.Machine, files, removed []string) (plan []Planned, err error) {
	args := []string{"--simulate", "--quiet", "--allow-downgrades", "--no-install-recommends"}
	for _, option := range []string{
		"Dir::Etc::SourceList=/dev/null", "Dir::Etc::SourceParts=/dev/null", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=",
		"APT::Get::AutomaticRemove=false", "APT::Get::Purge=false",
	} {
		args = append(args, "-o", option)
	}
	args = append(args, "install")
	for _, file := range files {
		args = append(args, m.Path(file))
	}
	for _, name := range removed {
		args = append(args, name+"-")
	}
	said, err := m.Programs.CombinedOutput(ctx, "apt-get", args...)
	if err != nil {
		return nil, fmt.Errorf("apt cannot install them: %w: %s", err, tool.Tail(said, 8))
	}
	for _, line := range plannedLine.FindAllStringSubmatch(said, -1) {
		plan = append(plan, Planned{line[1], line[2]})
	}
	return plan, nil
}

// Archives returns the addresses that the machine's own apt takes packages from.
func Archives(ctx context.Context, m *machine.Machine) (archives []string, err error) {
	said, err := m.Programs.Output(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
	if err != nil {
		return nil, fmt.Errorf("asking apt for its archives: %w", err)
	}
	for _, address := range slices.Compact(slices.Sorted(strings.FieldsSeq(said))) {
		list, isList := strings.CutPrefix(address, "mirror+file:")
		if !isList {
			archives = append(archives, address)
			continue
		}
		text, err := m.ReadFile(list)
		if err != nil {
			return nil, fmt.Errorf("reading apt's list of mirrors: %w", err)
		}
		for line := range strings.Lines(string(text)) {
			if words := strings.Fields(line); len(words) > 0 && !strings.HasPrefix(words[0], "#") {
				archives = append(archives, words[0])
			}
		}
	}
	return archives, nil
}

// Download uses apt's own transports, proxies and logins.
func Download(ctx context.Context, m *machine.Machine, url, target string) error {
	_, err := m.Programs.Output(ctx, "/usr/lib/apt/apt-helper", "download-file", url, m.Path(target))
	return err
}

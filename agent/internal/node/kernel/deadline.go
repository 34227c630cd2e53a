package kernel

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// trialArgument is on the kernel's command line during its try, with the seconds that it has.
const trialArgument = "nodekiln.trial"

// panicArguments turn an oops and a hang in the kernel into a reboot. The kubelet sets the first two on every node.
var panicArguments = []string{"panic=10", "oops=panic", "softlockup_panic=1", "hung_task_panic=1"}

const (
	deadlineUnit = "nodekiln-kernel-trial.service"
	unitDir      = "/etc/systemd/system/"
	initramfs    = "/etc/initramfs-tools/scripts/"
)

// The deadline runs first in the initramfs, and then under systemd. Without the argument, none of these does anything.
var deadlineFiles = map[string]string{
	initramfs + "init-top/nodekiln-trial": `#!/bin/sh
[ "$1" != prereqs ] || exit 0
for word in $(cat /proc/cmdline); do
	case $word in ` + trialArgument + `=*)
		(sleep "${word#*=}" & echo $! >/run/nodekiln-trial.pid; wait $! && reboot -f) &
	esac
done
`,
	initramfs + "init-bottom/nodekiln-trial": `#!/bin/sh
[ "$1" = prereqs ] || [ ! -f /run/nodekiln-trial.pid ] || kill "$(cat /run/nodekiln-trial.pid)"
`,
}

const deadlineService = `[Unit]
Description=nodekiln's deadline for a new kernel
ConditionKernelCommandLine=` + trialArgument + `
DefaultDependencies=no
Conflicts=shutdown.target

[Service]
ExecStart=/bin/sh -c 'sleep "$$(grep -o "` + trialArgument + `=[0-9]*" /proc/cmdline | cut -d= -f2)" && systemctl reboot --force'
`

func writeDeadlines(m *machine.Machine) error {
	errs := []error{
		m.WriteFile(unitDir+deadlineUnit, []byte(deadlineService), 0o644),
		m.Symlink(unitDir+deadlineUnit, unitDir+"sysinit.target.wants/"+deadlineUnit),
	}
	for name, text := range deadlineFiles {
		errs = append(errs, m.WriteFile(name, []byte(text), 0o755))
	}
	return errors.Join(errs...)
}

// EndDeadline lets this boot go on, and removes what a try needs.
func EndDeadline(ctx context.Context, m *machine.Machine) error {
	errs := []error{
		m.Systemd.End(ctx, deadlineUnit), m.Remove(unitDir + "sysinit.target.wants/" + deadlineUnit), m.Remove(unitDir + deadlineUnit),
	}
	for name := range deadlineFiles {
		errs = append(errs, m.Remove(name))
	}
	line, err := m.ReadFile("/proc/cmdline")
	if !strings.Contains(string(line), trialArgument+"=") {
		return errors.Join(append(errs, err)...)
	}
	// A busy node that waits for a volume must not panic, unless its owner has asked for that too.
	for _, argument := range panicArguments[2:] {
		if words := strings.Fields(string(line)); len(slices.DeleteFunc(words, func(word string) bool { return word != argument })) == 1 {
			name := strings.TrimSuffix(argument, "=1")
			_, _ = m.Programs.Output(ctx, "sysctl", "--ignore", "--write", "kernel."+name+"=0") // not every kernel has it
			_, _ = m.Programs.Output(ctx, "/lib/systemd/systemd-sysctl", "--prefix=kernel."+name)
		}
	}
	return errors.Join(errs...)
}

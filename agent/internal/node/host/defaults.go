package host

import (
	"context"
	"errors"
	"strings"
	"unicode"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
)

// safeDefault is a drop-in that an image or an install brings.
// Its name lets every other drop-in win, but a drop-in wins over the main file.
type safeDefault struct{ dropIn, main, unit string }

var safeDefaults = []safeDefault{
	{"/etc/systemd/resolved.conf.d/00-nodekiln.conf", "/etc/systemd/resolved.conf", "systemd-resolved.service"},
	{"/etc/ssh/sshd_config.d/99-nodekiln.conf", "/etc/ssh/sshd_config", "ssh.service"},
}

// dropOverriddenDefaults takes out each of our settings that the user has set otherwise in the main file.
func dropOverriddenDefaults(ctx context.Context, m *machine.Machine) error {
	var errs []error
	for _, d := range safeDefaults {
		changed, err := d.dropOverridden(m)
		if changed {
			err = d.restart(ctx, m)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// StartDefaults has the services that run already read the drop-ins which an install has just written.
func StartDefaults(ctx context.Context, m *machine.Machine) error {
	var errs []error
	for _, d := range safeDefaults {
		_, err := d.dropOverridden(m)
		errs = append(errs, err, d.restart(ctx, m))
	}
	return errors.Join(errs...)
}

func (d safeDefault) dropOverridden(m *machine.Machine) (changed bool, err error) {
	ours, errOurs := m.ReadFile(d.dropIn)
	main, errMain := m.ReadFile(d.main)
	if err := errors.Join(errOurs, errMain); err != nil {
		return false, err
	}
	theirs := map[string]string{}
	for line := range strings.Lines(string(main)) {
		key, value := setting(line)
		if key == "match" {
			break // the rest is for some of sshd's clients alone
		}
		theirs[key] = value
	}
	var kept string
	for line := range strings.Lines(string(ours)) {
		if key, value := setting(line); key == "" || theirs[key] == "" || theirs[key] == value {
			kept += line
		}
	}
	if kept == string(ours) {
		return false, nil
	}
	err = m.WriteFile(d.dropIn, []byte(kept), 0o644)
	return err == nil, err
}

// setting reads a line of either service's config, in lower case. A comment has no key.
func setting(line string) (key, value string) {
	words := strings.FieldsFunc(strings.ToLower(line), func(r rune) bool { return r == '=' || unicode.IsSpace(r) })
	if len(words) < 2 || strings.ContainsAny(words[0], "#;") {
		return "", ""
	}
	return words[0], words[1]
}

func (d safeDefault) restart(ctx context.Context, m *machine.Machine) error {
	if process, err := m.Systemd.Inspect(ctx, d.unit); err != nil || process.PID == 0 {
		return err
	}
	return service.Runner{Machine: m}.Restart(ctx, d.unit)
}

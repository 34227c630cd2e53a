package mapped

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// manager is the unit of systemd itself.
const manager = "init.scope"

// unsafe matches the services whose restart would cut the network, a volume, or other services off.
var unsafe = regexp.MustCompile(`^(dbus|networking|ifup@|NetworkManager|ovs|openvswitch|docker|iscsid|multipathd|nfs|rpc|lxcfs|cloud-)`)

// settling is how long a process that would cost a reboot gets to end by itself, as most of the kubelet's helpers do.
const settling = 3 * time.Second

// Work is what it takes until none of some processes is left, but for logins.
type Work struct {
	Units []string
	// Reboot says why restarts are not enough, if they are not.
	Reboot string
}

// Judge returns the work for the processes that find returns.
func Judge(ctx context.Context, m *machine.Machine, find func() ([]Process, error)) (Work, error) {
	first, err := find()
	if err != nil {
		return Work{}, err
	}
	w, err := judge(ctx, m, first)
	if err != nil || w.Reboot == "" {
		return w, err
	}
	if err := retry.Sleep(ctx, m.Clock, settling); err != nil {
		return w, err
	}
	later, err := find()
	if err != nil {
		return w, err
	}
	return judge(ctx, m, slices.DeleteFunc(later, func(p Process) bool {
		return !slices.ContainsFunc(first, func(q Process) bool { return q.PID == p.PID })
	}))
}

func judge(ctx context.Context, m *machine.Machine, processes []Process) (w Work, err error) {
	known := map[string]map[string]string{}
	for _, p := range processes {
		if p.IsLogin || strings.HasPrefix(p.Unit, "nodekiln-") {
			continue
		}
		if known[p.Unit] == nil {
			if known[p.Unit], err = properties(ctx, m, p.Unit); err != nil {
				return w, err
			}
		}
		if !canRestart(m, p, known[p.Unit]) {
			w.Reboot = p.Unit + " cannot be restarted safely"
		} else if !slices.Contains(w.Units, p.Unit) {
			w.Units = append(w.Units, p.Unit)
		}
	}
	slices.Sort(w.Units)
	return w, nil
}

func properties(ctx context.Context, m *machine.Machine, unit string) (map[string]string, error) {
	said, err := m.Programs.Output(ctx, "systemctl", "show", "--property=MainPID,Type,Transient,RefuseManualStop,RequiredBy,BoundBy", "--",
		unit)
	if err != nil {
		return nil, fmt.Errorf("asking systemd about %s: %w", unit, err)
	}
	found := map[string]string{}
	for line := range strings.Lines(said) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[name] = value
	}
	return found, nil
}

func canRestart(m *machine.Machine, p Process, unit map[string]string) bool {
	// systemd restarts these along with it.
	dependents := strings.Fields(unit["RequiredBy"] + " " + unit["BoundBy"])
	switch {
	case p.Unit == manager:
		return p.PID == 1
	case p.Unit == containerd.Unit || p.Unit == "kubelet.service":
		return fmt.Sprint(p.PID) == unit["MainPID"] // the others are shims and mounts, which serve pods
	case path.Ext(p.Unit) != ".service", unsafe.MatchString(p.Unit):
		return false
	case unit["Type"] == "oneshot", unit["Transient"] == "yes", unit["RefuseManualStop"] == "yes":
		return false
	case p.Unit == "systemd-networkd.service":
		return leavesForeignRoutes(m)
	}
	return !slices.ContainsFunc(dependents, func(name string) bool { return name == containerd.Unit || path.Ext(name) == ".mount" })
}

var foreignSetting = regexp.MustCompile(`(?m)^\s*(ManageForeignRoutes|ManageForeignRoutingPolicyRules)\s*=\s*(\S*)`)

// leavesForeignRoutes reports whether networkd, at its start, leaves those of the CNI alone.
func leavesForeignRoutes(m *machine.Machine) bool {
	manages := map[string]bool{"ManageForeignRoutes": true, "ManageForeignRoutingPolicyRules": true}
	for _, file := range append([]string{"/etc/systemd/networkd.conf"}, confdir.List(m.Root, "systemd/networkd.conf.d")...) {
		text, _ := m.ReadFile(file) // then networkd does not read it either
		for _, line := range foreignSetting.FindAllStringSubmatch(string(text), -1) {
			manages[line[1]] = confdir.IsTrue(line[2])
		}
	}
	return !manages["ManageForeignRoutes"] && !manages["ManageForeignRoutingPolicyRules"]
}

// Restart goes on after a unit that fails, and returns the first error.
func Restart(ctx context.Context, services service.Runner, units []string) (first error) {
	m := services.Machine
	if slices.Contains(units, manager) {
		first = m.RunProgram(ctx, "restarted systemd", "systemctl", "daemon-reexec")
	}
	// It answers again only once it has started anew.
	if err := retry.Until(ctx, m.Clock, retry.Every(time.Second), time.Minute, func() error { return m.ReloadSystemd(ctx) }); err != nil {
		return err
	}
	for _, unit := range units {
		var err error
		if unit == containerd.Unit {
			err = containerd.Restart(ctx, services)
		} else if unit != manager {
			err = services.Restart(ctx, unit)
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// CheckActive returns an error for a service that has failed since its restart. One that ends when it is idle has not.
func CheckActive(ctx context.Context, m *machine.Machine, units []string) error {
	for _, unit := range units {
		said, err := m.Programs.Output(ctx, "systemctl", "show", "--property=Result", "--value", "--", unit)
		if result := strings.TrimSpace(said); err != nil {
			return fmt.Errorf("asking systemd about %s: %w", unit, err)
		} else if result != "" && result != "success" {
			return fmt.Errorf("%s has failed with the new packages (%s); see `journalctl -u %[1]s`", unit, result)
		}
	}
	return nil
}

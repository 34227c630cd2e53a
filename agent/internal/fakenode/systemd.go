package fakenode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
)

const (
	containerdUnit = "containerd.service"
	kubeletUnit    = "kubelet.service"
	rehearsalUnit  = "nodekiln-rehearsal.service"
)

// unit is a service that has been started.
type unit struct {
	systemd.Process

	since time.Time
	// path is that of the program as it was started, and program its content.
	path, program string
	// registered is true once a kubelet has made its Node. It does that only once.
	registered bool
}

type manager struct{ *process }

// unitFiles lists a service's main file and its drop-ins, in the order that systemd reads them.
func (n *Node) unitFiles(name string) (main string, dropIns []string) {
	for _, dir := range []string{"/usr/lib", "/etc"} {
		if file := dir + "/systemd/system/" + name; n.Has(file) {
			main = file
		}
	}
	return main, confdir.List(n.Root, "systemd/system/"+name+".d")
}

func (n *Node) setting(name, key string) (value string) {
	main, dropIns := n.unitFiles(name)
	for _, file := range append([]string{main}, dropIns...) {
		for line := range strings.Lines(n.Read(file)) {
			if rest, found := strings.CutPrefix(line, key+"="); found {
				value = strings.TrimSpace(rest)
			}
		}
	}
	return value
}

// Start has systemd start a service by itself. It fails for one that has no file.
func (n *Node) Start(name string) error {
	if main, _ := n.unitFiles(name); main == "" {
		return fmt.Errorf("unit %s not found", name)
	}
	if n.units[name] != nil && name == containerdUnit {
		n.disturbPods()
	}
	return n.run(name, strings.Fields(n.setting(name, "ExecStart")))
}

func (n *Node) run(name string, command []string) error {
	delete(n.units, name)
	n.lastPID++
	u := &unit{Process: systemd.Process{PID: n.lastPID}, since: time.Now()}
	if len(command) > 0 {
		file, err := filepath.EvalSymlinks(n.Path(command[0]))
		content, _ := os.ReadFile(file)
		if err != nil || hasFault(string(content), Exits) {
			return errors.New(`its job ended as "failed"`)
		}
		u.path, u.program = strings.TrimPrefix(file, n.Root), string(content)
		proc := fmt.Sprint("/proc/", u.PID)
		n.link(proc+"/exe", file)
		n.Write(proc+"/cmdline", strings.Join(command, "\x00"))
		n.Write(proc+"/environ", "PATH=/usr/bin")
	}
	if name != kubeletUnit || n.kubeletRuns() {
		n.units[name] = u
	}
	return nil
}

// Running returns the program of a service that runs: its name, its version and its faults.
func (n *Node) Running(name string) string { return cmp.Or(n.units[name], &unit{}).program }

// Crash ends a service, as if systemd had given up on it.
func (n *Node) Crash(name string) { delete(n.units, name) }

// Holds reports whether a hold is on.
func (n *Node) Holds(name string) bool { return n.Clock.Now().Before(n.holds[name]) }

func (m manager) State(_ context.Context, name string) (systemd.State, error) {
	defer m.enter()()
	u := m.units[name]
	if u == nil {
		return systemd.State{}, nil
	}
	return systemd.State{Active: true, Busy: true, Since: u.since}, nil
}

func (m manager) Inspect(_ context.Context, name string) (systemd.Process, error) {
	defer m.enter()()
	return cmp.Or(m.units[name], &unit{}).Process, nil
}

func (m manager) Describe(_ context.Context, name string) (systemd.Definition, error) {
	defer m.enter()()
	_, dropIns := m.unitFiles(name)
	command := strings.Fields(m.setting(name, "ExecStart"))
	return systemd.Definition{Commands: [][]string{command}, KillMode: m.setting(name, "KillMode"), DropIns: dropIns}, nil
}

func (m manager) Reload(context.Context) error {
	defer m.enter()()
	m.record("reload")
	return nil
}

func (m manager) Restart(_ context.Context, name string) error {
	defer m.enter()()
	m.record("restart", name)
	if m.System != nil && m.System.Services[name] != nil {
		m.System.start(name)
		return nil
	}
	return m.Start(name)
}

func (m manager) Stop(_ context.Context, name string) error {
	defer m.enter()()
	m.record("stop", name)
	delete(m.units, name)
	return nil
}

// Queue leaves the job to the test.
func (m manager) Queue(_ context.Context, job systemd.Job, name string) error {
	defer m.enter()()
	m.record("queue", string(job), name)
	return nil
}

// Launch leaves it to the test to do what the command would.
func (m manager) Launch(_ context.Context, name, _ string, command ...string) error {
	defer m.enter()()
	m.record("launch", name)
	return m.run(name, command)
}

func (m manager) Hold(_ context.Context, hold systemd.Hold) error {
	defer m.enter()()
	m.record("hold", hold.Unit)
	m.holds[hold.Unit] = m.Clock.Now().Add(hold.Limit)
	return nil
}

func (m manager) Isolate(_ context.Context, sandbox systemd.Sandbox) error {
	defer m.enter()()
	m.record("isolate", sandbox.Unit)
	_ = m.run(sandbox.Unit, sandbox.Command) // systemd does not wait to see whether it exits
	return nil
}

func (m manager) End(_ context.Context, name string) error {
	defer m.enter()()
	delete(m.units, name)
	delete(m.holds, name)
	return nil
}

func (m manager) CheckInhibitors(context.Context) error {
	defer m.enter()()
	if m.ForbidsShutdown {
		return errors.New("a backup forbids a shutdown")
	}
	return nil
}

// Reboot leaves it to the test to call Node.Reboot.
func (m manager) Reboot(context.Context) error {
	defer m.enter()()
	m.record("reboot")
	if m.OnReboot != nil {
		m.OnReboot()
	}
	return nil
}

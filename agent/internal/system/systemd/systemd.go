// Package systemd is the agent's way to systemd.
package systemd

import (
	"context"
	"time"
)

// AgentUnit is the daemon's service, and UpUnit that of the boot steps.
const (
	AgentUnit = "nodekiln-agent.service"
	UpUnit    = "nodekiln-up.service"
)

// JobTimeout bounds the start or stop of a service.
const JobTimeout = 3 * time.Minute

// Manager is what the agent asks of systemd. Bus is the real one.
type Manager interface {
	// State, Inspect and Describe also answer for a service that does not exist.
	State(ctx context.Context, unit string) (State, error)
	Inspect(ctx context.Context, unit string) (Process, error)
	Describe(ctx context.Context, unit string) (Definition, error)

	// Reload has systemd read its unit files again.
	Reload(ctx context.Context) error
	// Restart also starts a service, and does not wait out the delay of one that keeps failing. It returns once that is done.
	Restart(ctx context.Context, unit string) error
	// Stop returns once a service has ended.
	Stop(ctx context.Context, unit string) error
	// Queue asks for a job, and does not wait for it.
	Queue(ctx context.Context, job Job, unit string) error

	// Launch runs a command as a service of its own, which outlasts the caller's and is started again if it fails.
	Launch(ctx context.Context, unit, description string, command ...string) error
	// Hold returns once the hold's Do has run.
	Hold(ctx context.Context, hold Hold) error
	// Isolate starts a sandbox.
	Isolate(ctx context.Context, sandbox Sandbox) error
	// End stops what Launch, Hold or Isolate has started, unless it has ended by itself.
	End(ctx context.Context, unit string) error

	// CheckInhibitors returns an error while a program forbids a shutdown.
	CheckInhibitors(ctx context.Context) error
	// Reboot returns at once.
	Reboot(ctx context.Context) error
}

// Job is what Queue asks for.
type Job string

// The jobs.
const (
	Start   Job = "start"
	Stop    Job = "stop"
	Restart Job = "restart"
)

// State says whether a unit runs.
type State struct {
	Active bool
	// Changing is true while systemd starts or stops it.
	Changing bool
	// Since is when it last became active.
	Since time.Time
	// NeedsReload is true if systemd has not read its latest files.
	NeedsReload bool
	// Busy is false once it has ended or failed.
	Busy bool
}

// Process is a service's main process, and how often systemd has started another by itself. The PID is zero if none runs.
type Process struct{ PID, Restarts uint32 }

// Definition is what a service's unit files add up to.
type Definition struct {
	// Commands holds each ExecStart as its program and arguments, with variables as they were written.
	Commands [][]string
	KillMode string
	DropIns  []string
	// Stale is true if systemd has not read the latest files.
	Stale bool
}

// Hold is a change that must not last. systemd both makes it and takes it back, so that happens even if the agent dies.
type Hold struct {
	Unit, Description string
	Do, Undo          []string
	// Limit is when Undo runs, unless End has stopped the unit before.
	Limit time.Duration
}

// Sandbox is a program that can change nothing on the machine. It has no network and no device, and sees Scratch as /run.
type Sandbox struct {
	Unit, Description string
	Command           []string
	EnvironmentFile   string
	// Scratch is the one folder that it can write to, and Log the file that takes what it prints.
	Scratch, Log string
	// Limit is when it is killed, unless End has stopped the unit before.
	Limit time.Duration
}

// Package order holds the words that the controller and the agent exchange in a KilnNode.
package order

import (
	"maps"
	"slices"

	"github.com/nodekiln/nodekiln/api"
)

// The actions. An agent lists those that it knows as its capabilities.
const (
	Stage  = "Stage"
	Switch = "Switch"
	Reboot = "Reboot"
)

// The capabilities that are no action.
const (
	// ReplaceAgent takes a pin of the agent. Such an agent also knows how to be on trial.
	ReplaceAgent = "ReplaceAgent"
	// Leave heeds cluster.ManagedKey.
	Leave = "Leave"
	// CheckPlugins reports the CNI plugins that someone else has replaced.
	CheckPlugins = "CheckPlugins"
)

// Capabilities lists all that this release's agent has.
var Capabilities = []string{Stage, Switch, Reboot, ReplaceAgent, Leave, CheckPlugins}

// The phases of an order. Those from Trying to RollingBack are the steps of a switch.
const (
	Staging        = "Staging"
	Retrying       = "Retrying"
	Staged         = "Staged"
	Rebooting      = "Rebooting"
	Trying         = "Trying"
	Clearing       = "Clearing"
	Switching      = "Switching"
	Probing        = "Probing"
	RollingBack    = "RollingBack"
	Done           = "Done"
	Failed         = "Failed"
	RolledBack     = "RolledBack"
	RollbackFailed = "RollbackFailed"
)

// Runtime lists what every agent that takes orders can change, and Components all that an order can.
var (
	Runtime    = []api.ComponentName{api.Containerd, api.Runc, api.CNI, api.Kubelet}
	Components = append(slices.Clone(Runtime), api.Agent)
)

// InSwitch reports whether a phase leaves open which set the node ends on.
func InSwitch(phase string) bool {
	return slices.Contains([]string{Trying, Clearing, Switching, Probing, RollingBack}, phase)
}

// Lost reports whether a phase is an order's end in failure.
func Lost(phase string) bool {
	return phase == Failed || phase == RolledBack || phase == RollbackFailed
}

// Wanted returns the image's set with the pins laid over it. A pin that lacks the architecture has no digest.
func Wanted(baked map[api.ComponentName]api.Release, pins map[api.ComponentName]api.Component, arch api.Arch) map[api.ComponentName]api.Release {
	wanted := make(map[api.ComponentName]api.Release, len(baked))
	maps.Copy(wanted, baked)
	for name, pin := range pins {
		wanted[name] = api.Release{Version: pin.Version, SHA256: pin.SHA256[arch]}
	}
	return wanted
}

package api

import (
	"maps"
	"slices"
)

// Action is what an Order asks for.
type Action string

// The actions.
const (
	ActionStage  Action = "Stage"
	ActionSwitch Action = "Switch"
	ActionReboot Action = "Reboot"
)

// Capability is something that an agent can do.
type Capability string

// The capabilities. Agent 0.1.0 has those up to CanLeave, and makes way only for an agent that lists CanReplaceAgent.
const (
	CanStage         Capability = "Stage"
	CanSwitch        Capability = "Switch"
	CanReboot        Capability = "Reboot"
	CanReplaceAgent  Capability = "ReplaceAgent"
	CanLeave         Capability = "Leave"
	CanCheckPlugins  Capability = "CheckPlugins"
	CanConfigure     Capability = "Configure"
	CanDiagnose      Capability = "Diagnose"
	CanPatchPackages Capability = "PatchPackages"
)

// Capabilities lists those of this release's agent.
var Capabilities = []Capability{
	CanStage, CanSwitch, CanReboot, CanReplaceAgent, CanLeave, CanCheckPlugins, CanConfigure, CanDiagnose, CanPatchPackages,
}

// OrderPhase is how far an agent has come with an Order.
type OrderPhase string

// The phases. Those from OrderTrying to OrderRollingBack are the steps of a switch.
const (
	OrderStaging        OrderPhase = "Staging"
	OrderRetrying       OrderPhase = "Retrying"
	OrderStaged         OrderPhase = "Staged"
	OrderRebooting      OrderPhase = "Rebooting"
	OrderTrying         OrderPhase = "Trying"
	OrderClearing       OrderPhase = "Clearing"
	OrderSwitching      OrderPhase = "Switching"
	OrderProbing        OrderPhase = "Probing"
	OrderRollingBack    OrderPhase = "RollingBack"
	OrderDone           OrderPhase = "Done"
	OrderFailed         OrderPhase = "Failed"
	OrderRolledBack     OrderPhase = "RolledBack"
	OrderRollbackFailed OrderPhase = "RollbackFailed"
)

// InSwitch reports whether the phase leaves open which set the node ends on.
func (p OrderPhase) InSwitch() bool {
	return slices.Contains([]OrderPhase{OrderTrying, OrderClearing, OrderSwitching, OrderProbing, OrderRollingBack}, p)
}

// IsFailure reports whether the order has ended without its set.
func (p OrderPhase) IsFailure() bool {
	return p == OrderFailed || p == OrderRolledBack || p == OrderRollbackFailed
}

// RuntimeComponents are those that run pods. SetComponents are those that every set holds.
var (
	RuntimeComponents = []ComponentName{Containerd, Runc, CNI, Kubelet}
	SetComponents     = []ComponentName{Containerd, Runc, CNI, Kubelet, Agent}
)

// WithPins returns an image's set with the pins laid over it. A pin that lacks the architecture has no digest.
func WithPins(baked map[ComponentName]Release, pins map[ComponentName]Component, arch Arch) map[ComponentName]Release {
	wanted := make(map[ComponentName]Release, len(baked))
	maps.Copy(wanted, baked)
	for name, pin := range pins {
		wanted[name] = Release{Version: pin.Version, SHA256: pin.SHA256[arch]}
	}
	return wanted
}

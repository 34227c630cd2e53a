package api

// RolloutPhase is where a pool's rollout stands.
type RolloutPhase string

// The phases.
const (
	PhaseStaging           RolloutPhase = "Staging"
	PhaseCanary            RolloutPhase = "Canary"
	PhaseSoaking           RolloutPhase = "Soaking"
	PhaseAwaitingPromotion RolloutPhase = "AwaitingPromotion"
	PhaseWaves             RolloutPhase = "Waves"
	PhaseRecycling         RolloutPhase = "Recycling"
	PhaseRebooting         RolloutPhase = "Rebooting"
	PhaseRetiring          RolloutPhase = "Retiring"
	PhaseWaiting           RolloutPhase = "Waiting"
	PhasePaused            RolloutPhase = "Paused"
	PhaseHalted            RolloutPhase = "Halted"
	PhaseComplete          RolloutPhase = "Complete"
)

// RolloutPhases lists them all.
var RolloutPhases = []RolloutPhase{
	PhaseStaging, PhaseCanary, PhaseSoaking, PhaseAwaitingPromotion, PhaseWaves, PhaseRecycling, PhaseRebooting,
	PhaseRetiring, PhaseWaiting, PhasePaused, PhaseHalted, PhaseComplete,
}

// AtRest reports whether the phase lasts until someone acts.
func (p RolloutPhase) AtRest() bool {
	return p == PhasePaused || p == PhaseAwaitingPromotion || p == PhaseHalted || p == PhaseComplete
}

// UpdateStep is where a node stands in its slot.
type UpdateStep string

// The steps, in their order: Preparing or Draining; Switching, Rebooting, Recycling or Retiring; then Checking and Settling.
const (
	// StepPreparing notes which pods are Ready, on a node that keeps them.
	StepPreparing UpdateStep = "Preparing"
	StepDraining  UpdateStep = "Draining"
	StepSwitching UpdateStep = "Switching"
	StepRebooting UpdateStep = "Rebooting"
	// StepRecycling replaces the pods of DaemonSets, on a node that the other pods have left.
	StepRecycling UpdateStep = "Recycling"
	// StepRetiring waits for the owner of a drained node to remove it.
	StepRetiring UpdateStep = "Retiring"
	// StepChecking keeps any cordon until the node is healthy.
	StepChecking UpdateStep = "Checking"
	// StepSettling waits for the cordon to lift, for the node's own pods, and for evicted workloads.
	StepSettling UpdateStep = "Settling"
)

// StallReason is the reason of a Stalled condition that is true.
type StallReason string

// The reasons.
const (
	StallNodeFailed        StallReason = "NodeFailed"
	StallRefused           StallReason = "Refused"
	StallNodesDown         StallReason = "NodesDown"
	StallNodeUnhealthy     StallReason = "NodeUnhealthy"
	StallPodsNotReady      StallReason = "PodsNotReady"
	StallNodeSilent        StallReason = "NodeSilent"
	StallAgentSilent       StallReason = "AgentSilent"
	StallWorkloadsNotReady StallReason = "WorkloadsNotReady"
	StallDrainBlocked      StallReason = "DrainBlocked"
	StallRecycleBlocked    StallReason = "RecycleBlocked"
	StallNotRemoved        StallReason = "NotRemoved"
	StallNotReplaced       StallReason = "NotReplaced"
	StallRetrying          StallReason = "Retrying"
)

// StallReasons lists them all, the gravest first.
var StallReasons = []StallReason{
	StallNodeFailed, StallRefused, StallNodesDown, StallNodeUnhealthy, StallPodsNotReady, StallNodeSilent, StallAgentSilent,
	StallWorkloadsNotReady, StallDrainBlocked, StallRecycleBlocked, StallNotRemoved, StallNotReplaced, StallRetrying,
}

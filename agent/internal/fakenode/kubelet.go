package fakenode

import "strings"

// RemovedGate is a feature gate that the kubelet no longer knows.
const RemovedGate = "KubeletCredentialProviders"

// The kubelet's files.
const (
	KubeletConfig   = "/var/lib/kubelet/config.yaml"
	CPUManagerState = "/var/lib/kubelet/cpu_manager_state"
)

// kubeletRuns reads its config and its state, as a kubelet does once systemd has started it. One that exits logs why.
func (n *Node) kubeletRuns() bool {
	config, policy := n.Read(KubeletConfig), "none"
	if strings.Contains(config, "cpuManagerPolicy: static") {
		policy = "static"
	}
	switch state := n.Read(CPUManagerState); {
	case strings.Contains(config, RemovedGate):
		n.Outputs["journalctl --unit"] = "panic: unrecognized feature gate: " + RemovedGate
	case state != "" && state != policy:
		n.Outputs["journalctl --unit"] = "Error: could not restore state from checkpoint"
	default:
		n.Write(CPUManagerState, policy)
		return true
	}
	return false
}

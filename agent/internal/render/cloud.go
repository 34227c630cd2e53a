package render

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

// CloudMachine describes a cloud's instance.
type CloudMachine struct {
	ProviderID       string
	Cores, Mebibytes int64
	// HasServingApprover is true if someone approves the node's serving certificates.
	HasServingApprover bool
	// EKS is set on a node of EKS.
	EKS *journal.EKSInstance
}

// onCloud holds the defaults of a cloud's machine, whose size and end no one chose by hand.
type onCloud struct {
	ProviderID         string            `json:"providerID,omitempty"`
	KubeReserved       map[string]string `json:"kubeReserved,omitempty"`
	Shutdown           string            `json:"shutdownGracePeriod,omitempty"`
	ShutdownCritical   string            `json:"shutdownGracePeriodCriticalPods,omitempty"`
	ServerTLSBootstrap bool              `json:"serverTLSBootstrap,omitempty"`
}

// defaults leaves out each group of which the user or the cluster has set a part: the kubelet refuses many mixtures.
func (m *CloudMachine) defaults(user api.KubeletSettings) (c onCloud) {
	if m == nil {
		return c
	}
	c.ProviderID = m.ProviderID
	sets := func(fields ...string) bool {
		return slices.ContainsFunc(fields, func(field string) bool { return user[field] != nil })
	}
	var gates map[string]bool
	_ = json.Unmarshal(user["featureGates"], &gates) // it is absent, or was validated
	off := func(gate string) bool {
		on, set := gates[gate]
		return set && !on
	}
	if !sets("kubeReserved", "systemReserved", "reservedMemory", "reservedSystemCPUs") {
		c.KubeReserved = map[string]string{
			"cpu":               fmt.Sprint(reservedShare(m.Cores*1000, cpuTiers), "m"),
			"memory":            fmt.Sprint(reservedShare(m.Mebibytes, memoryTiers), "Mi"),
			"ephemeral-storage": "1Gi",
		}
	}
	if !sets("shutdownGracePeriod", "shutdownGracePeriodCriticalPods", "shutdownGracePeriodByPodPriority") && !off("GracefulNodeShutdown") {
		// Azure gives a spot machine 30 seconds, and Ubuntu holds logind to as many.
		c.Shutdown, c.ShutdownCritical = "30s", "10s"
	}
	c.ServerTLSBootstrap = m.HasServingApprover && !off("RotateKubeletServerCertificate")
	return c
}

// tier reserves so many ten-thousandths of the next units.
type tier struct{ units, parts int64 }

// The tiers are those that GKE has published.
var (
	cpuTiers    = []tier{{1000, 600}, {1000, 100}, {2000, 50}, {1 << 40, 25}}
	memoryTiers = []tier{{4 << 10, 2500}, {4 << 10, 2000}, {8 << 10, 1000}, {112 << 10, 600}, {1 << 40, 200}}
)

func reservedShare(total int64, tiers []tier) (reserved int64) {
	for _, t := range tiers {
		in := min(total, t.units)
		reserved, total = reserved+in*t.parts, total-in
	}
	return reserved / 10000
}

package kubelet

import (
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// onCloud holds the defaults of a cloud's machine, whose size and end no one chose by hand.
type onCloud struct {
	ProviderID         string            `json:"providerID,omitempty"`
	KubeReserved       map[string]string `json:"kubeReserved,omitempty"`
	Shutdown           string            `json:"shutdownGracePeriod,omitempty"`
	ShutdownCritical   string            `json:"shutdownGracePeriodCriticalPods,omitempty"`
	ServerTLSBootstrap bool              `json:"serverTLSBootstrap,omitempty"`
}

func (n *Node) setCloudDefaults(m *machine.Machine, j *journal.Journal) error {
	n.instance = j.Instance
	if n.instance == nil {
		return nil
	}
	var system syscall.Sysinfo_t
	if err := syscall.Sysinfo(&system); err != nil {
		return fmt.Errorf("measuring the memory: %w", err)
	}
	n.onCloud = cloudDefaults(n.ExplicitSettings(), hasServingApprover(m, j.Member, m.Clock.Now()), int64(runtime.NumCPU()),
		int64(system.Totalram*uint64(system.Unit)>>20))
	n.onCloud.ProviderID = n.instance.ProviderID
	return nil
}

// ServingFile holds the serving certificate that the cluster has signed, if it has.
const ServingFile = stateDir + "pki/kubelet-server-current.pem"

// hasServingApprover reports whether someone approves the node's serving certificates. After our controller has gone, another may:
// a kubelet asks for the next by nine tenths of one's life, so if it is older than that, it must sign its own.
func hasServingApprover(m *machine.Machine, member *journal.Member, now time.Time) bool {
	if member == nil || !member.Proven || !member.Left {
		return member != nil && member.Proven
	}
	held, err := cert.CertsFromFile(m.Path(ServingFile))
	return err == nil && held[0].NotAfter.Sub(now) > held[0].NotAfter.Sub(held[0].NotBefore)/20
}

// cloudDefaults leaves out each group of which the user or the cluster has set a part: the kubelet refuses many mixtures.
func cloudDefaults(user api.KubeletSettings, proven bool, cores, mebibytes int64) (c onCloud) {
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
			"cpu":               fmt.Sprint(reservedShare(cores*1000, cpuTiers), "m"),
			"memory":            fmt.Sprint(reservedShare(mebibytes, memoryTiers), "Mi"),
			"ephemeral-storage": "1Gi",
		}
	}
	if !sets("shutdownGracePeriod", "shutdownGracePeriodCriticalPods", "shutdownGracePeriodByPodPriority") && !off("GracefulNodeShutdown") {
		// Azure gives a spot machine 30 seconds, and Ubuntu holds logind to as many.
		c.Shutdown, c.ShutdownCritical = "30s", "10s"
	}
	c.ServerTLSBootstrap = proven && !off("RotateKubeletServerCertificate")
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

package kubelet

import (
	"fmt"
	"runtime"
	"syscall"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// OnCloud measures the machine. It returns nil off cloud.
func OnCloud(m *machine.Machine, j *journal.Journal) (*render.CloudMachine, error) {
	if j.Instance == nil {
		return nil, nil
	}
	var system syscall.Sysinfo_t
	if err := syscall.Sysinfo(&system); err != nil {
		return nil, fmt.Errorf("measuring the memory: %w", err)
	}
	return &render.CloudMachine{
		ProviderID: j.Instance.ProviderID, Cores: int64(runtime.NumCPU()), Mebibytes: int64(system.Totalram * uint64(system.Unit) >> 20),
		HasServingApprover: hasServingApprover(m, j.Member, m.Clock.Now()), EKS: j.Instance.EKS,
	}, nil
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

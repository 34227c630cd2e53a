// Package kubeadm is the join method of a node that the real kubeadm joins, as under Cluster API.
package kubeadm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
)

// Method asks the cluster for nothing.
type Method struct{}

// HasJoined reports whether kubeadm has set the kubelet up, and has not reset it since.
func HasJoined(m *machine.Machine) bool {
	_, err := os.Stat(m.Path(kube.KubeconfigFile))
	return err == nil && kubelet.Configured(m)
}

// Request is called before kubeadm has run, after its reset, or once the certificate has run out.
func (Method) Request(ctx context.Context, m *machine.Machine, _ *api.NodeConfig, _ string) (join.Credential, error) {
	services := service.Runner{Machine: m}
	if !HasJoined(m) {
		// The daemon of a node that was reset still watches its former cluster.
		return join.Credential{}, cmp.Or(services.StopRunning(ctx, systemd.AgentUnit),
			fmt.Errorf("%w: `kubeadm join` or `kubeadm init` has yet to run", join.ErrAwaited))
	}
	// Its static pods may be the control plane, and it may renew its certificate from kubeadm's own files.
	return join.Credential{}, cmp.Or(services.Start(ctx, kubelet.Unit), errors.New("the kubelet has no valid certificate in "+
		kube.CredentialFile+"; leave its rotateCertificates on, or renew the certificate with kubeadm"))
}

package token

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// RenewForNewCA has the node ask, as itself, for a certificate from the first CA of its bundle, unless it has one.
// The kubelet would wait until most of its certificate's life is over, and by then the old CA may be gone.
func RenewForNewCA(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig, node string) error {
	held, err := m.ReadFile(kube.CredentialFile)
	if err != nil || join.FromFirstCA(m, held) {
		return err
	}
	if m.DryRun {
		m.Changed("asked for a certificate from the new CA")
		return nil
	}
	client, err := m.AsNode(config.Cluster.Server)
	if err != nil {
		return err
	}
	credential, err := applicant{machine: m, client: client, config: config, name: node}.request(ctx)
	if err != nil {
		return fmt.Errorf("renewing the node's certificate for the new CA: %w", err)
	}
	if !join.FromFirstCA(m, credential.PEM) {
		return errors.Join(m.Remove(join.PendingKey), errors.New("the cluster does not sign with the first CA of the node's bundle; "+
			"if that is a new one, give it to kube-controller-manager, and run `nodekiln-agent up`"))
	}
	// Without its serving certificate, the kubelet asks for another.
	if serving, _ := m.ReadFile(kubelet.ServingFile); !join.FromFirstCA(m, serving) {
		if err := m.Remove(kubelet.ServingFile); err != nil {
			return err
		}
	}
	return join.Install(m, j, credential.PEM)
}

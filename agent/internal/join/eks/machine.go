package eks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/aws"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
)

const ec2Patience = 15 * time.Second

// Learn completes the journal's instance. It asks EC2 before the join, and again only if the machine comes back as another type.
func Learn(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	if j.Instance == nil {
		return errors.New("the metadata service has not said what this machine is; check that it is on")
	}
	known := j.Instance.EKS
	if known != nil && j.Member != nil && known.Type == j.Instance.Type {
		return nil
	}
	transport, err := proxy.Transport(config)
	if err != nil {
		return err
	}
	transport = transport.Clone()
	transport.DialContext, transport.DisableKeepAlives = m.Network.Dial, true
	found, err := aws.DescribeForEKS(ctx, metadata.New(m, config), &http.Client{Transport: transport, Timeout: ec2Patience},
		*config.Cluster.EKS)
	if err != nil && known != nil && ctx.Err() == nil {
		slog.Warn(err.Error() + "; the node has joined, and goes on with what it knew")
		return nil
	} else if err != nil {
		return err
	}
	instance := *j.Instance
	instance.EKS, j.Instance = &found, &instance
	return nil
}

// PrintCredential writes a token as the exec plugin of a kubeconfig must.
func PrintCredential(ctx context.Context, m *machine.Machine, config *api.NodeConfig, w io.Writer) error {
	token, err := aws.SignForEKS(ctx, metadata.Briefly(m, config), config.Cluster.EKS.Name)
	if err != nil {
		return fmt.Errorf("signing a token for EKS: %w", err)
	}
	return json.NewEncoder(w).Encode(clientauth.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: kube.Signer().APIVersion, Kind: "ExecCredential"},
		Status:   &clientauth.ExecCredentialStatus{Token: token.Text, ExpirationTimestamp: new(metav1.NewTime(token.Renew))},
	})
}

package join

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Learn asks only for what the cluster has not told the node yet, so that later boots need no API server.
// A refusal is no answer, and the next call asks again.
func Learn(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	first, err := journal.ReadFirstJoin(m)
	if err != nil {
		return err
	}
	client, err := m.AsNode(config.Cluster.Server)
	if err != nil {
		return err
	}
	if LacksDNS(j, config) || first != nil && first.Kubelet == nil {
		if err := learnKubelet(ctx, m, client, j, first); err != nil {
			return fmt.Errorf("reading the cluster's kubelet-config: %w", err)
		}
	}
	return LearnService(ctx, m, j, config)
}

// LearnService is the part of Learn that every cluster answers. Only a node with a proxy needs it.
func LearnService(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	if config.Proxy != nil && j.Member.Service == nil {
		client, err := m.AsNode(config.Cluster.Server)
		if err != nil {
			return err
		}
		service, err := kube.Get[corev1.Service](ctx, client, "/api/v1/namespaces/default/services/kubernetes")
		if err == nil {
			j.Member.Service = service.Spec.ClusterIPs
		} else if !refused(err) {
			return fmt.Errorf("reading the kubernetes Service: %w", err)
		}
	}
	return j.Save()
}

func refused(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

// learnKubelet takes the DNS and, where first still waits for them, the other settings.
func learnKubelet(ctx context.Context, m *machine.Machine, client kube.Client, j *journal.Journal, first *journal.FirstJoin) error {
	published, err := kube.Get[corev1.ConfigMap](ctx, client, "/api/v1/namespaces/kube-system/configmaps/kubelet-config")
	if refused(err) {
		slog.Info("the cluster shows this node no kubelet-config, so only its NodeConfig sets up its kubelet and its pods' DNS")
		return nil
	} else if err != nil {
		return err
	}
	text, err := yaml.YAMLToJSON([]byte(published.Data["kubelet"]))
	if err != nil {
		return err
	}
	var dns journal.DNS
	if err := json.Unmarshal(text, &dns); err != nil {
		return err
	}
	if first != nil && first.Kubelet == nil {
		if first.Kubelet, err = kubelet.Inherit(text); err != nil {
			return err
		}
		if err := first.Save(m); err != nil {
			return err
		}
	}
	j.Member.DNS = &dns
	return nil
}

func asksDNS(config *api.NodeConfig) bool {
	return len(config.Cluster.DNS) == 0 && config.Kubelet["clusterDNS"] == nil
}

// KnownDNS returns what the cluster has said of its resolver, unless the config names one.
func KnownDNS(j *journal.Journal, config *api.NodeConfig) journal.DNS {
	if !asksDNS(config) || j.Member == nil || j.Member.DNS == nil {
		return journal.DNS{}
	}
	return *j.Member.DNS
}

// LacksDNS reports whether neither the config nor the cluster has named a resolver for pods.
func LacksDNS(j *journal.Journal, config *api.NodeConfig) bool {
	return asksDNS(config) && len(KnownDNS(j, config).Servers) == 0
}

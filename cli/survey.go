package cli

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// survey is a cluster's nodes as the controller's planner would get them.
type survey struct {
	// nodes holds them by pool.
	nodes map[string][]rollout.Node
	// unmanaged holds, by pool, the Nodes that have its label and no KilnNode in it.
	unmanaged map[string][]*corev1.Node
	// poolless holds the Nodes whose agent has asked for a pool in vain.
	poolless []*corev1.Node
	server   string
}

func takeSurvey(ctx context.Context, conn *connection, kube client.Client) (survey, error) {
	var (
		records api.KilnNodeList
		nodes   corev1.NodeList
	)
	if err := kube.List(ctx, &records); err != nil {
		return survey{}, clusterError("listing KilnNodes", err)
	}
	if err := kube.List(ctx, &nodes); err != nil {
		return survey{}, clusterError("listing Nodes", err)
	}
	byName := map[string]*corev1.Node{}
	for i := range nodes.Items {
		byName[nodes.Items[i].Name] = &nodes.Items[i]
	}
	server, err := conn.serverVersion()
	s := survey{nodes: map[string][]rollout.Node{}, unmanaged: map[string][]*corev1.Node{}, server: server}
	poolOf := map[string]string{}
	for i := range records.Items {
		record := &records.Items[i]
		// The report of a node that is being released no longer stands.
		if !record.Spec.Released {
			node := byName[record.Name]
			if node != nil && !cluster.Binds(record, node.UID) {
				node = nil
			} else {
				poolOf[record.Name] = record.Spec.Pool
			}
			s.nodes[record.Spec.Pool] = append(s.nodes[record.Spec.Pool], rollout.Node{Record: record, Node: node})
		}
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if pool := node.Labels[api.PoolLabel]; pool != "" && pool != poolOf[node.Name] {
			s.unmanaged[pool] = append(s.unmanaged[pool], node)
		} else if poolOf[node.Name] == "" && cluster.WhyNoPool(node) != "" {
			s.poolless = append(s.poolless, node)
		}
	}
	return s, err
}

// plan says where the nodes of a valid pool stand.
func (s survey) plan(pool *api.KilnPool) rollout.Plan {
	return rollout.Make(rollout.Input{
		Pool: pool, Nodes: s.nodes[pool.Name], Unmanaged: s.unmanaged[pool.Name], Server: s.server, Now: time.Now(), ViewOnly: true,
	})
}

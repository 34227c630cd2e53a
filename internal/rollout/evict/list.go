package evict

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OnNode lists the pods of a node from the API server's cache, which has them by node, and may be a moment behind.
func (s *Surveyor) OnNode(ctx context.Context, node string) ([]corev1.Pod, error) {
	var list corev1.PodList
	cached := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	if err := s.Reader.List(ctx, &list, cached, byNode(node)); err != nil {
		return nil, fmt.Errorf("listing the pods of %s: %w", node, err)
	}
	return list.Items, nil
}

// OnNodeNow misses no pod that was bound before the call. Before Kubernetes 1.31, or with an etcd before 3.4.31 or 3.5.13, the API
// server reads all of the cluster's pods for that. So these lists take turns.
func (s *Surveyor) OnNodeNow(ctx context.Context, node string) (pods []corev1.Pod, err error) {
	s.scanning.Lock()
	defer s.scanning.Unlock()
	if err := s.eachPage(ctx, byNode(node), func(page []corev1.Pod) { pods = append(pods, page...) }); err != nil {
		return nil, fmt.Errorf("listing the pods of %s: %w", node, err)
	}
	return pods, nil
}

func byNode(node string) client.ListOption { return client.MatchingFields{"spec.nodeName": node} }

func (s *Surveyor) eachPage(ctx context.Context, which client.ListOption, take func([]corev1.Pod)) error {
	for next := ""; ; {
		var page corev1.PodList
		if err := s.Reader.List(ctx, &page, which, client.Limit(500), client.Continue(next)); err != nil {
			return err
		}
		take(page.Items)
		if next = page.Continue; next == "" {
			return nil
		}
	}
}

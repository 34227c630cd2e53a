package report

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// Warn gives the Node an event, which needs no pool and no controller.
func Warn(ctx context.Context, m *machine.Machine, server, name, reason, message string) error {
	client, err := m.AsNode(server)
	if err != nil {
		return err
	}
	now := metav1.NewTime(m.Clock.Now())
	_, err = kube.Create(ctx, client, "/api/v1/namespaces/default/events", &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", name, now.UnixNano())},
		// The kubelet gives the name as the UID, and `kubectl describe node` looks for that.
		InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: name, UID: types.UID(name)},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf("%.1000s", message),
		Source: corev1.EventSource{Component: "nodekiln-agent", Host: name}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil {
		return fmt.Errorf("sending the event %s: %w", reason, err)
	}
	return nil
}

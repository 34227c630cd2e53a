package report

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

type labelPatch struct {
	Metadata struct {
		// A nil value removes the label.
		Labels map[string]*string `json:"labels"`
	} `json:"metadata"`
}

// Label does the controller's work for a node with no pool: it puts the
// configured labels on its own Node, and removes only those that it put there.
func Label(ctx context.Context, m *machine.Machine, j *journal.Journal, client kube.Client, labels map[string]string) error {
	path := kube.Nodes + "/" + j.Member.Name
	node, err := kube.Get[corev1.Node](ctx, client, path)
	if m.DryRun && apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("reading the Node: %w", err)
	}
	wanted := slices.Sorted(maps.Keys(labels))
	j.Labels = slices.Compact(slices.Sorted(slices.Values(slices.Concat(j.Labels, wanted))))
	if err := j.Save(); err != nil {
		return err
	}
	var patch labelPatch
	patch.Metadata.Labels = map[string]*string{}
	for _, key := range j.Labels {
		want, keep := labels[key]
		switch have, present := node.Labels[key]; {
		case keep && (!present || have != want):
			patch.Metadata.Labels[key] = &want
		case !keep && present:
			patch.Metadata.Labels[key] = nil
		}
	}
	if len(patch.Metadata.Labels) > 0 {
		if err := m.Do("labelled Node "+node.Name, func() error {
			return kube.Patch(ctx, client, path, types.MergePatchType, patch)
		}); err != nil {
			return fmt.Errorf("labelling the Node: %w", err)
		}
	}
	j.Labels = wanted
	return j.Save()
}

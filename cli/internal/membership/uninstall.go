package membership

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/preflight"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// Uninstaller removes nodekiln from one cluster. Cut short, it can run again.
type Uninstaller struct {
	Kube client.Client
	// Manifests are those of `nodekiln manifests`, for a namespace.
	Manifests func(namespace string) ([]byte, error)
	// Patience bounds the wait for nodes that are in a switch or a reboot.
	Patience time.Duration
	DryRun   bool
	// Say takes lines of progress.
	Say func(string)

	result Uninstalled
}

// Uninstalled is what was done or, in a dry run, would be.
type Uninstalled struct {
	Removed  []string `json:"removed"`
	Nodes    []Step   `json:"nodes"`
	Warnings []string `json:"warnings,omitempty"`
	DryRun   bool     `json:"dryRun,omitempty"`
}

// Run stops the controller, lets the nodes finish and go, and then removes the rest.
func (u *Uninstaller) Run(ctx context.Context) (Uninstalled, error) {
	u.result = Uninstalled{Removed: []string{}, Nodes: []Step{}, DryRun: u.DryRun}
	first, rest, err := u.objects(ctx)
	if err != nil {
		return u.result, err
	}
	for _, step := range []func() error{
		func() error { return u.remove(ctx, first) },
		func() error { return u.awaitNodes(ctx) },
		func() error { return u.freeNodes(ctx) },
		func() error { return u.remove(ctx, rest) },
	} {
		if err := step(); err != nil {
			return u.result, err
		}
	}
	if check := preflight.Renewal(ctx, u.Kube); check.Level != checks.OK {
		u.warn(check.Detail)
	}
	return u.result, nil
}

func (u *Uninstaller) warn(text string) { u.result.Warnings = append(u.result.Warnings, text) }

// survey returns every Node that is in a pool or waits for one.
func (u *Uninstaller) survey(ctx context.Context) (steps []Step, err error) {
	var (
		records api.KilnNodeList
		nodes   corev1.NodeList
	)
	if err := u.Kube.List(ctx, &records); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("listing KilnNodes: %w", err)
	}
	if err := u.Kube.List(ctx, &nodes); err != nil {
		return nil, fmt.Errorf("listing Nodes: %w", err)
	}
	byName := map[string]*api.KilnNode{}
	for i := range records.Items {
		byName[records.Items[i].Name] = &records.Items[i]
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if record := byName[node.Name]; record != nil {
			steps = append(steps, Step{Name: node.Name, Changes: []string{}, node: node, record: record})
		} else if cluster.Starting(node) {
			steps = append(steps, Step{Name: node.Name, Changes: []string{}, node: node, record: &api.KilnNode{}})
		}
	}
	return steps, nil
}

// isUpdating is true from an order that disturbs a node until the agent has ended it, or has found that it cannot begin.
func (s Step) isUpdating() bool {
	o, progress := s.record.Spec.Order, s.record.Status.Progress
	if progress != nil && progress.Phase.InSwitch() {
		return true
	}
	return o != nil && o.Action != api.ActionStage &&
		(progress == nil || progress.Order != o.ID ||
			progress.Phase != api.OrderDone && progress.Phase != api.OrderRetrying && !progress.Phase.IsFailure())
}

// awaitNodes keeps pods off a node that is about to clear them, or to go down.
func (u *Uninstaller) awaitNodes(ctx context.Context) error {
	if u.DryRun {
		return nil
	}
	var waitingFor string
	err := retry.Poll(ctx, retry.RealClock, retry.Every(2*time.Second), u.Patience, func() (bool, error) {
		steps, err := u.survey(ctx)
		var busy []string
		for _, s := range steps {
			if s.isUpdating() {
				busy = append(busy, s.Name)
			}
		}
		if names := strings.Join(busy, ", "); busy != nil && names != waitingFor {
			waitingFor = names
			u.Say("waiting for the end of the update of " + names)
		}
		return busy == nil, err
	})
	if errors.Is(err, retry.ErrTimeout) {
		u.warn("did not wait any longer for " + waitingFor + "; an agent ends its switch by itself, so see `nodekiln-agent status` there")
		return nil
	}
	return err
}

// freeNodes leaves the pools' labels and taints, on which workloads depend.
func (u *Uninstaller) freeNodes(ctx context.Context) error {
	steps, err := u.survey(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, s := range steps {
		u.result.Nodes = append(u.result.Nodes, u.describe(s))
		if !u.DryRun {
			group.Go(func() error {
				return editNode(ctx, u.Kube, s.Name, s.releaseNode)
			})
		}
	}
	return group.Wait()
}

// mustStayCordoned is true for a node that must get no pods: it is broken, in a switch, or not Ready after one.
func (s Step) mustStayCordoned() bool {
	u := s.record.Spec.Update
	return s.record.Status.Broken != "" || s.isUpdating() || u != nil && u.Begun && !cluster.Ready(s.node)
}

// releaseNode lets a node go. One that is unfit keeps its cordon, or gets one in place of its startup taint.
func (s Step) releaseNode(node *corev1.Node) {
	closed := node.Spec.Unschedulable || cluster.Starting(node)
	removeHolds(node, s.record.Spec.Owned)
	if s.record.Status.Broken != "" || closed && s.mustStayCordoned() {
		node.Spec.Unschedulable = true
	}
}

func (u *Uninstaller) describe(s Step) Step {
	after, report := s.node.DeepCopy(), s.record.Status
	s.releaseNode(after)
	switch was, is := s.node.Spec.Unschedulable, after.Spec.Unschedulable; {
	case was && !is:
		s.Changes = append(s.Changes, "is uncordoned")
	case is && !was:
		s.Changes = append(s.Changes, "is cordoned")
	case is && s.mustStayCordoned():
		s.Changes = append(s.Changes, "stays cordoned")
	}
	for _, taint := range s.node.Spec.Taints {
		if api.IsStartingTaint(taint.Key) {
			s.Changes = append(s.Changes, "loses the taint "+taint.Key)
		}
	}
	if report.Image.Name == store.AdoptedName {
		s.Run = releaseOnNode
	}
	switch {
	case report.Broken != "":
		u.warn(s.Name + " starts no container since its rollback failed; replace it")
	case after.Spec.Unschedulable && s.mustStayCordoned():
		u.warn(s.Name + " has not finished its update; uncordon it once it is Ready and `nodekiln-agent status` there shows no switch")
	case !cluster.Ready(s.node):
		u.warn(s.Name + " is not Ready; run `nodekiln-agent doctor` on it")
	}
	return s
}

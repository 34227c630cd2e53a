package membership

import (
	"context"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/preflight"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/leave"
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
	// hasCertificates is true once a node is seen that a pool has admitted.
	hasCertificates bool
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
	if check := preflight.Renewal(ctx, u.Kube); check.Level != checks.OK && u.hasCertificates {
		u.warn(check.Detail)
	}
	return u.result, nil
}

func (u *Uninstaller) warn(text string) { u.result.Warnings = append(u.result.Warnings, text) }

func (u *Uninstaller) awaitNodes(ctx context.Context) error {
	if u.DryRun {
		return nil
	}
	busy, err := leave.Await(ctx, u.Kube, u.Patience, u.Say)
	if busy != nil {
		u.warn("did not wait any longer for " + strings.Join(busy, ", ") +
			"; an agent ends its switch by itself, so see `nodekiln-agent status` there")
	}
	return err
}

func (u *Uninstaller) freeNodes(ctx context.Context) error {
	nodes, err := leave.Survey(ctx, u.Kube)
	for _, n := range nodes {
		u.result.Nodes = append(u.result.Nodes, u.describe(n))
		u.hasCertificates = u.hasCertificates || !n.Record.Spec.Enrolled
	}
	if err != nil || u.DryRun {
		return err
	}
	return leave.FreeAll(ctx, u.Kube, nodes)
}

func (u *Uninstaller) describe(n leave.Node) Step {
	s := Step{Name: n.Node.Name, Changes: []string{}, node: n.Node, record: n.Record}
	after, report := s.node.DeepCopy(), s.record.Status
	n.Free(after)
	switch was, is := s.node.Spec.Unschedulable, after.Spec.Unschedulable; {
	case was && !is:
		s.Changes = append(s.Changes, "is uncordoned")
	case is && !was:
		s.Changes = append(s.Changes, "is cordoned")
	case is && n.MustStayCordoned():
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
	case after.Spec.Unschedulable && n.MustStayCordoned():
		u.warn(s.Name + " has not finished its update; uncordon it once it is Ready and `nodekiln-agent status` there shows no switch")
	case !cluster.Ready(s.node):
		u.warn(s.Name + " is not Ready; run `nodekiln-agent doctor` on it")
	}
	return s
}

package repair

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// A repair only puts back what the current set says. A change of the set is left to the boot steps, which probe it and can go back.

// learn notes in the journal what the cluster has said since the boot.
func (r *Repairer) learn(ctx context.Context, p *apply.Plan) error {
	j := p.Services.Journal
	if left := r.left.Load(); left != nil && *left != j.Member.Left && (j.Member.Pool != "" || j.Member.Enrols()) {
		if updating, err := apply.Updating(r.machine); updating || err != nil {
			return err
		}
		if !*left && j.Member.Proven {
			proven, err := r.isProven(ctx, p)
			if err != nil {
				return err
			}
			j.Member.Proven = proven
		}
		j.Member.Left = *left
		slog.Info(fmt.Sprintf("the Node says %s=%t", cluster.ManagedKey, !*left))
		if err := j.Save(); err != nil {
			return err
		}
	}
	if p.Setup.LacksDNS(j, p.Config) && r.askDNS.allow(r.machine.Clock.Now()) {
		return p.Setup.AskCluster(ctx, r.machine, j, p.Config)
	}
	return nil
}

// isProven reports whether the controller that has come back approves serving certificates. After an adoption it does not.
func (r *Repairer) isProven(ctx context.Context, p *apply.Plan) (bool, error) {
	client, err := r.machine.AsNode(p.Config.Cluster.Server)
	if err != nil {
		return false, err
	}
	record, err := kube.Get[api.KilnNode](ctx, client, kube.KilnNodes+"/"+p.Name)
	if err != nil {
		return false, fmt.Errorf("reading the KilnNode: %w", err)
	}
	return record.Spec.Identity.Instance != "", nil
}

// handOver starts the boot steps if they have a change to carry out.
func (r *Repairer) handOver(ctx context.Context, p *apply.Plan) (started bool, err error) {
	why, err := r.findChange(ctx, p)
	if why == "" {
		return false, err
	}
	slog.Info("running the boot steps, since " + why)
	return true, p.Quiet().Services.Start(ctx, systemd.UpUnit)
}

func (r *Repairer) findChange(ctx context.Context, p *apply.Plan) (why string, err error) {
	order, errOrder := journal.ReadUpdate(r.machine)
	edit, errEdit := journal.ReadEdit(r.machine)
	switch err := errors.Join(errOrder, errEdit); {
	case err != nil, order.Phase.InSwitch():
		return "", err
	case edit.Phase.InSwitch():
		return "an edit was cut short", nil
	}
	next, err := p.Refreshed()
	if err != nil {
		return "", err
	}
	if id := next.Set.ID(); id != p.Set.ID() && id != r.handedOver {
		r.handedOver = id
		return "the agent, the machine or the cluster has changed what the config renders to", nil
	} else if id == p.Set.ID() {
		r.handedOver = ""
	}
	if !apply.AwaitsDrain(edit) {
		r.sandboxes = 0
		return "", nil
	}
	return r.checkDrain(ctx, p)
}

// checkDrain asks the API server only when pods have come or gone, since thousands of nodes may wait for days.
func (r *Repairer) checkDrain(ctx context.Context, p *apply.Plan) (why string, err error) {
	daemon, err := containerd.Connect(r.machine)
	if err != nil {
		return "", err
	}
	defer daemon.Close()
	all, err := daemon.Sandboxes(ctx)
	if err != nil || len(all) == r.sandboxes && !r.askDrain.allow(r.machine.Clock.Now()) {
		return "", err
	}
	drained, err := p.IsDrained(ctx)
	if drained {
		return "the node has been drained for an edit", nil
	} else if err == nil {
		r.sandboxes = len(all)
	}
	return "", err
}

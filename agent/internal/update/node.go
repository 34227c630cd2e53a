package update

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// orderRecord is the journal of a pool's order.
type orderRecord struct{ *Updater }

func (r orderRecord) Save(state journal.Update) error { return r.saveState(state) }

func (r orderRecord) Force(state journal.Update) error { return r.setState(state) }

func (u *Updater) switchOf(services service.Runner) apply.Switch {
	return apply.Switch{Services: services, Record: orderRecord{u}, FromLink: store.Previous, ToLink: store.Staged}
}

func (u *Updater) services() (service.Runner, error) {
	j, err := journal.Open(u.machine)
	return service.Runner{Machine: u.machine, Journal: j}, err
}

func (u *Updater) withLock(do func(service.Runner) error) error {
	unlock, err := u.machine.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	services, err := u.services()
	if err != nil {
		return err
	}
	return do(services)
}

// withPlan is withLock for work on the current set.
func (u *Updater) withPlan(do func(*apply.Plan) error) error {
	return u.withLock(func(services service.Runner) error {
		plan, err := apply.Stored(services, store.Current)
		if err != nil {
			return err
		}
		return do(plan)
	})
}

// retryBroken clears Broken once the current set starts a container again.
func (u *Updater) retryBroken(ctx context.Context, p *apply.Plan) error {
	if err := errors.Join(u.switchOf(p.Services).RevertPackages(ctx), p.Run(ctx, true)); err != nil {
		return fmt.Errorf("the node is still broken: %w", err)
	}
	state := u.State()
	state.Broken = ""
	return u.setState(state)
}

func (u *Updater) prune() error {
	unlock, err := u.machine.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	j, err := journal.Open(u.machine)
	if err != nil {
		return err
	}
	removed, err := u.store.Prune(func() ([]string, error) {
		used, err := containerd.InUse(u.machine)
		// That one tells our own copies in /opt/cni/bin from another's.
		return append(used, store.ComponentDir(api.CNI, j.CNI)), err
	})
	for _, dir := range removed {
		u.machine.Changed("pruned " + dir)
	}
	return err
}

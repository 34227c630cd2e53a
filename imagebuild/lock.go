// Package imagebuild locks an Image, builds, verifies and boots its disks, and brings its node layer to vendors' images.
package imagebuild

import (
	"context"
	"fmt"
	"io"

	"github.com/nodekiln/nodekiln/imagebuild/internal/lock"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
)

// LockOptions are the arguments of `nodekiln lock`.
type LockOptions struct {
	Spec string
	// Check compares the lock with the spec and its local files. It writes nothing and needs no network.
	Check bool
	// Update names inputs to look up again.
	Update   []string
	Progress io.Writer
}

// LockResult lists the pins that moved or, with Check, would have to.
type LockResult struct {
	Lock    string        `json:"lock"`
	Changes []lock.Change `json:"changes"`
}

// Lock pins every input of a spec, in NAME.lock beside it.
func Lock(ctx context.Context, o LockOptions) (LockResult, error) {
	p, err := project.Load(o.Spec, o.Progress)
	if err != nil {
		return LockResult{}, err
	}
	plan, err := lock.NewPlan(p, o.Update)
	if err != nil {
		return LockResult{}, err
	}
	if !o.Check {
		release, err := p.HoldCache(ctx)
		if err != nil {
			return LockResult{}, err
		}
		defer release()
		if err := complete(ctx, p, plan); err != nil {
			return LockResult{}, err
		}
	}
	return LockResult{Lock: p.LockPath(), Changes: plan.Changes()}, nil
}

func complete(ctx context.Context, p *project.Project, plan *lock.Plan) error {
	if err := plan.Resolve(ctx); err != nil || len(plan.Changes()) == 0 {
		return err
	}
	if err := lock.Write(p.LockPath(), plan.Next); err != nil {
		return err
	}
	fmt.Fprintf(p.Progress, "wrote %s\n", p.LockPath())
	return nil
}

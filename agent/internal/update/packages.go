package update

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/node/packages"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/signature"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func orderedPin(o *api.Order) string {
	if o.Packages == nil {
		return ""
	}
	return o.Packages.SHA256
}

func (u *Updater) takenPin() string {
	taken, _ := journal.ReadPackages(u.machine) // a staging reports that
	return taken.Pin
}

func (u *Updater) stagePackages(ctx context.Context, o *api.Order, p *apply.Plan) (change *journal.PackageChange, err error) {
	r := packages.Request{
		Pin: orderedPin(o), Set: &api.PackageSet{}, AllowDowngrade: o.AllowDowngrade, KernelTrial: o.KernelTrial.Duration, Config: p.Config,
	}
	if o.Packages != nil {
		if r.Set, err = u.fetchSet(ctx, *o.Packages, p); err != nil {
			return nil, err
		}
	}
	return packages.Stage(ctx, u.machine, r)
}

// fetchSet checks a pin as if the controller had not. The scripts of a package run as root.
func (u *Updater) fetchSet(ctx context.Context, pin api.PackagePin, p *apply.Plan) (*api.PackageSet, error) {
	pool := api.KilnPool{Spec: api.KilnPoolSpec{Packages: []api.PackagePin{pin}}}
	pool.Name = "order"
	if problems := pool.Validate(); len(problems) > 0 {
		return nil, exit.Refuse("%s", problems[0].Brief())
	}
	if len(p.Image.TrustedKeys) > 0 {
		if err := signature.Verify(p.Image.TrustedKeys, pin.SHA256, pin.Signature); err != nil {
			return nil, exit.Refuse("spec.packages %w; give `nodekiln rollout start --lock` your --key", err)
		}
	}
	client, err := u.machine.AsNode(p.Config.Cluster.Server)
	if err != nil {
		return nil, err
	}
	set, err := kube.Get[api.KilnPackageSet](ctx, client, kube.KilnPackageSets+"/"+pin.SHA256)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no KilnPackageSet %s; run `nodekiln rollout start --lock` again", pin.SHA256)
	} else if err != nil {
		return nil, fmt.Errorf("reading the KilnPackageSet: %w", err)
	}
	set.Name = pin.SHA256 // whatever the server calls it
	if problems := set.Validate(); len(problems) > 0 {
		return nil, exit.Refuse("the KilnPackageSet %.12s: %s", pin.SHA256, problems[0].Brief())
	} else if own := set.Spec.Pin(); !own.Fits(p.Image.BootImage) {
		return nil, exit.Refuse("the KilnPackageSet %.12s is for %s, which this node is not; correct the pin", pin.SHA256, own.System())
	}
	return &set.Spec, nil
}

package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func (d *doctor) steps() {
	j, err := journal.Open(d.machine)
	if err != nil {
		d.addOutcome("steps", "", err)
		return
	}
	for _, step := range boot.All {
		if found := cmp.Or(j.Steps[step.Name], journal.Step{State: journal.Pending}); found.State != journal.Done {
			d.add("steps", checks.Fault, fmt.Sprintf("%s is %s: %s", step.Name, found.State,
				cmp.Or(found.Error, j.Steps[journal.ConfigStep].Error, "see `journalctl -u nodekiln-up`")))
			return
		}
	}
	if unapplied := j.Steps[journal.ConfigStep].Error; unapplied != "" {
		d.add("steps", checks.Fault, unapplied)
		return
	}
	d.add("steps", checks.OK, "all are done")
}

func (d *doctor) cgroups() {
	set, _, err := d.machine.Store().Current()
	if err = cmp.Or(err, host.CheckCgroups(d.machine, set.Components[api.Kubelet].Version, d.config.Kubelet)); err != nil {
		d.addOutcome("cgroups", "", err)
		return
	}
	controllers, _ := d.machine.ReadFile("/sys/fs/cgroup/cgroup.controllers") // v1 has no such file
	missing := slices.DeleteFunc([]string{"cpu", "cpuset", "memory", "pids"}, func(name string) bool {
		return slices.Contains(strings.Fields(string(controllers)), name)
	})
	switch {
	case controllers == nil:
		d.add("cgroups", checks.Warning, "v1, which kubelet 1.35 and later refuse; boot with systemd.unified_cgroup_hierarchy=1")
	case len(missing) > 0:
		d.add("cgroups", checks.Fault, "v2 lacks "+strings.Join(missing, ", ")+"; remove cgroup_disable from the kernel's arguments")
	default:
		d.add("cgroups", checks.OK, "v2")
	}
}

func (d *doctor) disk() {
	for _, dir := range []string{"/", "/var/lib/containerd", "/var/lib/kubelet"} {
		var usage unix.Statfs_t
		if unix.Statfs(d.machine.Path(dir), &usage) != nil {
			continue // it is made when it is needed
		}
		if free := usage.Bavail * uint64(usage.Bsize) >> 20; free < 256 || usage.Files > 0 && usage.Ffree < 1000 {
			d.add("disk", checks.Fault,
				fmt.Sprintf("%s has %d MiB and %d inodes free; free some, or grow the disk", dir, free, usage.Ffree))
			return
		}
	}
	if _, err := host.RootFillsDisk(d.machine); errors.Is(err, host.ErrSmallRoot) {
		d.add("disk", checks.Warning, "the root has "+err.Error())
	} else {
		d.add("disk", checks.OK, "there is room")
	}
}

func (d *doctor) services(ctx context.Context) {
	var version string
	daemon, err := containerd.Connect(d.machine)
	if err == nil {
		defer daemon.Close()
		if version, err = daemon.Version(ctx); err == nil {
			err = daemon.Healthy(ctx)
		}
	}
	d.addOutcome("cri", "containerd "+version+" answers", err)
	if err == nil {
		if why := containerd.NoNetwork(ctx, d.machine); why != "" {
			d.add("cni", checks.Warning, why)
		} else {
			d.add("cni", checks.OK, "containerd has loaded a network's config")
		}
	}
	if err = kubelet.Healthy(ctx, d.machine, d.config.Kubelet); err != nil {
		err = fmt.Errorf("%w; see `journalctl -u kubelet`", err)
	}
	d.addOutcome("kubelet", "it is healthy", err)
	process, err := d.machine.Systemd.Inspect(ctx, "nodekiln-agent.service")
	if err == nil && process.PID == 0 {
		err = errors.New("it does not run, so nothing repairs this node; run `systemctl start nodekiln-agent`")
	}
	d.addOutcome("daemon", "it runs", err)
}

func (d *doctor) guard() {
	settings := d.config.RouterAdvertisements
	filter, errFilter := guard.Observe(d.machine, settings.Policy)
	links, errLinks := guard.Explain(d.machine, settings)
	d.Links = append(d.Links, links...)
	switch err := errors.Join(errFilter, errLinks); {
	case err != nil:
		d.addOutcome("guard", "", err)
	case filter.State == api.GuardFailed:
		d.add("guard", checks.Fault, "its nftables tables are missing or changed; run `nodekiln-agent up`")
	case filter.State == api.GuardOff:
		d.add("guard", checks.Warning, "it is off, so any pod can become this node's IPv6 router; set routerAdvertisements.policy")
	default:
		d.add("guard", checks.OK, fmt.Sprintf("uplinks [%s], %d dropped", strings.Join(filter.Uplinks, " "), filter.Dropped))
	}
}

// drift has the daemon's repair run dry.
func (d *doctor) drift(ctx context.Context) {
	j, err := journal.Open(d.machine)
	if err != nil || j.Member == nil {
		return // the steps tell of that
	}
	var warnings []string
	plan, err := apply.Stored(service.Runner{Machine: d.machine, Journal: j}, store.Current)
	if err == nil {
		warnings, err = plan.Restore(ctx)
	}
	switch changes := d.machine.Flush(); {
	case errors.Is(err, apply.ErrUpdating):
		d.add("drift", checks.Warning, err.Error()+"; see `nodekiln-agent status`")
	case err != nil:
		d.addOutcome("drift", "", err)
	case warnings != nil:
		d.add("drift", checks.Fault, strings.Join(warnings, "\n"))
	case changes != nil:
		d.add("drift", checks.Warning, fmt.Sprintf("a repair is due (%s); run `nodekiln-agent up`", strings.Join(changes, ", ")))
	default:
		d.add("drift", checks.OK, "programs, files and sysctls are as they should be")
	}
}

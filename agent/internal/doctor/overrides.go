package doctor

import (
	"bytes"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/settings"
	"github.com/nodekiln/nodekiln/units"
)

// overrides names each file of someone else's that wins over one of ours.
func (d *doctor) overrides() {
	if !d.setup.OwnsHost() {
		return // its units and sysctls are its owner's
	}
	before := len(d.Checks)
	for _, override := range host.SysctlOverrides(d.machine, d.config.RouterAdvertisements.Policy != api.GuardUnmanaged) {
		d.add("overrides", checks.Fault, override+", which the agent has to undo after each reload; remove that line")
	}
	for _, override := range d.networkdOverrides() {
		d.add("overrides", checks.Fault, override+", so networkd would delete what a CNI has set up; remove that line")
	}
	for _, link := range d.Links {
		if link.Overridden {
			d.add("overrides", checks.Warning, link.Setting+" decides on "+link.Name+
				"'s advertisements, against the guard's policy; remove its IPv6AcceptRA, unless you mean that")
		}
	}
	ours, _ := fs.ReadDir(units.Files(), "etc/systemd/system") // it is embedded
	for _, service := range ours {
		for _, file := range confdir.List(d.machine.Root, "systemd/system/"+service.Name()+".d") {
			if name := path.Base(file); name != distros.KubeadmDropIn && name != distros.PriorityDropIn {
				d.add("overrides", checks.Warning, file+" changes "+service.Name()+"; remove it, unless you mean that")
			}
		}
	}
	if len(d.Checks) == before {
		d.add("overrides", checks.OK, "no file wins over nodekiln's")
	}
}

func (d *doctor) mirrors() {
	for _, file := range containerd.ForeignHosts(d.machine, d.config.Containerd.Mirrors) {
		d.add("mirrors", checks.Warning, "someone else wrote "+file+
			", so it counts in place of containerd.mirrors; name your mirrors to that program, or remove the file")
	}
}

// dropIns names the files of other programs that undo a setting of containerd's, as a copy of an earlier config does.
func (d *doctor) dropIns() {
	set, _, _ := d.machine.Store().Current() // the check of drift names one that cannot be read
	for _, file := range containerd.DropIns(d.machine) {
		text, _ := d.machine.ReadFile(file) // containerd names one that cannot be read
		if keys := settings.Clashes(set.Config[render.ConfigFile], string(text)); keys != nil {
			d.add("overrides", checks.Warning, file+" wins over the node's "+strings.Join(keys, ", ")+
				"; have the program that wrote it write it again, or remove those keys from it")
		}
	}
}

func (d *doctor) networkdOverrides() []string {
	last := map[string]string{}
	for _, file := range confdir.List(d.machine.Root, "systemd/networkd.conf.d") {
		text, _ := d.machine.ReadFile(file) // networkd skips what it cannot read
		options, _ := unit.DeserializeOptions(bytes.NewReader(text))
		for _, option := range options {
			delete(last, option.Name)
			if strings.HasPrefix(option.Name, "ManageForeign") && confdir.IsTrue(option.Value) {
				last[option.Name] = file + " sets " + option.Name
			}
		}
	}
	return slices.Sorted(maps.Values(last))
}

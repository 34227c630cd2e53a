package host

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// DropIn is our file's name among those of an adopted service. It must sort last.
const DropIn = "zz-nodekiln.conf"

const containerdDropIn = `[Unit]
Requires=nodekiln-guard.service
After=nodekiln-guard.service

[Service]
EnvironmentFile=` + store.Current + "/containerd.env\n"

// AdoptedFiles lists all that an adopted machine gets outside the store: the agent's own units, and drop-ins that
// start its services from the current set. Its swap, sysctls and network files stay its owner's.
func AdoptedFiles(image store.Image) (own, dropIns []filetree.Entry, err error) {
	recipe, err := distros.For(image.Distro, image.Release, api.QEMU, image.Arch)
	if err != nil {
		return nil, nil, exit.Refuse("%w; use the agent that adopted this machine", err)
	}
	for _, file := range recipe.Files {
		name := path.Base(file.Path)
		if strings.HasPrefix(name, "nodekiln-") && name != distros.IdentityUnit && name != "nodekiln-discover.service" {
			own = append(own, file)
		}
	}
	return own, []filetree.Entry{
		filetree.File("/etc/systemd/system/containerd.service.d/"+DropIn,
			containerdDropIn+execStart(api.Containerd, image.Adopted.Containerd)),
		filetree.File("/etc/systemd/system/kubelet.service.d/"+DropIn, "[Service]\n"+execStart(api.Kubelet, image.Adopted.Kubelet)),
	}, nil
}

// execStart keeps each argument one word. systemd has expanded their specifiers already, and expands their variables later.
func execStart(name api.ComponentName, command []string) string {
	line := store.Current + "/" + string(name)
	for _, argument := range command[1:] {
		line += " " + strings.ReplaceAll(strconv.Quote(argument), "%", "%%")
	}
	return "ExecStart=\nExecStart=" + line + "\n"
}

// PrepareAdopted is Prepare for such a machine.
func PrepareAdopted(ctx context.Context, m *machine.Machine, image store.Image) error {
	own, dropIns, err := AdoptedFiles(image)
	before := len(m.Changes)
	for _, file := range append(own, dropIns...) {
		err = errors.Join(err, m.Put(file))
	}
	if err != nil || len(m.Changes) == before {
		return err
	}
	return m.ReloadSystemd(ctx)
}

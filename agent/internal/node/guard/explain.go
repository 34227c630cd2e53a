package guard

import (
	"bytes"
	"path"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Link says who handles advertisements on one link.
type Link struct {
	Name   string `json:"name"`
	Uplink bool   `json:"uplink"`
	// Handler is networkd, kernel or none.
	Handler string `json:"handler"`
	// Setting is what decides that: a sysctl, or the last of networkd's files that has a say.
	Setting string `json:"setting"`
	// Overridden is true if that is someone else's file, and goes against the guard.
	Overridden bool `json:"overridden,omitempty"`
}

// Explain describes every link. It changes nothing.
func Explain(m *machine.Machine, settings api.RouterAdvertisements) ([]Link, error) {
	links, err := classify(m, settings)
	explained := make([]Link, len(links))
	for i, l := range links {
		e := Link{Name: l.Attrs().Name, Uplink: l.uplink, Handler: "none", Setting: "IPv6 is off"}
		read := func(key string) string { return readSysctl(m, e.Name, key) }
		switch accept := read("accept_ra"); {
		case read("disable_ipv6") != "0":
		case accept == "2" || accept == "1" && read("forwarding") == "0":
			e.Handler, e.Setting = "kernel", "accept_ra="+accept
		case l.networkFile == "":
			e.Setting = "accept_ra=" + accept
		default:
			file, accepts := networkdPolicy(m, l.networkFile)
			e.Setting = file
			if accepts {
				e.Handler = "networkd"
			}
			ours := path.Base(file) == acceptFile || path.Base(file) == denyFile
			e.Overridden = !ours && accepts != l.uplink && settings.Policy != api.GuardUnmanaged
		}
		explained[i] = e
	}
	return explained, err
}

// networkdPolicy returns the last file that sets IPv6AcceptRA, or the main one.
func networkdPolicy(m *machine.Machine, main string) (decider string, accepts bool) {
	decider, accepts = main, true
	for _, file := range append([]string{main}, confdir.List(m.Root, "systemd/network/"+path.Base(main)+".d")...) {
		text, _ := m.ReadFile(file) // networkd skips what it cannot read
		options, _ := unit.DeserializeOptions(bytes.NewReader(text))
		for _, option := range options {
			if option.Section == "Network" && option.Name == "IPv6AcceptRA" {
				decider, accepts = file, confdir.IsTrue(option.Value)
			}
		}
	}
	return decider, accepts
}

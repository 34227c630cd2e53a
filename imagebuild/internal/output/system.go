package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
)

// System holds what the Image says of the operating system, beside its packages and the content of its files.
type System struct {
	Kernel  api.Kernel  `json:"kernel,omitzero"`
	Units   []api.Unit  `json:"units,omitempty"`
	Users   []api.User  `json:"users,omitempty"`
	Sysctls api.Sysctls `json:"sysctls,omitempty"`
	// Hooks and Hardening are as the lock has them.
	Hooks     []api.LockedHook `json:"hooks,omitempty"`
	Hardening api.Hardening    `json:"hardening,omitempty"`
	// Owners maps the path of each of the Image's files that names one to its owner.
	Owners map[string]string `json:"owners,omitempty"`
	// Downloads lists the Image's files that came from a URL.
	Downloads []api.File `json:"downloads,omitempty"`
}

// SystemOf leaves out the paths of the builder's own files.
func SystemOf(image *api.Image, lock *api.Lock) System {
	s := System{
		Kernel: image.Kernel, Units: image.Units, Users: image.Users, Sysctls: image.Sysctls, Hooks: lock.Hooks, Hardening: lock.Hardening,
	}
	s.Kernel.SigningKey, s.Kernel.SigningCertificate = "", ""
	owners := map[string]string{}
	for _, file := range image.Files {
		if file.Owner != "" {
			owners[file.Path] = file.Owner
		}
		if file.URL != "" {
			s.Downloads = append(s.Downloads, file)
		}
	}
	if len(owners) > 0 {
		s.Owners = owners
	}
	return s
}

// Settings words, by name, those that no lock holds.
func (s System) Settings() map[string]string {
	settings := map[string]string{
		"kernel.args": strings.Join(s.Kernel.Args, " "), "kernel.modules": strings.Join(s.Kernel.Modules, " "),
		"kernel.blockedModules": strings.Join(s.Kernel.BlockedModules, " "),
	}
	for _, u := range s.Units {
		settings["unit "+u.Name] = fmt.Sprintf("enable=%t mask=%t dropIns=%v", u.Enable, u.Mask, slices.Sorted(maps.Keys(u.DropIns)))
	}
	for _, u := range s.Users {
		settings["user "+u.Name] = fmt.Sprintf("%d:%d groups=%v sudo=%t", u.UID, u.GID, u.Groups, u.Sudo)
	}
	for name, value := range s.Sysctls {
		settings["sysctl "+name] = string(value)
	}
	for name, owner := range s.Owners {
		settings["owner of "+name] = owner
	}
	return settings
}

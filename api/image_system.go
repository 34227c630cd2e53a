package api

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Kernel chooses the kernel, its arguments and its modules.
type Kernel struct {
	// Package takes the place of the platform's kernel, as in `linux-image-{arch}`. It may be `NAME=VERSION`.
	Package string `json:"package,omitempty"`
	// Args are added to the kernel's command line, also after a kernel update.
	Args []string `json:"args,omitempty"`
	// Modules lists modules to load at each boot.
	Modules []string `json:"modules,omitempty"`
	// BlockedModules lists modules that are never loaded, not even from the initramfs.
	BlockedModules []string `json:"blockedModules,omitempty"`
	// SigningKey is a local file with an RSA key in PEM, which signs the modules that DKMS compiles. It is not put in the image.
	SigningKey string `json:"signingKey,omitempty"`
	// SigningCertificate is a local file with that key's certificate in PEM.
	SigningCertificate string `json:"signingCertificate,omitempty"`
}

// Unit says what to do with one of systemd's units.
type Unit struct {
	// Name is as in `iscsid.service`. With no suffix, it is a service.
	Name string `json:"name"`
	// Enable starts it at boot, as `systemctl enable` does.
	Enable bool `json:"enable,omitempty"`
	// Mask keeps it from ever starting.
	Mask bool `json:"mask,omitempty"`
	// DropIns holds the text of each drop-in by its name, such as `limits.conf`.
	DropIns map[string]string `json:"dropIns,omitempty"`
}

// User is an account with a group of the same name.
type User struct {
	// Name is the login's.
	Name string `json:"name"`
	// UID is its number, which no package may have taken.
	UID uint32 `json:"uid"`
	// GID is the number of its own group. It defaults to `uid`.
	GID uint32 `json:"gid,omitempty"`
	// Groups lists other groups that it belongs to. Each must exist.
	Groups []string `json:"groups,omitempty"`
	// Sudo lets it run anything as root.
	Sudo bool `json:"sudo,omitempty"`
	// SSHKeys lists the lines of its `authorized_keys`.
	SSHKeys []string `json:"sshKeys,omitempty"`
}

// Hook is a script that runs as root in the new system. With no `#!` line, `sh -e` runs it.
type Hook struct {
	// Name is a DNS label, by which the lock and errors name it.
	Name string `json:"name"`
	// Script is its text.
	Script string `json:"script,omitempty"`
	// Source is a local file that stands in for `script`, relative to the spec.
	Source string `json:"source,omitempty"`
	// Inputs lists local files that it finds in its working folder. They do not stay in the image.
	Inputs []string `json:"inputs,omitempty"`
}

const unitTypes = "service|socket|timer|target|path|mount|automount|swap|slice"

var (
	// The shell and GRUB both read an argument, and neither gives these characters a meaning.
	argumentForm = regexp.MustCompile(`^\w[\w.,:=/@+%^-]{0,254}$`)
	unitForm     = regexp.MustCompile(`^\w[\w:.\\-]{0,99}(@[\w:.\\-]{0,99})?\.(` + unitTypes + `)$`)
	dropInForm   = regexp.MustCompile(`^\w[\w.-]{0,99}\.conf$`)
	loginForm    = regexp.MustCompile(`^[a-z_][a-z0-9_-]{0,31}$`)
)

// maxArguments leaves room for the image's own in the 2,048 bytes that the kernel reads.
const maxArguments = 1700

func (k *Kernel) check(c *checker) {
	if k.Package != "" {
		name, version := SplitPackage(k.PackageFor(AMD64))
		isValid := packageForm.MatchString(name) && (version == "" || packageVersionForm.MatchString(version))
		c.require("kernel.package", k.Package, isValid && !IsPackageFile(name), "NAME or NAME=VERSION, as in linux-image-{arch}")
	}
	for i, argument := range k.Args {
		field := index("kernel.args", i)
		c.match(field, argument, argumentForm, "one argument, of letters, digits and . , : = / @ + % ^ _ -")
		if strings.HasPrefix(argument, "root=") {
			c.add(field, "is set by the build", "remove it")
		}
	}
	if len(strings.Join(k.Args, " ")) > maxArguments {
		c.add("kernel.args", fmt.Sprintf("is over %d bytes", maxArguments), "move the options of modules to a file in /etc/modprobe.d")
	}
	c.modules("kernel.modules", k.Modules)
	c.modules("kernel.blockedModules", k.BlockedModules)
	for i, name := range k.BlockedModules {
		if HasModule(k.Modules, name) || HasModule([]string{"overlay", "br_netfilter"}, name) {
			c.add(index("kernel.blockedModules", i), name+" is also loaded at boot", "do not block it")
		}
	}
	if k.SigningKey != "" || k.SigningCertificate != "" {
		c.require("kernel.signingKey", k.SigningKey, k.SigningKey != "", "the path of the certificate's private key")
		c.require("kernel.signingCertificate", k.SigningCertificate, k.SigningCertificate != "", "the path of the key's certificate")
	}
}

// PackageFor returns Package for one architecture.
func (k Kernel) PackageFor(arch Arch) string {
	return strings.ReplaceAll(k.Package, "{arch}", string(arch))
}

// HasModule takes a dash and an underscore for the same, as the kernel does.
func HasModule(names []string, name string) bool {
	plain := strings.NewReplacer("-", "_").Replace
	return slices.ContainsFunc(names, func(other string) bool { return plain(other) == plain(name) })
}

func (u Unit) fullName() string {
	if u.Name == "" || unitForm.MatchString(u.Name) {
		return u.Name
	}
	return u.Name + ".service"
}

func (u *Unit) check(c *checker, field string) {
	u.Name = u.fullName()
	c.match(field+".name", u.Name, unitForm, "a unit's name, such as iscsid.service")
	switch {
	case u.Mask && (u.Enable || len(u.DropIns) > 0):
		c.add(field+".mask", "leaves enable and dropIns with no effect", "keep one or the other")
	case !u.Mask && !u.Enable && len(u.DropIns) == 0:
		c.add(field, "asks for nothing", "set enable, mask or dropIns")
	}
	named := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(u.DropIns)) {
		at, file := field+".dropIns."+name, strings.TrimSuffix(name, ".conf")+".conf"
		c.match(at, file, dropInForm, "a file's name, such as limits.conf")
		if _, twice := named[file]; twice {
			c.add(at, "is listed with and without .conf", "keep one of the two")
		} else if !sectionLine.MatchString(u.DropIns[name]) {
			c.add(at, "has no section, so systemd would ignore it", "start it with a line such as [Service]")
		}
		named[file] = u.DropIns[name]
	}
	if len(named) > 0 {
		u.DropIns = named
	}
}

var sectionLine = regexp.MustCompile(`(?m)^\s*\[\w+\]`)

// maxID is the last id below systemd's own ranges. A build with no root can give a file no id past 65535.
const maxID = 60000

func (u *User) check(c *checker, field string) {
	c.match(field+".name", u.Name, loginForm, "up to 32 lower-case letters, digits, dashes and underscores")
	if u.UID == 0 || u.UID > maxID {
		c.add(field+".uid", "is missing or out of range", fmt.Sprintf("write a number from 1 to %d", maxID))
	} else if u.GID = cmp.Or(u.GID, u.UID); u.GID > maxID {
		c.add(field+".gid", "is out of range", fmt.Sprintf("write a number from 1 to %d", maxID))
	}
	for i, group := range u.Groups {
		c.match(index(field+".groups", i), group, loginForm, "the name of one group")
	}
	for i, key := range u.SSHKeys {
		u.SSHKeys[i] = strings.TrimSpace(key)
	}
}

func (h *Hook) check(c *checker, field string) {
	c.dnsLabel(field+".name", h.Name)
	if h.Script != "" && h.Source != "" {
		c.add(field+".source", "is set beside script", "keep one of the two")
	} else if h.Script == "" && h.Source == "" {
		c.add(field+".script", "is missing", "write the script, or name its file in source")
	}
	unique(c, field+".inputs", h.Inputs, path.Base)
}

func (i *Image) checkSystem(c *checker) {
	i.Kernel.check(c)
	for n := range i.Units {
		i.Units[n].check(c, index("units", n))
	}
	unique(c, "units", i.Units, Unit.fullName)
	for n := range i.Users {
		i.Users[n].check(c, index("users", n))
	}
	unique(c, "users", i.Users, func(u User) string { return u.Name })
	unique(c, "users", i.Users, func(u User) string { return fmt.Sprint("uid ", u.UID) })
	for n := range i.Hooks {
		i.Hooks[n].check(c, index("hooks", n))
	}
	unique(c, "hooks", i.Hooks, func(h Hook) string { return h.Name })
	c.trustedCAs("trustedCAs", i.TrustedCAs)
	i.Sysctls = c.sysctls("sysctls", i.Sysctls)
	i.Hardening = matchCase(cmp.Or(i.Hardening, HardeningDefault), HardeningDefault, HardeningCIS)
	oneOf(c, "hardening", i.Hardening, HardeningDefault, HardeningCIS)
}

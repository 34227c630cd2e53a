package api

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

var (
	linkForm     = regexp.MustCompile(`^[^/:\s]{1,127}$`)
	registryForm = regexp.MustCompile(`^(_default|[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?)$`)
	shimForm     = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)+$`)
	moduleForm   = regexp.MustCompile(`^[A-Za-z0-9][\w-]*$`)
)

func (r *RouterAdvertisements) check(c *checker, field string) {
	r.Policy = matchCase(cmp.Or(r.Policy, GuardUplink), GuardUplink, GuardDeny, GuardUnmanaged)
	if oneOf(c, field+".policy", r.Policy, GuardUplink, GuardDeny, GuardUnmanaged) && r.Policy != GuardUplink &&
		len(r.Uplinks) > 0 {
		c.add(field+".uplinks", "has no effect under policy "+string(r.Policy), "remove it, or use policy uplink")
	}
	for i, name := range r.Uplinks {
		c.match(index(field+".uplinks", i), name, linkForm, "a name that `ip link` shows")
	}
}

// IsZero reports whether nothing is set.
func (r RouterAdvertisements) IsZero() bool { return r.Policy == "" && len(r.Uplinks) == 0 }

// IsZero reports whether nothing is set.
func (s ContainerdSettings) IsZero() bool { return len(s.Mirrors)+len(s.Runtimes)+len(s.Config) == 0 }

func (s *ContainerdSettings) check(c *checker, at string) {
	for _, registry := range slices.Sorted(maps.Keys(s.Mirrors)) {
		field := at + ".mirrors." + registry
		c.match(field, registry, registryForm, "a registry's HOST[:PORT], or _default for all")
		for i, mirror := range s.Mirrors[registry] {
			c.url(index(field, i), mirror, "https", "http")
		}
		unique(c, field, s.Mirrors[registry], asString)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Runtimes)) {
		s.Runtimes[name] = s.Runtimes[name].check(c, at+".runtimes."+name, name)
	}
	if err := toml.Unmarshal([]byte(s.Config), &struct{}{}); err != nil {
		c.add(at+".config", "is not TOML: "+strings.TrimPrefix(err.Error(), "toml: "), "write it as in containerd's config.toml")
	}
}

func (h RuntimeHandler) check(c *checker, field, name string) RuntimeHandler {
	c.dnsLabel(field, name)
	if name == "runc" {
		c.add(field, "is the pinned default handler", "choose another name")
	}
	h.Type = cmp.Or(h.Type, RuncShim)
	c.match(field+".type", h.Type, shimForm, "a shim such as io.containerd.runsc.v1")
	if h.Binary != "" {
		c.require(field+".binary", h.Binary, path.IsAbs(h.Binary), "an absolute path")
		if h.Type != RuncShim {
			c.add(field+".binary", "only "+RuncShim+" reads it", "remove it, or remove type")
		}
	}
	return h
}

func (c *checker) modules(field string, names []string) {
	for i, name := range names {
		c.match(index(field, i), name, moduleForm, "a module's name as `modprobe` takes it, with no parameters")
	}
	unique(c, field, names, asString)
}

func (c *checker) trustedCAs(field string, bundles []string) {
	for i, bundle := range bundles {
		if strings.Contains(bundle, "PRIVATE KEY-----") {
			c.add(index(field, i), "holds a private key", "keep only the certificate")
		} else {
			c.certificates(index(field, i), bundle)
		}
	}
}

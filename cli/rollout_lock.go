package cli

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/artifact/signature"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// lockFlags take pins from a lock.
type lockFlags struct {
	file, keyFile string
	packagesOnly  bool

	lock *api.Lock
	sets []*api.PackageSet
}

func (f *lockFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.file, "lock", "", "pin the packages and the components of the lock in `FILE`")
	cmd.Flags().BoolVar(&f.packagesOnly, "packages-only", false, "leave the components of --lock out")
	cmd.Flags().StringVar(&f.keyFile, "key", "", "sign the new pins with the private key in `FILE`, for nodes with trustedKeys")
}

func (f *lockFlags) read() (err error) {
	if f.file == "" && f.packagesOnly {
		return exit.Refuse("--packages-only is for a lock; name one with --lock")
	} else if f.file == "" || f.lock != nil {
		return nil
	}
	if f.lock, _, err = spec.Load[*api.Lock](f.file); err != nil {
		return err
	}
	f.sets, err = pkgset.OfLock(f.lock)
	return err
}

func names(given []string, name api.ComponentName) bool {
	return slices.ContainsFunc(given, func(text string) bool {
		return strings.HasPrefix(text, string(name)+"=") || strings.HasPrefix(text, string(name)+"/")
	})
}

// withLock returns the flags as if each of the lock's components had been named, unless a flag names another version of it.
func (f *pinFlags) withLock(nodes []rollout.Node) (*pinFlags, error) {
	if f.lock.lock == nil || f.lock.packagesOnly {
		return f, nil
	}
	next := *f
	next.versions, next.urls = maps.Clone(f.versions), slices.Clone(f.urls)
	next.locked = map[api.ComponentName]api.Component{}
	for name, pin := range f.lock.lock.Components {
		if given := f.versions[name]; name.IsProvider() || given != nil && *given != "" {
			continue
		}
		if !names(f.urls, name) && release.IsLocal(release.Location(name, pin, api.AMD64)) {
			if node := firstWithout(nodes, name, pin); node != "" {
				return nil, exit.Refuse("the lock takes %s from a file on this machine, and node %s has another; "+
					"give --url %[1]s=URL, or --packages-only", name, node)
			}
			continue
		}
		if !names(f.urls, name) {
			next.urls = append(next.urls, string(name)+"="+pin.URL)
		}
		next.versions[name], next.locked[name] = new(pin.Version), pin
	}
	return &next, nil
}

// firstWithout names a node that does not have a component as it is pinned.
func firstWithout(nodes []rollout.Node, name api.ComponentName, pin api.Component) string {
	for _, n := range nodes {
		report := &n.Record.Status
		if have := report.Installed[name].SHA256; n.Node != nil && have != "" && have != pin.SHA256[report.Image.Arch] {
			return n.Record.Name
		}
	}
	return ""
}

// pinPackages replaces the pool's pins for the lock's systems, and leaves those for others.
func (f *lockFlags) pinPackages(pool *api.KilnPool, nodes []rollout.Node, signatures map[string]string) error {
	if f.lock == nil {
		return nil
	}
	var archs []api.Arch
	for _, set := range f.sets {
		archs = append(archs, set.Arch)
	}
	files, err := byArch("signature", signatures, rollout.PackagesChange, archs)
	if err := cmp.Or(err, f.checkFit(nodes)); err != nil {
		return err
	}
	for _, set := range f.sets {
		pin := set.Pin()
		i := slices.IndexFunc(pool.Spec.Packages, func(old api.PackagePin) bool { return old.System() == pin.System() })
		if i < 0 {
			i, pool.Spec.Packages = len(pool.Spec.Packages), append(pool.Spec.Packages, pin)
		}
		if old := pool.Spec.Packages[i]; old.SHA256 == pin.SHA256 {
			pin.Signature = old.Signature
		}
		if file := files[pin.Arch]; file != "" {
			pin.Signature, err = readSignature(file)
		} else if f.keyFile != "" {
			pin.Signature, err = signWith(f.keyFile, pin.SHA256)
		}
		if err != nil {
			return err
		}
		pool.Spec.Packages[i] = pin
	}
	return nil
}

// checkFit refuses a lock that would patch none of the nodes.
func (f *lockFlags) checkFit(nodes []rollout.Node) error {
	var other api.BootImage
	fits := false
	for _, n := range nodes {
		switch image := n.Record.Status.Image; {
		case n.Node == nil || image.Distro == "":
		case image.Distro == api.Flatcar:
			return exit.Refuse("node %s runs Flatcar, which has no packages; %s", n.Record.Name, api.FlatcarHasNoPackages)
		case slices.ContainsFunc(f.sets, func(set *api.PackageSet) bool { return set.Fits(image) }):
			fits = true
		default:
			other = image
		}
	}
	if fits || other.Distro == "" {
		return nil
	}
	return exit.Refuse("the lock fits none of its nodes, which run %s; "+
		"use the lock of their Image, or replace them with `nodekiln rollout retire`",
		printable(string(other.Distro)+" "+other.Release+" on "+string(other.Arch)))
}

func signWith(keyFile, digest string) (string, error) {
	raw, errFile := os.ReadFile(keyFile)
	key, errText := spec.Text(raw)
	if err := cmp.Or(errFile, errText); err != nil {
		return "", exit.Refuse("reading the key: %w; name a private key in PEM", err)
	}
	signed, err := signature.Sign(key, digest)
	if err != nil {
		return "", exit.Refuse("%s %w; name such a key with no password, or sign what `nodekiln sign --payload` prints", keyFile, err)
	}
	return signed, nil
}

package apt

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// displaces reports whether a package plays a role of the other's, and bears no second package in it.
func displaces(s, other deb.Stanza) bool {
	for conflict := range strings.SplitSeq(s.Field("Conflicts"), ",") {
		role := strings.TrimSpace(conflict)
		if role != "" && s.Name() != other.Name() && slices.Contains(s.Roles(), role) && slices.Contains(other.Roles(), role) {
			return true
		}
	}
	return false
}

// UnknownError says what is wrong with each wanted entry that apt cannot choose.
type UnknownError struct{ Entries map[string]Unknown }

// Unknown has neither versions nor providers if no archive knows the name.
type Unknown struct {
	// Versions are those that there are, if another was asked for.
	Versions []string
	// Providers are the several packages behind a virtual name.
	Providers []string
}

func (e *UnknownError) Error() string {
	return "the archive has no " + strings.Join(slices.Sorted(maps.Keys(e.Entries)), ", ")
}

// choose returns the arguments for apt-get: the Image's entries with real names, and the base's packages that none of them displaces.
// It asks first, because apt-get would read an unknown name as a pattern.
func (a workspace) choose(base, entries []string) ([]string, error) {
	known, err := a.run("apt-cache", "pkgnames")
	if err != nil {
		return nil, err
	}
	isReal, unknown := sets.New(strings.Fields(known)...), map[string]Unknown{}
	for _, name := range base {
		if !isReal.Has(name) {
			unknown[name] = Unknown{}
		}
	}
	var chosen []deb.Stanza
	var wanted []string
	for _, entry := range entries {
		name, version := api.SplitPackage(entry)
		if !isReal.Has(name) {
			providers := a.providers(name)
			if len(providers) != 1 || version != "" {
				unknown[entry] = Unknown{Providers: providers}
				continue
			}
			name = providers[0]
		}
		found := a.show(name)
		i := slices.IndexFunc(found, func(s deb.Stanza) bool { return version == "" || s.Version() == version })
		if i < 0 {
			unknown[entry] = Unknown{Versions: versionsOf(found)}
			continue
		}
		chosen, wanted = append(chosen, found[i]), append(wanted, strings.TrimSuffix(name+"="+version, "="))
	}
	if len(unknown) > 0 {
		return nil, &UnknownError{unknown}
	}
	dropped := sets.New[string]()
	for _, other := range a.show(base...) {
		if slices.ContainsFunc(chosen, func(s deb.Stanza) bool { return displaces(s, other) || s.Name() == other.Name() }) {
			dropped.Insert(other.Name())
		}
	}
	return append(slices.DeleteFunc(slices.Clone(base), dropped.Has), wanted...), nil
}

// show returns every version of real packages. apt-get reports what keeps it from that.
func (a workspace) show(names ...string) []deb.Stanza {
	text, _ := a.run("apt-cache", append([]string{"show"}, names...)...)
	return deb.Stanzas(text)
}

func versionsOf(stanzas []deb.Stanza) (versions []string) {
	for _, s := range stanzas {
		versions = append(versions, s.Version())
	}
	return slices.Compact(versions)
}

func (a workspace) providers(name string) []string {
	text, _ := a.run("apt-cache", "-o", "APT::Cmd::Pattern-Only=true", "showpkg", name) // it knows no such name
	_, list, _ := strings.Cut(text, "\nReverse Provides:")
	found := sets.New[string]()
	for line := range strings.Lines(list) {
		if words := strings.Fields(line); len(words) > 0 {
			found.Insert(words[0])
		}
	}
	return sets.List(found)
}

package lock

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
)

// Change is one input that differs between two locks. From or To is empty where a lock lacks it.
type Change struct {
	Input string `json:"input"`
	From  string `json:"from"`
	To    string `json:"to"`

	field string
}

// OfBase reports whether the input goes into the base, and not the node layer.
func (c Change) OfBase() bool {
	return slices.Contains([]string{"", "release", "platforms", "kernel.package", "hardening", "hooks"}, c.field)
}

// Changes compares Old and Next.
func (p *Plan) Changes() []Change { return Compare(p.Old, p.Next) }

// Compare lists the inputs that differ.
func Compare(from, to *api.Lock) []Change {
	old, next := flatten(from), flatten(to)
	all := maps.Clone(old)
	maps.Copy(all, next)
	changes := []Change{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if old[name].value != next[name].value {
			changes = append(changes, Change{name, old[name].value, next[name].value, all[name].field})
		}
	}
	return changes
}

// Stale reports where the spec and its local files have left the lock behind.
func (p *Plan) Stale() api.Problems {
	var problems api.Problems
	for _, c := range p.Changes() {
		if c.field != "" {
			cause := fmt.Sprintf("is %s, but %s has %s", cmp.Or(c.To, "gone"), p.project.LockPath(), cmp.Or(c.From, "none"))
			problems = append(problems,
				p.project.Doc.Problem(c.field, c.Input+" "+cause, "if that is meant, run `nodekiln lock "+p.project.Path+"`"))
		}
	}
	return problems
}

// input is one pin, and the field of the spec that asks for it, if any does.
type input struct{ value, field string }

func flatten(l *api.Lock) map[string]input {
	inputs := map[string]input{
		"distro":         {strings.TrimSpace(string(l.Distro) + " " + l.Release), "release"},
		"extra packages": {strings.Join(l.Packages, " "), "packages"},
		"kernel.package": {l.Kernel, "kernel.package"},
		"hardening":      {string(l.Hardening), "hardening"},
	}
	for name, c := range l.Components {
		inputs[string(name)] = input{strings.TrimSpace(c.Version+" "+c.URL) + " " + digests(c.SHA256), project.PinField(name)}
	}
	for i, image := range l.Images {
		name := "image " + image.Source
		if i == 0 {
			name = "sandbox " + name
		}
		inputs[name] = input{digests(image.SHA256), project.ImageField(i)}
	}
	for _, r := range l.Repositories {
		words := append([]string{cmp.Or(r.URL, "the distro's"), r.Suite}, r.Components...)
		inputs["repository "+r.Name] = input{strings.Join(strings.Fields(strings.Join(words, " ")), " "), "repositories"}
	}
	for _, file := range l.Files {
		inputs["file "+file.Source] = input{"sha256:" + file.SHA256, "files"}
	}
	for i, hook := range l.Hooks {
		inputs["hook "+hook.Name] = input{fmt.Sprintf("number %d, sha256:%s", i+1, hook.SHA256), "hooks"}
	}
	for _, base := range l.Bases {
		target := project.Target{Platform: base.Platform, Arch: base.Arch}.String()
		inputs["target "+target] = input{"listed", "platforms"}
		if disk := base.Disk; disk != nil {
			inputs["disk for "+target] = input{disk.Version + " sha256:" + disk.SHA256, ""}
		}
		for _, p := range base.Packages {
			inputs["package "+p.Name+" for "+target] = input{p.Version + " sha256:" + p.SHA256, ""}
		}
	}
	return inputs
}

func digests(d api.Digests) string {
	var parts []string
	for _, arch := range slices.Sorted(maps.Keys(d)) {
		parts = append(parts, string(arch)+":"+cmp.Or(d[arch], "unlocked"))
	}
	return strings.Join(parts, " ")
}

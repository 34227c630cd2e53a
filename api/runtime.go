package api

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Runtime pins a container runtime beside runc. Its file is one program, or a `.tar.gz` of programs.
type Runtime struct {
	Component `json:",inline"`

	// Type is the shim, which the file must hold unless it is the default, `io.containerd.runc.v2`.
	Type string `json:"type,omitempty"`
	// Program is the one that the default shim calls in place of runc. It defaults to the handler's name, which a lone program gets.
	Program string `json:"program,omitempty"`
}

// RuncShim is the type of a handler whose program takes runc's arguments.
const RuncShim = "io.containerd.runc.v2"

const (
	runtimeSuffix = "-runtime"
	// maxRuntimes keeps a set within what a KilnNode can report.
	maxRuntimes = 8
)

// RuntimeOf returns the name that a handler's runtime has in locks, pools and reports.
func RuntimeOf(handler string) ComponentName { return ComponentName(handler + runtimeSuffix) }

// IsRuntime is true for a name that RuntimeOf gives.
func (n ComponentName) IsRuntime() bool {
	return strings.HasSuffix(string(n), runtimeSuffix) && validation.IsDNS1123Label(string(n)) == nil
}

// Handler undoes RuntimeOf.
func (n ComponentName) Handler() string { return strings.TrimSuffix(string(n), runtimeSuffix) }

// Runtimes returns, in order, the runtimes that any of the sets or pins has.
func Runtimes[T Release | Component](sets ...map[ComponentName]T) (names []ComponentName) {
	for _, set := range sets {
		for name := range set {
			if name.IsRuntime() {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Extras returns those of the components that not every set holds: kubeadm, and then Runtimes.
func Extras[T Release | Component](sets ...map[ComponentName]T) []ComponentName {
	for _, set := range sets {
		if _, has := set[Kubeadm]; has {
			return append([]ComponentName{Kubeadm}, Runtimes(sets...)...)
		}
	}
	return Runtimes(sets...)
}

// ComponentsOf returns SetComponents, and then Extras.
func ComponentsOf[T Release | Component](sets ...map[ComponentName]T) []ComponentName {
	return slices.Concat(SetComponents, Extras(sets...))
}

var shortVersionForm = regexp.MustCompile(`^[0-9]+\.[0-9]+$`)

// FullVersion adds a third number to a runtime's version that has two, as those of crun and gVisor do.
func FullVersion(name ComponentName, version string) string {
	if name.IsRuntime() && shortVersionForm.MatchString(version) {
		return version + ".0"
	}
	return version
}

// Entry returns the program that containerd, or its default shim, starts for the handler.
func (r Runtime) Entry() string {
	if r.Type == RuncShim {
		return r.Program
	}
	words := strings.Split(r.Type, ".")
	return "containerd-shim-" + strings.Join(words[len(words)-2:], "-")
}

var programForm = regexp.MustCompile(`^\w[\w.+-]{0,99}$`)

func (r Runtime) check(c *checker, handler string, archs []Arch) Runtime {
	field := "runtimes." + handler
	r.Type = RuntimeHandler{Type: r.Type}.check(c, field, handler).Type
	if len(RuntimeOf(handler)) > validation.DNS1123LabelMaxLength || ComponentName(handler).IsRuntime() {
		c.add(field, "is too long, or ends in "+runtimeSuffix, "choose a short name, such as crun")
	}
	r.Component = c.component(field, RuntimeOf(handler), r.Component, archs)
	if r.Type == RuncShim {
		r.Program = cmp.Or(r.Program, handler)
		c.match(field+".program", r.Program, programForm, "the name of a program in the archive, with no folder")
	} else if r.Program != "" {
		c.add(field+".program", "only "+RuncShim+" reads it", "remove it, or remove type")
	}
	return r
}

func (i *Image) checkRuntimes(c *checker) {
	for _, handler := range slices.Sorted(maps.Keys(i.Runtimes)) {
		i.Runtimes[handler] = i.Runtimes[handler].check(c, handler, i.Archs)
	}
	if len(i.Runtimes) > maxRuntimes {
		c.add("runtimes", fmt.Sprintf("has over %d entries", maxRuntimes), "give pools that need other runtimes an Image of their own")
	}
}

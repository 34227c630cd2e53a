package rollout

import (
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// PinsFor returns those of the pins that one node takes.
func PinsFor(pool *api.KilnPool, report *api.KilnNodeStatus, pins Pins) Pins {
	return withoutKept(forImage(report, pins), keptVersions(pool, report, pins))
}

// forImage leaves kubeadm out for a node that has none, so that one pool can hold both kinds.
func forImage(report *api.KilnNodeStatus, pins Pins) Pins {
	_, pinned := pins[api.Kubeadm]
	if _, baked := report.Baked[api.Kubeadm]; baked || !pinned {
		return pins
	}
	pins = maps.Clone(pins)
	delete(pins, api.Kubeadm)
	return pins
}

// keptVersions lists the pins that would take a node below its image. Such a pin is most often one that was forgotten after a rebuild.
func keptVersions(pool *api.KilnPool, report *api.KilnNodeStatus, pins Pins) (kept []Change) {
	if Rules(pool).AllowDowngrade {
		return nil
	}
	for _, name := range api.ComponentsOf(pins) {
		pin, pinned := pins[name]
		image := report.Baked[name].Version
		if pinned && older(pin.Version, image) && older(pin.Version, report.Installed[name].Version) && !undone(pool, name, image) {
			kept = append(kept, Change{Component: name, From: image, To: pin.Version})
		}
	}
	return kept
}

// keptVersions answers for the pool's own pins, once for all nodes that are alike.
func (p *planner) keptVersions(report *api.KilnNodeStatus) []Change {
	key := keyOf(report)
	kept, known := p.kept[key]
	if !known {
		kept = keptVersions(p.Pool, report, p.target.Pins)
		p.kept[key] = kept
	}
	return kept
}

// older does not count a step back to a candidate of the same release.
func older(a, b string) bool { return a != b && versions.IsOlder(a, b) && !versions.Same(a, b) }

// undone reports whether an undo has left that version, which then goes even from an image that has it.
func undone(pool *api.KilnPool, name api.ComponentName, version string) bool {
	list, named := pool.Annotations[UndoneKey]
	if !named {
		return undoing(pool)
	}
	return slices.ContainsFunc(splitAnnotation(list), func(word string) bool {
		left, ok := strings.CutPrefix(word, string(name)+"=")
		return ok && versions.Same(left, version)
	})
}

// Undone returns the value of UndoneKey for an undo between two sets of pins.
func Undone(from, to Pins) string {
	var left []string
	for _, name := range api.ComponentsOf(from) {
		if pin, pinned := from[name]; pinned && pin.Version != to[name].Version {
			left = append(left, string(name)+"="+pin.Version)
		}
	}
	return strings.Join(left, ",")
}

func withoutKept(pins Pins, kept []Change) Pins {
	if kept == nil {
		return pins
	}
	pins = maps.Clone(pins)
	for _, c := range kept {
		delete(pins, c.Component)
	}
	return pins
}

// DescribeKept says which pins a node does not take, and what to do about it.
func DescribeKept(kept []Change) string {
	parts := make([]string, len(kept))
	for i, c := range kept {
		parts[i] = string(c.Component) + " " + c.From + " over the pin's " + c.To
	}
	return "it keeps its image's " + strings.Join(parts, ", ") + "; raise or remove the pin, or set rollout.allowDowngrade"
}

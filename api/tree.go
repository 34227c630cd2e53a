package api

import "go.yaml.in/yaml/v3"

const (
	maxSize  = 1 << 20
	maxDepth = 64
	maxKey   = 1024
)

// budget bounds a file as it is with its aliases expanded. Every visit costs
// something, so a bomb or a cycle is refused after at most maxSize steps.
type budget struct{ left int }

func (b *budget) spend(n *yaml.Node, depth int) *Problem {
	line := n.Line
	n = resolve(n)
	if len(n.Content) > 0 && depth > maxDepth {
		return &Problem{Line: line, Cause: "nested over 64 deep", Remedy: "flatten it, and let no alias refer to itself"}
	}
	b.left -= 1 + len(n.Value)
	if b.left < 0 {
		return &Problem{Line: line, Cause: "aliases expand the file past 1 MiB", Remedy: "use fewer aliases"}
	}
	for _, child := range n.Content {
		if p := b.spend(child, depth+1); p != nil {
			return p
		}
	}
	return nil
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

type entry struct{ key, value *yaml.Node }

// entries lists a mapping's own pairs, then those that `<<` merges in.
func entries(mapping *yaml.Node) []entry {
	var list []entry
	var merged []*yaml.Node
	seen := map[string]bool{}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := resolve(mapping.Content[i]), resolve(mapping.Content[i+1])
		if sources := mergeSources(key, value); sources != nil {
			merged = append(merged, sources...)
			continue
		}
		list = append(list, entry{key, value})
		seen[key.Value] = true
	}
	for _, source := range merged {
		for _, e := range entries(source) {
			if !seen[e.key.Value] {
				list = append(list, e)
				seen[e.key.Value] = true
			}
		}
	}
	return list
}

// mergeSources is nil for any pair but a well-formed merge, so that a broken
// one is reported as an unknown field.
func mergeSources(key, value *yaml.Node) []*yaml.Node {
	if key.Tag != "!!merge" {
		return nil
	}
	items := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		items = value.Content
	}
	var sources []*yaml.Node
	for _, item := range items {
		if resolve(item).Kind != yaml.MappingNode {
			return nil
		}
		sources = append(sources, resolve(item))
	}
	return sources
}

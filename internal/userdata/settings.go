package userdata

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// settings is a mapping in the user's cloud-config.
type settings map[string]*yaml.Node

// parseSettings refuses what cloud-init would drop, at boot, with no more than a line in its log.
func parseSettings(text string) (settings, error) {
	var doc, second yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&doc)
	if err == nil {
		err = decoder.Decode(&second)
	}
	switch {
	case err == nil:
		return nil, fmt.Errorf("line %d starts a second YAML document, and cloud-init would read neither; join them", second.Line)
	case !errors.Is(err, io.EOF):
		return nil, fmt.Errorf("is not valid YAML (%w); mend it, or start it with `## template: jinja` if it is a template", err)
	case doc.IsZero() || doc.Content[0].Tag == "!!null":
		return settings{}, nil
	case doc.Content[0].Kind != yaml.MappingNode:
		return nil, errors.New("is no mapping; a cloud-config holds lines of `key: value`")
	}
	return settingsOf(doc.Content[0]), nil
}

// settingsOf lets the last of two equal keys win, as cloud-init does.
func settingsOf(n *yaml.Node) settings {
	s := settings{}
	n = resolve(n)
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(n.Content, 2) {
			s[pair[0].Value] = resolve(pair[1])
		}
	}
	return s
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

func (s settings) conflict(ours cloudConfig) error {
	for _, list := range []struct {
		key  string
		ours int
	}{{"write_files", len(ours.WriteFiles)}, {"runcmd", len(ours.Commands)}, {"ssh_authorized_keys", len(ours.Keys)}} {
		if n := s[list.key]; n != nil && n.Kind != yaml.SequenceNode && list.ours > 0 {
			return fmt.Errorf("`%s` is not a list, so cloud-init could not join it with nodekiln's; make it a list, or remove it", list.key)
		}
	}
	if s["write_files"] == nil {
		return nil
	}
	for _, entry := range s["write_files"].Content {
		written := settingsOf(entry)["path"]
		if written != nil && slices.ContainsFunc(ours.WriteFiles, func(f file) bool { return f.Path == path.Join("/", written.Value) }) {
			return ownPath(written.Value)
		}
	}
	return nil
}

func ownPath(name string) error {
	return fmt.Errorf("writes %s, which nodekiln's part of the user data needs for itself; remove that entry", name)
}

func (s settings) dropsDefaultUser() bool {
	users := s["users"]
	return users != nil && s["user"] == nil && users.Kind == yaml.SequenceNode &&
		!slices.ContainsFunc(users.Content, func(n *yaml.Node) bool {
			name := settingsOf(n)["name"]
			return resolve(n).Value == "default" || name != nil && name.Value == "default"
		})
}

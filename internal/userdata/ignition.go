package userdata

import (
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_4"
	"github.com/coreos/ignition/v2/config/v3_4/types"
	"github.com/coreos/vcontext/report"
	"github.com/vincent-petithory/dataurl"

	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const ignitionUser = "core"

type ignition struct{ theirs types.Config }

// IgnitionUnit returns a config that holds one enabled unit.
func IgnitionUnit(name, contents string) ([]byte, error) {
	return encodeIgnition(types.Config{Systemd: enabledUnit(name, contents)})
}

func (g *ignition) mergeInput(in input, p payload) ([]string, error) {
	ours, err := newIgnition(p)
	if err != nil {
		return nil, err
	}
	var notes report.Report
	if g.theirs, notes, err = parseIgnition(in.text); err == nil {
		err = ignitionConflict(g.theirs, ours)
	}
	if err != nil {
		return nil, in.refuse(err)
	}
	var warnings []string
	for _, note := range notes.Entries {
		warnings = append(warnings, in.path+": "+strings.TrimPrefix(note.String(), "warning "))
	}
	return warnings, nil
}

func (g *ignition) encode(p payload) ([]byte, error) {
	config, err := newIgnition(p)
	if err != nil {
		return nil, err
	}
	if p.merged {
		config = v3_4.Merge(config, g.theirs)
	}
	return encodeIgnition(config)
}

func newIgnition(p payload) (types.Config, error) {
	config := types.Config{Storage: types.Storage{
		Directories: []types.Directory{{
			Node:               types.Node{Path: path.Dir(spec.NodeConfigPath)},
			DirectoryEmbedded1: types.DirectoryEmbedded1{Mode: new(0o700)},
		}},
		Files: []types.File{ignitionFile(spec.NodeConfigPath, 0o600, types.Resource{Source: new(dataURL(p.config))})},
	}}
	if len(p.keys) > 0 {
		user := types.PasswdUser{Name: ignitionUser}
		for _, key := range p.keys {
			user.SSHAuthorizedKeys = append(user.SSHAuthorizedKeys, types.SSHAuthorizedKey(key))
		}
		config.Passwd.Users = []types.PasswdUser{user}
	}
	if p.stock == nil {
		return config, nil
	}
	plan, err := p.stock.packedPlan()
	config.Storage.Files = append(config.Storage.Files,
		ignitionFile(planPath, 0o600, types.Resource{Source: new("data:;base64," + plan), Compression: new("gzip")}),
		ignitionFile(agentPath, 0o755, types.Resource{
			Source:       new(p.stock.requestURL()),
			Verification: types.Verification{Hash: new("sha256-" + p.stock.AgentSHA256)},
		}),
	)
	for _, name := range slices.Sorted(maps.Keys(p.stock.Links)) {
		config.Storage.Links = append(config.Storage.Links, types.Link{
			Node:          types.Node{Path: name, Overwrite: new(true)},
			LinkEmbedded1: types.LinkEmbedded1{Target: new(p.stock.Links[name])},
		})
	}
	p.way.setUp(&config.Ignition)
	config.Systemd = enabledUnit(installName, installUnit())
	return config, err
}

func ignitionFile(name string, mode int, contents types.Resource) types.File {
	return types.File{
		Node:          types.Node{Path: name, Overwrite: new(true)},
		FileEmbedded1: types.FileEmbedded1{Mode: &mode, Contents: contents},
	}
}

func enabledUnit(name, contents string) types.Systemd {
	return types.Systemd{Units: []types.Unit{{Name: name, Enabled: new(true), Contents: &contents}}}
}

// dataURL returns the shorter of the two forms.
func dataURL(data []byte) string {
	escaped, packed := "data:,"+dataurl.Escape(data), "data:;base64,"+base64.StdEncoding.EncodeToString(data)
	if len(packed) < len(escaped) {
		return packed
	}
	return escaped
}

// encodeIgnition validates the very bytes that it returns: two valid configs can merge into an invalid one.
func encodeIgnition(config types.Config) ([]byte, error) {
	config.Ignition.Version = types.MaxVersion.String()
	text, err := leanJSON(config)
	if err != nil {
		return nil, fmt.Errorf("encoding the Ignition config: %w", err)
	}
	if _, faults, err := v3_4.Parse(text); err != nil {
		return nil, exit.Refuse("Ignition would reject the finished config (%s); change the input that holds that entry",
			describe(faults, err))
	}
	return append(text, '\n'), nil
}

func describe(faults report.Report, err error) string {
	if len(faults.Entries) == 0 {
		return err.Error()
	}
	return strings.ReplaceAll(strings.TrimSpace(faults.String()), "\n", "; ")
}

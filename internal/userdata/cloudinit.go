package userdata

import (
	"fmt"
	"net/textproto"
	"net/url"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/stock"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// mergeType governs our part, which comes last: by default a later part's lists replace an earlier
// one's. Ours are put in front, as cloud-init gives up on a list at the first entry that fails.
const mergeType = "dict(no_replace,recurse_list)+list(prepend)"

type cloudConfig struct {
	WriteFiles []file     `json:"write_files"`
	Commands   [][]string `json:"runcmd,omitempty"`
	Keys       []string   `json:"ssh_authorized_keys,omitempty"`
}

type file struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Encoding    string `json:"encoding,omitempty"`
	Content     string `json:"content"`
}

type cloudInit struct{ theirs []part }

func (c *cloudInit) mergeInput(in input, p payload) ([]string, error) {
	ours, err := newCloudConfig(p)
	if err != nil {
		return nil, err
	}
	if c.theirs, err = splitParts(in.text); err != nil {
		return nil, in.refuse(err)
	}
	var warnings []string
	for i, theirs := range c.theirs {
		if theirs.kind != cloudConfigType {
			continue
		}
		where := in.path
		if len(c.theirs) > 1 {
			where = fmt.Sprintf("%s, part %d", in.path, i+1)
		}
		settings, err := parseSettings(theirs.text)
		if err == nil {
			err = settings.conflict(ours)
		}
		if err != nil {
			return nil, exit.Refuse("%s: %w", where, err)
		}
		if len(ours.Keys) > 0 && settings.dropsDefaultUser() {
			warnings = append(warnings,
				where+": `users` leaves out the default user, who gets the keys of --ssh-key; add `- default` to it")
		}
	}
	return warnings, nil
}

func (c *cloudInit) encode(p payload) ([]byte, error) {
	config, err := newCloudConfig(p)
	if err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(config)
	if err != nil {
		return nil, fmt.Errorf("encoding the cloud-config: %w", err)
	}
	text = append([]byte("#cloud-config\n"), text...)
	if c.theirs == nil {
		return text, nil
	}
	parts := []part{{header: textproto.MIMEHeader{"Content-Type": {cloudConfigType}, "Merge-Type": {mergeType}}, body: text}}
	if p.merged {
		parts = slices.Concat(c.theirs, parts)
	}
	return joinParts(parts)
}

// newCloudConfig only writes files and queues a unit, so cloud-init never waits for a join.
func newCloudConfig(p payload) (cloudConfig, error) {
	config := cloudConfig{Keys: p.keys, WriteFiles: []file{{Path: spec.NodeConfigPath, Permissions: "0600", Content: string(p.config)}}}
	if p.stock == nil {
		return config, nil
	}
	if u, err := url.Parse(p.stock.AgentURL); err == nil && u.User != nil {
		return config, exit.Refuse("--agent-url holds a user name, which the node cannot send; use a public or a signed URL")
	}
	if p.way.proxy != nil && p.way.proxy.Scheme != "http" {
		return config, exit.Refuse(
			"a stock image cannot speak TLS to its proxy; give the proxy an http:// URL, or list the host of --agent-url in proxy.noProxy")
	}
	plan, err := p.stock.packedPlan()
	config.WriteFiles = append(config.WriteFiles,
		file{Path: planPath, Permissions: "0600", Encoding: "gz+b64", Content: plan},
		file{Path: fetcherPath, Permissions: "0600", Content: p.way.python() + p.stock.fetcher()},
		file{Path: installPath, Permissions: "0644", Content: installUnit("/usr/bin/python3", "-I", fetcherPath)},
	)
	config.Commands = [][]string{stock.InstallCommand}
	return config, err
}

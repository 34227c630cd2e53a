// Package source reads a machine's NodeConfig. On EKS, that lies over what the user data holds for nodeadm.
package source

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// baseFile holds what the user data last said, as a NodeConfig of ours. With it, a reboot needs no metadata service.
const baseFile = journal.Dir + "/user-data.yaml"

// Load returns the whole config. It asks nothing of the cloud, which Refresh does.
func Load(m *machine.Machine, path string) (*api.NodeConfig, error) {
	own, document, err := spec.LoadNodeConfig(path)
	if err != nil || own.Cluster.Method() != api.JoinByEKS {
		return own, err
	}
	text, err := m.ReadFile(baseFile)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the copy of the user data: %w", err)
	case text == nil && own.Cluster.From == api.FromNodeadm:
		return nil, exit.Refuse("the NodeConfig says `from: nodeadm`, and the user data holds no NodeConfig of node.eks.aws; " +
			"add one, or name the cluster under `cluster`")
	case text == nil:
		return own, nil
	}
	base, err := parse(m.Path(baseFile), text)
	if err != nil {
		return nil, err
	}
	return overlay(base, own, document)
}

func parse(name string, text []byte) (*api.NodeConfig, error) {
	documents, err := api.Parse(name, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	config, _, err := spec.Pick[*api.NodeConfig](documents)
	return config, err
}

// overlay lays a NodeConfig, with the document that it came from, over another. Mappings, taints and containerd's TOML add up.
func overlay(under, written *api.NodeConfig, document api.Document) (*api.NodeConfig, error) {
	over := *written
	if differ(under.Cluster, over.Cluster) {
		return nil, api.Problems{document.Problem("cluster", "names another cluster than nodeadm's NodeConfig in the user data",
			"write `cluster: {from: nodeadm}`, or remove that one")}
	}
	over.Cluster.From = ""
	if !document.Has("routerAdvertisements.policy") {
		over.RouterAdvertisements.Policy = ""
	}
	over.Taints = slices.Concat(slices.DeleteFunc(slices.Clone(under.Taints), func(t api.Taint) bool {
		return slices.ContainsFunc(over.Taints, func(own api.Taint) bool { return own.Key == t.Key && own.Effect == t.Effect })
	}), over.Taints)
	var err error
	if over.Containerd.Config, err = runtimeconfig.Overlay(under.Containerd.Config, over.Containerd.Config); err != nil {
		return nil, exit.Refuse("containerd.config %w", err)
	}
	underText, errUnder := json.Marshal(under)
	overText, errOver := json.Marshal(over)
	text, errMerge := jsonpatch.MergePatch(underText, overText)
	if err := errors.Join(errUnder, errOver, errMerge); err != nil {
		return nil, fmt.Errorf("merging the NodeConfigs: %w", err)
	}
	merged, err := parse(document.File()+" with the user data", spec.ForYAML(text))
	return merged, err
}

func differ(under, over api.Cluster) bool {
	name := cmp.Or(over.EKS, &api.EKS{}).Name
	return name != "" && (name != under.EKS.Name || over.Server != under.Server)
}

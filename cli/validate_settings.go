package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/settings"
)

// anyContainerd stands for the two release lines, where no file names a version.
var anyContainerd = []string{"2.3.0", "1.7.0"}

// settingsCheck judges NodeConfigs and the configs of pools, with what the documents beside them say of their nodes.
type settingsCheck struct {
	docs               []api.Document
	problems, warnings api.Problems
}

// checkSettings takes documents that have no other problem.
func checkSettings(docs []api.Document) (problems, warnings api.Problems) {
	c := settingsCheck{docs: docs}
	for _, doc := range c.docs {
		switch object := doc.Object.(type) {
		case *api.NodeConfig:
			c.node(doc, object)
		case *api.KilnPool:
			// Beside its NodeConfig, a pool may name a handler that the NodeConfig defines.
			if object.Spec.Config != nil && !c.hasNodeConfigOf(object) {
				c.containerd(doc, "spec.config.containerd.config", c.containerdsOf(object), object.Spec.Config.Containerd)
			}
		}
	}
	return c.problems, c.warnings
}

func (c *settingsCheck) node(doc api.Document, node *api.NodeConfig) {
	// A new node runs its image's containerd and its own config first.
	passed := c.containerd(doc, "containerd.config", c.containerdsOf(nil), node.Containerd)
	c.storage(doc, node)
	merged := node
	for _, other := range c.docs {
		pool, isPool := other.Object.(*api.KilnPool)
		if !isPool || pool.Name != node.Pool || !passed {
			continue
		}
		if config := pool.Spec.Config; config != nil {
			c.containerd(other, "spec.config.containerd.config", c.containerdsOf(pool), node.Containerd, config.Containerd)
			merged = settings.Overlay(node, config)
		} else if _, pinned := pool.Spec.Components[api.Containerd]; pinned {
			c.containerd(doc, "containerd.config", c.containerdsOf(pool), node.Containerd)
		}
	}
	// The cluster's kubelet-config, or the defaults of a cloud's machine, may supply what is missing.
	if node.Cloud == api.CloudNone || merged != node {
		for _, p := range merged.Kubelet.CheckMerged() {
			c.warnings = append(c.warnings, doc.Problem(p.Field, p.Cause, p.Remedy))
		}
	}
}

func (c *settingsCheck) storage(doc api.Document, node *api.NodeConfig) {
	isMdadm := func(entry string) bool { return strings.HasPrefix(entry+"=", "mdadm=") }
	for _, other := range c.docs {
		image, isImage := other.Object.(*api.Image)
		if node.Storage.LocalNVMe && isImage && image.Distro != api.Flatcar && !slices.ContainsFunc(image.Packages, isMdadm) {
			c.warnings = append(c.warnings,
				doc.Problem("storage.localNVMe", "more than one disk needs mdadm", "add it to the packages of the Image "+image.Name))
		}
	}
}

func (c *settingsCheck) hasNodeConfigOf(pool *api.KilnPool) bool {
	return slices.ContainsFunc(c.docs, func(doc api.Document) bool {
		node, isNode := doc.Object.(*api.NodeConfig)
		return isNode && node.Pool == pool.Name
	})
}

// containerdsOf returns the version that a pool pins, or else those of the Images. The pool may be nil.
func (c *settingsCheck) containerdsOf(pool *api.KilnPool) (found []string) {
	if pool != nil && pool.Spec.Components[api.Containerd].Version != "" {
		return []string{pool.Spec.Components[api.Containerd].Version}
	}
	for _, doc := range c.docs {
		if image, isImage := doc.Object.(*api.Image); isImage && image.Components[api.Containerd].Version != "" {
			found = append(found, image.Components[api.Containerd].Version)
		}
	}
	return found
}

// containerd renders for each version. With none, settings that suit only one release line get a warning.
func (c *settingsCheck) containerd(doc api.Document, field string, versions []string, layers ...api.ContainerdSettings) (passed bool) {
	isGuess := versions == nil
	if isGuess {
		versions = anyContainerd
	}
	var found api.Problems
	for _, version := range versions {
		_, err := runtimeconfig.Render(version, runtimeconfig.AnySandbox, layers...)
		if err = cmp.Or(err, runtimeconfig.CheckKeys(version, layers[len(layers)-1])); err != nil {
			cause, remedy, _ := strings.Cut(err.Error(), "; ")
			found = append(found, doc.Problem(field, cause, remedy))
		}
	}
	switch {
	case found == nil:
	case isGuess && len(found) < len(versions):
		c.warnings = append(c.warnings, found[0])
	default:
		c.problems = append(c.problems, found[0])
		return false
	}
	return true
}

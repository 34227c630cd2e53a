// Package cloud asks a cloud's metadata service what this machine is, and for a proof of it.
package cloud

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

const azureAssetTag = "7783-7084-3265-9085-8269-3286-77"

// Learn puts the instance in the journal. A node that has joined asks once in each boot: a stopped machine may come back as another type.
func Learn(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	platform, err := find(m, config.Cloud)
	if err != nil {
		return err
	}
	if platform == "" {
		j.Instance = nil
		return nil
	}
	known := j.Instance
	if known != nil && j.Member != nil && known.Cloud == platform && known.Boot == j.Boot {
		return nil
	}
	s, read := newService(platform, config), readAWS
	if platform == api.Azure {
		read = readAzure
	}
	if j.Member != nil {
		s.patience = rebootPatience
	}
	instance, err := read(ctx, s)
	if err != nil && j.Member != nil && ctx.Err() == nil {
		slog.Warn(err.Error() + "; the node has joined, and goes on with what it knew")
		return nil
	} else if err != nil {
		return fmt.Errorf("%w; check that the metadata service is on, or set `cloud: none`", err)
	}
	// A Node's providerID cannot change.
	if known != nil && j.Member != nil {
		instance.ProviderID = known.ProviderID
	}
	instance.Cloud, instance.Boot, j.Instance = platform, j.Boot, &instance
	return nil
}

// find reads DMI, and probes no address. It returns "" off cloud.
func find(m *machine.Machine, configured string) (api.Platform, error) {
	dmi := func(field string) string {
		value, _ := m.ReadFile("/sys/class/dmi/id/" + field) // a machine may have no DMI
		return strings.TrimSpace(string(value))
	}
	var found string
	switch {
	case configured == "none":
		return "", nil
	case dmi("sys_vendor") == "Amazon EC2" || strings.HasSuffix(dmi("product_version"), ".amazon"):
		found = "aws"
	case dmi("chassis_asset_tag") == azureAssetTag:
		found = "azure"
	}
	if found != "" && configured != "" && configured != found {
		return "", exit.Refuse("the NodeConfig says `cloud: %s`, and this is an %s machine; correct it, or leave it out", configured, found)
	}
	return api.Platform(cmp.Or(configured, found)), nil
}

// maxLabels is what a KilnNode holds.
const maxLabels = 128

// Labels adds an instance's labels to a config's, which win.
func Labels(instance *journal.Instance, configured map[string]string) map[string]string {
	if instance == nil {
		return configured
	}
	labels := map[string]string{}
	maps.Copy(labels, configured)
	for _, label := range [][2]string{{corev1.LabelTopologyZone, instance.Zone}, {corev1.LabelTopologyRegion, instance.Region}, {corev1.LabelInstanceTypeStable, instance.Type}} {
		key, value := label[0], label[1]
		if _, set := labels[key]; !set && value != "" && validation.IsValidLabelValue(value) == nil && len(labels) < maxLabels {
			labels[key] = value
		}
	}
	return labels
}

// Prove completes p. It adds nothing on an EC2 instance that has no role.
func Prove(ctx context.Context, config *api.NodeConfig, instance *journal.Instance, p *proof.Proof, binding string) (err error) {
	if s := newService(instance.Cloud, config); instance.Cloud == api.Azure {
		p.Azure, err = proveAzure(ctx, s, binding)
	} else {
		p.AWS, err = proveAWS(ctx, s, instance.Region, binding)
	}
	if err != nil {
		return fmt.Errorf("proving this machine's identity: %w; check that the metadata service is on", err)
	}
	return nil
}

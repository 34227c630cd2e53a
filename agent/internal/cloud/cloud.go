// Package cloud asks a cloud's metadata service what this machine is, and for a proof of it.
package cloud

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/aws"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/azure"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Cloud is all that the agent needs to know of one. Each has a folder of its own, and an entry in clouds.
type Cloud interface {
	Name() api.Cloud
	// Recognizes tells from the machine's DMI fields whether it is one of this cloud's.
	Recognizes(dmi func(field string) string) bool
	// Describe names the machine as the cloud's controller manager does.
	Describe(ctx context.Context, service *metadata.Service) (journal.Instance, error)
	// Prove adds the cloud's signature over binding to p.
	Prove(ctx context.Context, service *metadata.Service, instance *journal.Instance, p *proof.Proof, binding string) error
	// CNIAttachesNICs is true if a NIC that comes after the join is a CNI's to set up.
	CNIAttachesNICs() bool
}

var clouds = []Cloud{aws.Cloud{}, azure.Cloud{}}

// named returns nil for a cloud that the agent does not know.
func named(name api.Cloud) Cloud {
	for _, c := range clouds {
		if c.Name() == name {
			return c
		}
	}
	return nil
}

// CNIAttachesNICs asks the instance's cloud. It is false off cloud.
func CNIAttachesNICs(instance *journal.Instance) bool {
	return instance != nil && named(instance.Cloud) != nil && named(instance.Cloud).CNIAttachesNICs()
}

// Learn puts the instance in the journal. A node that has joined asks once in each boot: a stopped machine may come back as another type.
func Learn(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	cloud, err := find(m, config.Cloud)
	if err != nil {
		return err
	}
	if cloud == nil {
		j.Instance = nil
		return nil
	}
	known := j.Instance
	if known != nil && j.Member != nil && known.Cloud == cloud.Name() && known.Boot == j.Boot {
		return nil
	}
	s := metadata.New(m, config)
	if j.Member != nil {
		s = metadata.Briefly(m, config)
	}
	instance, err := cloud.Describe(ctx, s)
	if err != nil && j.Member != nil && ctx.Err() == nil {
		slog.Warn(err.Error() + "; the node has joined, and goes on with what it knew")
		return nil
	} else if err != nil {
		return fmt.Errorf("%w; check that the metadata service is on, or set `cloud: none`", err)
	}
	// A Node's providerID cannot change.
	if known != nil && j.Member != nil {
		instance.ProviderID, instance.EKS = known.ProviderID, known.EKS
	}
	instance.Cloud, instance.Boot, j.Instance = cloud.Name(), j.Boot, &instance
	return nil
}

// Is reports whether DMI shows the machine to be one of that cloud's.
func Is(m *machine.Machine, name api.Cloud) bool {
	found, _ := find(m, "") // only a configured cloud can be refused
	return found != nil && found.Name() == name
}

// find reads DMI, and probes no address. It returns nil off cloud.
func find(m *machine.Machine, configured api.Cloud) (Cloud, error) {
	dmi := func(field string) string {
		value, _ := m.ReadFile("/sys/class/dmi/id/" + field) // a machine may have no DMI
		return strings.TrimSpace(string(value))
	}
	if configured == api.CloudNone {
		return nil, nil
	}
	for _, found := range clouds {
		if !found.Recognizes(dmi) {
			continue
		}
		if configured != "" && configured != found.Name() {
			return nil, exit.Refuse("the NodeConfig says `cloud: %s`, and this is an %s machine; correct it, or leave it out", configured,
				found.Name())
		}
		return found, nil
	}
	return named(configured), nil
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
	for _, label := range [][2]string{
		{corev1.LabelTopologyZone, instance.Zone}, {corev1.LabelTopologyRegion, instance.Region},
		{corev1.LabelInstanceTypeStable, instance.Type},
	} {
		key, value := label[0], label[1]
		if _, set := labels[key]; !set && value != "" && validation.IsValidLabelValue(value) == nil && len(labels) < maxLabels {
			labels[key] = value
		}
	}
	return labels
}

// Prove completes p, if the instance has anything to prove itself with.
func Prove(
	ctx context.Context, m *machine.Machine, config *api.NodeConfig, instance *journal.Instance, p *proof.Proof, binding string,
) error {
	if err := named(instance.Cloud).Prove(ctx, metadata.New(m, config), instance, p, binding); err != nil {
		return fmt.Errorf("proving this machine's identity: %w; check that the metadata service is on", err)
	}
	return nil
}

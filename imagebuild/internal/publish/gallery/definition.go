package gallery

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

const (
	controllers = "DiskControllerTypes"
	accelerated = "IsAcceleratedNetworkSupported"
	security    = "SecurityType"
)

func (j job) architecture() armcompute.Architecture {
	if j.disk.Image.Arch == api.ARM64 {
		return armcompute.ArchitectureArm64
	}
	return armcompute.ArchitectureX64
}

// features rests on verification, which has found the drivers for both controllers.
func (j job) features() []*armcompute.GalleryImageFeature {
	features := []*armcompute.GalleryImageFeature{{Name: new(controllers), Value: new("SCSI,NVMe")}}
	if j.disk.Accelerated {
		features = append(features, &armcompute.GalleryImageFeature{Name: new(accelerated), Value: new("True")})
	}
	if j.disk.SecureBoot {
		features = append(features, &armcompute.GalleryImageFeature{Name: new(security), Value: new("TrustedLaunchSupported")})
	}
	return features
}

// ensureDefinition makes the definition unless it is there, and reads it back. It never changes one: its other versions rest on it.
func (p *publisher) ensureDefinition(ctx context.Context) (armcompute.GalleryImage, error) {
	var found armcompute.GalleryImagesClientGetResponse
	read := func() (bool, error) {
		var err error
		found, err = p.definitions.Get(ctx, p.job.ResourceGroup, p.job.Gallery, p.Definition, nil)
		return !busy(value(value(found.Properties).ProvisioningState)), err
	}
	err := publish.Await(ctx, slowest, read)
	if azureapi.Missing(err) ||
		err == nil && value(value(found.Properties).ProvisioningState) == armcompute.GalleryProvisioningStateFailed {
		if err = p.createDefinition(ctx); err == nil {
			_, err = read()
		}
	}
	if err != nil {
		return found.GalleryImage, fmt.Errorf("making the definition %s: %w", p.Definition, err)
	}
	return found.GalleryImage, p.checkDefinition(value(found.Properties))
}

func busy(state armcompute.GalleryProvisioningState) bool {
	return state != armcompute.GalleryProvisioningStateSucceeded && state != armcompute.GalleryProvisioningStateFailed &&
		state != "Canceled"
}

func (p *publisher) createDefinition(ctx context.Context) error {
	return finish(ctx, func() (*runtime.Poller[armcompute.GalleryImagesClientCreateOrUpdateResponse], error) {
		return p.definitions.BeginCreateOrUpdate(ctx, p.job.ResourceGroup, p.job.Gallery, p.Definition, armcompute.GalleryImage{
			Location: &p.location, Tags: pointers(p.tags, publish.DigestTag),
			Properties: &armcompute.GalleryImageProperties{
				// A gallery takes each identifier once.
				Identifier: &armcompute.GalleryImageIdentifier{
					Publisher: new("nodekiln"), Offer: new(strings.TrimRight(fmt.Sprintf("%.64s", p.Definition), ".")),
					SKU: new(string(p.disk.Image.Arch)),
				},
				OSType: new(armcompute.OperatingSystemTypesLinux), OSState: new(armcompute.OperatingSystemStateTypesGeneralized),
				HyperVGeneration: new(armcompute.HyperVGenerationV2), Architecture: new(p.architecture()), Features: p.features(),
			},
		}, nil)
	})
}

func feature(features []*armcompute.GalleryImageFeature, name string) string {
	for _, f := range features {
		if strings.EqualFold(value(f.Name), name) {
			return strings.ToLower(value(f.Value))
		}
	}
	return ""
}

// checkDefinition refuses one that promises what the disk cannot keep, and warns of one that offers less.
func (p *publisher) checkDefinition(d armcompute.GalleryImageProperties) error {
	var wrong []string
	for what, bad := range map[string]bool{
		"is not for generalized Linux": value(d.OSType) != armcompute.OperatingSystemTypesLinux ||
			value(d.OSState) != armcompute.OperatingSystemStateTypesGeneralized,

		"is not of generation V2":     value(d.HyperVGeneration) != armcompute.HyperVGenerationV2,
		"is for another architecture": strings.EqualFold(string(value(d.Architecture)), "Arm64") != (p.disk.Image.Arch == api.ARM64),

		"offers accelerated networking, with no driver here": feature(d.Features, accelerated) == "true" && !p.disk.Accelerated,

		"offers Secure Boot, with no signed loader here": strings.Contains(feature(d.Features, security), "trustedlaunch") &&
			!p.disk.SecureBoot,
	} {
		if bad {
			wrong = append(wrong, what)
		}
	}
	slices.Sort(wrong)
	if wrong != nil {
		return exit.Refuse("the definition %s %s; give another --definition", p.Definition, strings.Join(wrong, ", and "))
	}
	for _, want := range p.features() {
		// NVMe is what the list of controllers adds.
		word := strings.TrimPrefix(strings.TrimSuffix(strings.ToLower(value(want.Value)), "supported"), "scsi,")
		if !strings.Contains(feature(d.Features, value(want.Name)), word) {
			fmt.Fprintf(p.Progress,
				"warning: the definition %s lacks %s=%s, which this disk supports; give another --definition to get it\n", p.Definition,
				value(want.Name), value(want.Value))
		}
	}
	return nil
}

func pointers(tags map[string]string, except string) map[string]*string {
	all := map[string]*string{}
	for key, text := range tags {
		if key != except {
			all[key] = &text
		}
	}
	return all
}

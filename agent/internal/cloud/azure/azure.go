// Package azure is what the agent knows of Azure.
package azure

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

const apiVersion = "?api-version=2021-02-01"

// Cloud is Azure. Its methods are documented on cloud.Cloud.
type Cloud struct{}

// Name is that of a NodeConfig's `cloud`.
func (Cloud) Name() api.Cloud { return api.CloudAzure }

// Recognizes goes by the asset tag, since other machines under Hyper-V have the same vendor.
func (Cloud) Recognizes(dmi func(field string) string) bool {
	return dmi("chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77"
}

// CNIAttachesNICs is false: Azure's CNI adds addresses to the NIC that is there.
func (Cloud) CNIAttachesNICs() bool { return false }

type compute struct {
	ResourceID, Location, Zone, PlatformFaultDomain, VMSize, AzEnvironment string

	OSProfile struct{ ComputerName string }
}

var resourceID = regexp.MustCompile(`(?i)^/subscriptions/([^/]+)/resourceGroups/([^/]+)(/providers/.+)$`)

func readCompute(ctx context.Context, s *metadata.Service) (compute, error) {
	return getJSON[compute](ctx, s, "/metadata/instance/compute"+apiVersion)
}

// Describe reads the machine's compute metadata.
func (Cloud) Describe(ctx context.Context, s *metadata.Service) (journal.Instance, error) {
	vm, err := readCompute(ctx, s)
	if err != nil {
		return journal.Instance{}, err
	}
	parts := resourceID.FindStringSubmatch(vm.ResourceID)
	if parts == nil || vm.OSProfile.ComputerName == "" {
		return journal.Instance{}, errors.New("the metadata has no resourceId or no computerName")
	}
	region, zone := strings.ToLower(vm.Location), vm.PlatformFaultDomain
	if vm.Zone != "" {
		zone = region + "-" + vm.Zone
	}
	return journal.Instance{
		Name: strings.ToLower(vm.OSProfile.ComputerName), Region: region, Zone: zone, Type: vm.VMSize, Environment: vm.AzEnvironment,
		// The cloud's controller keeps the case of the names after the group's.
		ProviderID: "azure:///subscriptions/" + strings.ToLower(parts[1]) + "/resourceGroups/" + strings.ToLower(parts[2]) + parts[3],
	}, nil
}

// Prove adds an attested document.
func (Cloud) Prove(ctx context.Context, s *metadata.Service, _ *journal.Instance, p *proof.Proof, binding string) error {
	vm, err := readCompute(ctx, s)
	if err != nil {
		return err
	}
	attested, err := getJSON[struct{ Signature []byte }](ctx, s, "/metadata/attested/document"+apiVersion+"&nonce="+proof.Nonce(binding))
	if err != nil {
		return err
	}
	p.Azure = &proof.Azure{ResourceID: vm.ResourceID, Document: attested.Signature}
	return nil
}

func getJSON[T any](ctx context.Context, s *metadata.Service, path string) (value T, err error) {
	text, err := s.Retry(ctx, path, func() (string, error) { return s.Call(ctx, http.MethodGet, path, "Metadata", "true") })
	if err != nil {
		return value, err
	}
	return metadata.Decode[T](s, api.CloudAzure, path, text)
}

package cloud

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

const azureVersion = "?api-version=2021-02-01"

type compute struct {
	ResourceID, Location, Zone, PlatformFaultDomain, VMSize, AzEnvironment string

	OSProfile struct{ ComputerName string }
}

var resourceID = regexp.MustCompile(`(?i)^/subscriptions/([^/]+)/resourceGroups/([^/]+)(/providers/.+)$`)

func readCompute(ctx context.Context, s *service) (compute, error) {
	return getJSON[compute](ctx, s, "/metadata/instance/compute"+azureVersion)
}

func readAzure(ctx context.Context, s *service) (journal.Instance, error) {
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

func proveAzure(ctx context.Context, s *service, binding string) (*proof.Azure, error) {
	vm, err := readCompute(ctx, s)
	if err != nil {
		return nil, err
	}
	attested, err := getJSON[struct{ Signature []byte }](ctx, s, "/metadata/attested/document"+azureVersion+"&nonce="+proof.Nonce(binding))
	if err != nil {
		return nil, err
	}
	return &proof.Azure{ResourceID: vm.ResourceID, Document: attested.Signature}, nil
}

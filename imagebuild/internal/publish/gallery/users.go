package gallery

import (
	"context"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

// users maps the id of a version, in lower case, to one thing that uses it. A definition's id stands for its latest version.
type users map[string]string

func (u users) add(image *armcompute.ImageReference, user string) {
	id := strings.TrimSuffix(strings.ToLower(value(value(image).ID)), "/versions/latest")
	if exact := value(value(image).ExactVersion); exact != "" && !strings.Contains(id, "/versions/") {
		u[id+"/versions/"+exact] = user
	}
	u[id] = user
}

// users fails if any list is incomplete.
func (c *client) users(ctx context.Context, subscriptions []string) (users, error) {
	found := users{}
	for _, subscription := range subscriptions {
		factory, err := armcompute.NewClientFactory(subscription, c.connection.Credential, c.connection.ARM())
		if err != nil {
			return nil, err
		}
		machines, err := collect(ctx, "the machines of "+subscription, factory.NewVirtualMachinesClient().NewListAllPager(nil),
			func(page armcompute.VirtualMachinesClientListAllResponse) []*armcompute.VirtualMachine {
				return page.Value
			})
		if err != nil {
			return nil, err
		}
		for _, vm := range machines {
			found.add(value(value(vm.Properties).StorageProfile).ImageReference, "machine "+value(vm.Name))
		}
		sets, err := collect(ctx, "the scale sets of "+subscription, factory.NewVirtualMachineScaleSetsClient().NewListAllPager(nil),
			func(page armcompute.VirtualMachineScaleSetsClientListAllResponse) []*armcompute.VirtualMachineScaleSet {
				return page.Value
			})
		if err != nil {
			return nil, err
		}
		for _, set := range sets {
			if err := found.addSet(ctx, factory.NewVirtualMachineScaleSetVMsClient(), set); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// addSet also reads a uniform set's machines, which may still run an earlier model. A flexible set's are plain machines.
func (u users) addSet(
	ctx context.Context, client *armcompute.VirtualMachineScaleSetVMsClient, set *armcompute.VirtualMachineScaleSet,
) error {
	name, properties := value(set.Name), value(set.Properties)
	u.add(value(value(properties.VirtualMachineProfile).StorageProfile).ImageReference, "scale set "+name)
	if value(properties.OrchestrationMode) == armcompute.OrchestrationModeFlexible {
		return nil
	}
	id, err := arm.ParseResourceID(value(set.ID))
	if err != nil {
		return fmt.Errorf("reading the id of scale set %s: %w", name, err)
	}
	machines, err := collect(ctx, "the machines of scale set "+name, client.NewListPager(id.ResourceGroupName, name, nil),
		func(page armcompute.VirtualMachineScaleSetVMsClientListResponse) []*armcompute.VirtualMachineScaleSetVM {
			return page.Value
		})
	for _, vm := range machines {
		u.add(value(value(vm.Properties).StorageProfile).ImageReference, "machine "+value(vm.Name))
	}
	return err
}

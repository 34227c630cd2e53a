// Package azure checks the proofs of Azure's machines.
package azure

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

const (
	computeVersion = "2024-07-01"
	// networkVersion is the one that also serves the NICs of a uniform scale set.
	networkVersion = "2018-10-01"
)

// machineID captures the subscription, the group and, in a uniform scale set, the set.
var machineID = regexp.MustCompile(`(?i)^/subscriptions/([0-9a-f-]{36})/resourceGroups/([^/]{1,90})` +
	`/providers/Microsoft\.Compute/(?:virtualMachineScaleSets/(\w[\w.-]{0,79})/)?virtualMachines/\w[\w.-]{0,99}$`)

// Cloud is an identity.Cloud. Its zero value is ready.
type Cloud struct {
	issuers issuers

	once       sync.Once
	connection azureapi.Connection
	err        error
}

type reference struct{ ID string }

type azureVM struct {
	ID         string
	Properties struct {
		VMID      string
		OSProfile struct{ ComputerName string }
		// VirtualMachineScaleSet is set in a flexible scale set.
		VirtualMachineScaleSet reference
		NetworkProfile         struct{ NetworkInterfaces []reference }
	}
}

// Made looks for an attested document.
func (*Cloud) Made(p proof.Proof) bool { return p.Azure != nil }

// IsListed looks at spec.members.azure.
func (*Cloud) IsListed(members api.Members) bool { return len(members.Azure) > 0 }

// Has knows a resource id.
func (*Cloud) Has(instance string) bool { return strings.HasPrefix(instance, "/") }

func (c *Cloud) connect() error {
	c.once.Do(func() { c.connection, c.err = azureapi.Connect() })
	return c.err
}

// Check verifies the attested document, and looks up the machine that the proof names.
func (c *Cloud) Check(ctx context.Context, whole proof.Proof, binding string, all api.Members) (identity.Machine, error) {
	p, members := *whole.Azure, all.Azure
	if err := c.connect(); err != nil {
		return identity.Machine{}, err
	}
	document, err := c.issuers.read(ctx, p.Document, binding, c.connection.Signer)
	if err != nil {
		return identity.Machine{}, err
	}
	parts := machineID.FindStringSubmatch(p.ResourceID)
	if parts == nil || !strings.EqualFold(parts[1], document.SubscriptionID) {
		return identity.Machine{},
			identity.Refuse("the proof names no machine of its own subscription; let nodekiln-agent make the request")
	}
	hasGroup := func(m api.AzureMember) bool {
		return strings.EqualFold(m.Subscription, parts[1]) && strings.EqualFold(m.ResourceGroup, parts[2])
	}
	if !slices.ContainsFunc(members, hasGroup) {
		return identity.Machine{},
			identity.Refuse("%s is in no member's subscription and resource group; add those to spec.members.azure", p.ResourceID)
	}
	vm, err := read[azureVM](ctx, c, p.ResourceID, computeVersion)
	if err != nil {
		return identity.Machine{}, err
	}
	if !strings.EqualFold(vm.ID, p.ResourceID) || !strings.EqualFold(vm.Properties.VMID, document.VMID) {
		return identity.Machine{},
			identity.Refuse("the attested document is not that of %s; let nodekiln-agent make the request", p.ResourceID)
	}
	machine := c.machine(vm)
	machine.FitIn = func(members api.Members) (fit identity.Fit) {
		for _, m := range members.Azure {
			if hasGroup(m) && m.ScaleSet == "" {
				fit = identity.BroadFit
			} else if hasGroup(m) && (strings.EqualFold(m.ScaleSet, parts[3]) || vm.isInFlexibleSet(m)) {
				return identity.NarrowFit
			}
		}
		return fit
	}
	if machine.FitIn(all) == identity.NoFit {
		return identity.Machine{}, identity.Refuse("%s is in no member's scale set; add its own to spec.members.azure", p.ResourceID)
	}
	return machine, nil
}

func (vm azureVM) isInFlexibleSet(m api.AzureMember) bool {
	return strings.EqualFold(vm.Properties.VirtualMachineScaleSet.ID, "/subscriptions/"+m.Subscription+"/resourceGroups/"+m.ResourceGroup+
		"/providers/Microsoft.Compute/virtualMachineScaleSets/"+m.ScaleSet)
}

// Find asks the Resource Manager.
func (c *Cloud) Find(ctx context.Context, known api.Identity) (identity.Machine, error) {
	if err := c.connect(); err != nil {
		return identity.Machine{}, err
	}
	vm, err := read[azureVM](ctx, c, known.Instance, computeVersion)
	if errors.Is(err, errMissing) || err == nil && vm.Properties.VMID != "" && !strings.EqualFold(vm.Properties.VMID, known.VMID) {
		return identity.Machine{}, identity.ErrGone
	}
	return c.machine(vm), err
}

func (c *Cloud) machine(vm azureVM) identity.Machine {
	names := []string{strings.ToLower(vm.Properties.OSProfile.ComputerName)}
	return identity.Machine{ID: strings.ToLower(vm.ID), VMID: strings.ToLower(vm.Properties.VMID), Names: names,
		ServesAs: func(ctx context.Context) ([]string, []netip.Addr, error) {
			addresses, err := c.addresses(ctx, vm.Properties.NetworkProfile.NetworkInterfaces)
			return names, identity.ParseAddresses(addresses), err
		}}
}

type azureNIC struct {
	Properties struct {
		IPConfigurations []struct {
			Properties struct {
				PrivateIPAddress string
				PublicIPAddress  reference
			}
		}
	}
}

func (c *Cloud) addresses(ctx context.Context, nics []reference) (all []string, err error) {
	for _, id := range nics {
		nic, err := read[azureNIC](ctx, c, id.ID, networkVersion)
		if err != nil {
			return nil, err
		}
		for _, ip := range nic.Properties.IPConfigurations {
			all = append(all, ip.Properties.PrivateIPAddress)
			if ip.Properties.PublicIPAddress.ID != "" {
				public, err := read[struct{ Properties struct{ IPAddress string } }](ctx, c, ip.Properties.PublicIPAddress.ID,
					networkVersion)
				if err != nil {
					return nil, err
				}
				all = append(all, public.Properties.IPAddress)
			}
		}
	}
	return all, nil
}

var errMissing = errors.New("ARM does not list")

func read[T any](ctx context.Context, c *Cloud, id, version string) (T, error) {
	value, err := azureapi.Get[T](ctx, c.connection, id, version)
	if azureapi.Missing(err) {
		return value, fmt.Errorf("%w %s", errMissing, id)
	} else if err != nil {
		return value, fmt.Errorf("looking up %s: %s", id, azureapi.Brief(err))
	}
	return value, nil
}

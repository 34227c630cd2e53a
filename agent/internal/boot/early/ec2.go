package early

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/aws"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// oneNIC is what cloud-init writes for an instance with one NIC and one IPv4 address, less the name that the link has anyway.
const oneNIC = `network:
  version: 2
  ethernets:
    %s:
      match: {macaddress: %q}
      dhcp4: true
      dhcp6: %t
`

// readEC2 borrows an address to reach the metadata service, as cloud-init does.
func readEC2(ctx context.Context, m *machine.Machine, s settings) (instance, error) {
	service := metadata.New(m, &api.NodeConfig{MetadataURL: s.metadataURL})
	service.Patience = 2 * time.Second
	if !cloud.Is(m, api.CloudAWS) || service.Address().To4() == nil {
		return instance{}, errors.New("this is no EC2 instance with a metadata service on IPv4")
	}
	links, err := m.Network.LinkList()
	if err != nil {
		return instance{}, fmt.Errorf("listing the links: %w", err)
	}
	first := slices.IndexFunc(links, func(link netlink.Link) bool {
		return link.Type() == "device" && link.Attrs().Flags&net.FlagLoopback == 0
	})
	if first < 0 {
		return instance{}, errors.New("the machine has no NIC yet")
	}
	nic := links[first].Attrs()
	release, err := m.Network.Lease(ctx, links[first], service.Address())
	if err != nil {
		return instance{}, err
	}
	launch, err := aws.ReadLaunch(ctx, service, nic.HardwareAddr.String())
	if err := errors.Join(err, release()); err != nil {
		return instance{}, err
	}
	if launch.HasInstanceStore {
		return instance{}, errors.New("the instance maps a disk for it to mount")
	}
	found := instance{id: launch.InstanceID, hostname: launch.Hostname, userData: launch.UserData}
	if launch.NICs == 1 && launch.Addresses == 1 {
		found.netplan = fmt.Appendf(nil, oneNIC, nic.Name, nic.HardwareAddr, launch.HasIPv6)
	} else {
		found.oddNetwork = errors.New("the instance does not have one NIC with one IPv4 address")
	}
	return found, nil
}

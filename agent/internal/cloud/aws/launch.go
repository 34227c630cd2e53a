package aws

import (
	"context"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
)

// Launch is what cloud-init would set a new instance up from.
type Launch struct {
	InstanceID, Hostname string
	UserData             []byte
	// NICs and Addresses count the instance's NICs, and the IPv4 addresses of the one that was asked for.
	NICs, Addresses int
	HasIPv6         bool
	// HasInstanceStore is true if the instance maps a disk that cloud-init would mount, or swap to.
	HasInstanceStore bool
}

// ReadLaunch takes the MAC of one of the instance's NICs.
func ReadLaunch(ctx context.Context, service *metadata.Service, mac string) (Launch, error) {
	var failure error
	s := &session{Service: service}
	get := func(path string, key presence) (text string) {
		if failure == nil {
			text, failure = s.get(ctx, "/latest/"+path, key)
		}
		return text
	}
	const nics = "meta-data/network/interfaces/macs/"
	disks := get("meta-data/block-device-mapping/", optional)
	launch := Launch{
		InstanceID:       get("meta-data/instance-id", required),
		Hostname:         get("meta-data/local-hostname", required),
		UserData:         []byte(get("user-data", optional)),
		NICs:             len(strings.Fields(get(nics, required))),
		Addresses:        len(strings.Fields(get(nics+mac+"/local-ipv4s", optional))),
		HasIPv6:          get(nics+mac+"/ipv6s", optional) != "",
		HasInstanceStore: strings.Contains(disks, "ephemeral") || strings.Contains(disks, "swap"),
	}
	return launch, failure
}

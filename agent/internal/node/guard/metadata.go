package guard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

var metadataTable = &nftables.Table{Family: nftables.TableFamilyINet, Name: "nodekiln_metadata"}

// A pod's packets are forwarded or, for a service on the node itself, come in on its link. The node's own pass neither way.
// Both hooks come after NAT, so a proxy that hands each pod a role of its own goes on working.
var metadataChains = []*nftables.Chain{
	chain(metadataTable, "forward", nftables.ChainHookForward, -10),
	chain(metadataTable, "input", nftables.ChainHookInput, -10),
}

// cloudServices are the metadata service, its IPv6 address on AWS, and Azure's WireServer. The DNS at those addresses stays open.
var cloudServices = []string{"169.254.169.254:80", "[fd00:ec2::254]:80", "168.63.129.16:80", "168.63.129.16:32526"}

// EnforceMetadata keeps pods from the metadata service, or lets them through. byDefault decides where the config does not.
func EnforceMetadata(ctx context.Context, m *machine.Machine, config *api.NodeConfig, byDefault bool) error {
	if config.MetadataAccess == api.MetadataPods || config.MetadataAccess == "" && !byDefault {
		return RemoveMetadataBlock(m)
	}
	found, err := readChains(m, metadataTable.Name, metadataChains)
	if err != nil {
		return fmt.Errorf("reading the packet filter: %w; run as root", err)
	}
	want := metadataRules(ctx, config.MetadataURL, found.comments[0])
	if found.hasRules(want) {
		return nil
	}
	conn := m.Network.Filter()
	replaceTable(conn, metadataTable)
	for _, c := range metadataChains {
		addChain(conn, c, want)
	}
	if err := m.Do("installed the nftables table "+metadataTable.Name, conn.Flush); err != nil {
		return fmt.Errorf("keeping pods from the metadata service: %w; use a kernel with nftables' reject, or set `metadataAccess: Pods`",
			err)
	}
	return nil
}

// RemoveMetadataBlock lets pods through.
func RemoveMetadataBlock(m *machine.Machine) error { return removeTables(m, metadataTable.Name) }

// MetadataBlocked asks the kernel.
func MetadataBlocked(m *machine.Machine) bool {
	found, err := readChains(m, metadataTable.Name, metadataChains)
	return err == nil && len(found.comments[0]) > len(cloudServices)
}

// metadataRules keeps what a metadataURL resolved to in the rules that are installed, since a resolver may fail or rotate its answers.
func metadataRules(ctx context.Context, metadataURL string, installed []string) []rule {
	list := []rule{{"loopback", acceptFrom(loopbackIndex)}}
	for _, service := range cloudServices {
		list = append(list, rule{service, reject(netip.MustParseAddrPort(service))})
	}
	address, err := url.Parse(metadataURL)
	if err != nil || address.Host == "" {
		return list
	}
	services := resolve(ctx, address)
	for _, comment := range installed {
		if service, ok := strings.CutSuffix(comment, metadataComment(address)); ok {
			if parsed, err := netip.ParseAddrPort(service); err == nil {
				services = append(services, parsed)
			}
		}
	}
	slices.SortFunc(services, netip.AddrPort.Compare)
	for _, service := range slices.Compact(services) {
		list = append(list, rule{service.String() + metadataComment(address), reject(service)})
	}
	return list
}

func metadataComment(address *url.URL) string { return fmt.Sprintf(" is %.80s", address.Host) }

func resolve(ctx context.Context, address *url.URL) (services []netip.AddrPort) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	port, errPort := net.DefaultResolver.LookupPort(ctx, "tcp", cmp.Or(address.Port(), address.Scheme))
	hosts, errHost := net.DefaultResolver.LookupNetIP(ctx, "ip", address.Hostname())
	if err := cmp.Or(errPort, errHost); err != nil {
		slog.Debug("looking up the metadataURL: " + err.Error()) // the daemon tries again, and doctor names a resolver that fails
		return nil
	}
	for _, host := range hosts {
		services = append(services, netip.AddrPortFrom(host.Unmap().WithZone(""), uint16(port)))
	}
	return services
}

// reject answers at once, so that an SDK in a pod does not wait for its timeout.
func reject(service netip.AddrPort) []expr.Any {
	family, offset := byte(unix.NFPROTO_IPV4), uint32(16)
	if service.Addr().Is6() {
		family, offset = unix.NFPROTO_IPV6, 24
	}
	destination := service.Addr().AsSlice()
	return []expr.Any{
		meta(expr.MetaKeyNFPROTO), equals(family),
		load(expr.PayloadBaseNetworkHeader, offset, uint32(len(destination))), equals(destination...),
		meta(expr.MetaKeyL4PROTO), equals(unix.IPPROTO_TCP),
		load(expr.PayloadBaseTransportHeader, 2, 2), equals(binaryutil.BigEndian.PutUint16(service.Port())...),
		&expr.Counter{}, &expr.Reject{Type: unix.NFT_REJECT_TCP_RST},
	}
}

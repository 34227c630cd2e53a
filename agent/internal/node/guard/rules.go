package guard

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const tableName = "nodekiln_guard"

var (
	inetTable   = &nftables.Table{Family: nftables.TableFamilyINet, Name: tableName}
	bridgeTable = &nftables.Table{Family: nftables.TableFamilyBridge, Name: tableName}
	netdevTable = &nftables.Table{Family: nftables.TableFamilyNetdev, Name: tableName}
)

// chains all hold rules with the same comments.
var chains = []*nftables.Chain{
	// Before conntrack reassembles fragments, at -400.
	chain(inetTable, "prerouting", nftables.ChainHookPrerouting, -450),
	// After that, and before any raw socket.
	chain(inetTable, "input", nftables.ChainHookInput, -450),
	// From one port of a bridge to another.
	chain(bridgeTable, "prerouting", nftables.ChainHookPrerouting, -450),
}

func chain(table *nftables.Table, name string, hook *nftables.ChainHook, priority nftables.ChainPriority) *nftables.Chain {
	return &nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: &priority}
}

// rule's comment says all that it does, so that comments tell whether a chain is current.
type rule struct {
	comment string
	exprs   []expr.Any
}

const (
	loopbackIndex = 1
	uplinkComment = "uplink %d %s"
	sharedComment = " from a NIC"
	// fromNIC marks an advertisement on its way from a NIC to a link that pods send to as well.
	// A pod's own mark does not leave its namespace.
	fromNIC = 0x6e6b0001

	routerAdvertisement = 134
	redirect            = 137
)

var accept = &expr.Verdict{Kind: expr.VerdictAccept}

func from(index int) []expr.Any {
	return []expr.Any{meta(expr.MetaKeyIIF), equals(binaryutil.NativeEndian.PutUint32(uint32(index))...)}
}

func acceptFrom(index int) []expr.Any { return append(from(index), accept) }

// isICMP relies on l4proto, which walks the extension headers.
func isICMP(kind byte) []expr.Any {
	return []expr.Any{meta(expr.MetaKeyL4PROTO), equals(unix.IPPROTO_ICMPV6), load(expr.PayloadBaseTransportHeader, 0, 1), equals(kind)}
}

func setMark(mark uint32) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: binaryutil.NativeEndian.PutUint32(mark)},
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1},
	}
}

// entryChains has one for each link by which the outside reaches a shared uplink.
func entryChains(links []link) (entries []*nftables.Chain) {
	for _, l := range links {
		if l.entry {
			c := chain(netdevTable, fmt.Sprintf("entry_%d_%s", l.Attrs().Index, l.Attrs().Name), nftables.ChainHookIngress, -450)
			c.Device = l.Attrs().Name
			entries = append(entries, c)
		}
	}
	return entries
}

func markRules() []rule {
	return []rule{
		{"router advertisement", append(isICMP(routerAdvertisement), setMark(fromNIC)...)},
		{"redirect", append(isICMP(redirect), setMark(fromNIC)...)},
	}
}

// uplinkRule goes by index, which a rename keeps and no later link inherits.
func uplinkRule(l link, c *nftables.Chain) rule {
	r := rule{fmt.Sprintf(uplinkComment, l.Attrs().Index, l.Attrs().Name), acceptFrom(l.Attrs().Index)}
	if !l.shared {
		return r
	}
	r.comment += sharedComment
	// The first hook takes the mark off again, before any rule of a CNI can misread it.
	if c.Hooknum == nftables.ChainHookPrerouting {
		marked := []expr.Any{meta(expr.MetaKeyMARK), equals(binaryutil.NativeEndian.PutUint32(fromNIC)...)}
		r.exprs = slices.Concat(from(l.Attrs().Index), marked, setMark(0), []expr.Any{accept})
	}
	return r
}

func rules(links []link, c *nftables.Chain) []rule {
	drop := func(match ...expr.Any) []expr.Any {
		return append(match, &expr.Counter{}, &expr.Verdict{Kind: expr.VerdictDrop})
	}
	icmp := func(kind byte) []expr.Any { return drop(isICMP(kind)...) }

	list := []rule{{"loopback", acceptFrom(loopbackIndex)}}
	for _, l := range links {
		if l.uplink {
			list = append(list, uplinkRule(l, c))
		}
	}
	// The filter sees through one VLAN tag, but a receiver strips any number of tags of VLAN 0.
	for _, tag := range []uint16{unix.ETH_P_8021Q, unix.ETH_P_8021AD} {
		for _, offset := range []uint32{14, 18} {
			list = append(list, rule{fmt.Sprintf("stacked tag %x, VLAN 0 at %d", tag, offset), drop(
				meta(expr.MetaKeyPROTOCOL), equals(binaryutil.BigEndian.PutUint16(tag)...), load(expr.PayloadBaseLLHeader, offset, 2),
				mask(0x0f, 0xff), equals(0, 0),
			)})
		}
	}
	return append(list,
		rule{
			"not IPv6", []expr.Any{
				meta(expr.MetaKeyPROTOCOL),
				&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binaryutil.BigEndian.PutUint16(unix.ETH_P_IPV6)}, accept,
			},
		},
		rule{"router advertisement", icmp(routerAdvertisement)},
		rule{"redirect", icmp(redirect)},
		// A fragment can hide its type. Only one from a link-local address at hop limit 255 could be a valid advertisement.
		rule{"fragment of neighbour discovery", drop(
			load(expr.PayloadBaseNetworkHeader, 7, 1), equals(255),
			load(expr.PayloadBaseNetworkHeader, 8, 2), mask(0xff, 0xc0), equals(0xfe, 0x80),
			&expr.Exthdr{Op: expr.ExthdrOpIpv6, Type: unix.IPPROTO_FRAGMENT, Flags: unix.NFT_EXTHDR_F_PRESENT, DestRegister: 1, Len: 1},
			equals(1),
		)},
		// Of any other packet, the first fragment has to show the type (RFC 7112).
		// Where it does not, the first of these rules has nothing to load.
		rule{"transport header", []expr.Any{meta(expr.MetaKeyL4PROTO), accept}},
		rule{"first fragment with no transport header", drop(
			&expr.Exthdr{Op: expr.ExthdrOpIpv6, Type: unix.IPPROTO_FRAGMENT, Offset: 2, Len: 2, DestRegister: 1}, mask(0xff, 0xf8),
			equals(0, 0),
		)},
	)
}

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: 1} }

func load(base expr.PayloadBase, offset, length uint32) expr.Any {
	return &expr.Payload{Base: base, Offset: offset, Len: length, DestRegister: 1}
}

func mask(high, low byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 2, Mask: []byte{high, low}, Xor: []byte{0, 0}}
}

func equals(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

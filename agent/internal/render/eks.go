package render

import (
	"fmt"
	"net/netip"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

// eksGates maps a minor release of the kubelet to the gate that EKS turns on one release before Kubernetes does.
var eksGates = map[uint]string{33: "DynamicResourceAllocation", 34: "MutableCSINodeAllocatableCount"}

// OnEKS returns the facts with the settings that nodeadm would give this machine. Karpenter and the autoscaler count on its figures.
func (f Facts) OnEKS(eks api.EKS, maxPods int32, kubelet string) Facts {
	f.DNS = journal.DNS{Servers: []string{tenthAddress(netip.MustParsePrefix(eks.ServiceCIDR)).String()}}
	f.Inherited = api.KubeletSettings{
		"maxPods": fmt.Append(nil, maxPods),
		"kubeReserved": fmt.Appendf(nil, `{"cpu": "%dm", "memory": "%dMi", "ephemeral-storage": "1Gi"}`,
			reservedShare(f.Cloud.Cores*1000, cpuTiers), 11*maxPods+255),
		"evictionHard":        []byte(`{"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"}`),
		"hairpinMode":         []byte(`"hairpin-veth"`),
		"serializeImagePulls": []byte("false"),
		// EKS signs serving certificates, and no node has one as a client.
		"serverTLSBootstrap": []byte("true"),
		"rotateCertificates": []byte("false"),
	}
	if release, err := version.ParseGeneric(kubelet); err == nil && eksGates[release.Minor()] != "" {
		f.Inherited["featureGates"] = fmt.Appendf(nil, `{%q: true}`, eksGates[release.Minor()])
	}
	return f
}

// tenthAddress is where EKS puts its DNS.
func tenthAddress(services netip.Prefix) netip.Addr {
	bytes := services.Addr().AsSlice()
	bytes[len(bytes)-1] = 10
	address, _ := netip.AddrFromSlice(bytes) // it has the length of one
	return address
}

package lab

import "github.com/nodekiln/nodekiln/test/fakecloud"

const (
	// KubeletConfig is where a node keeps the kubelet's configuration.
	KubeletConfig = "/var/lib/kubelet/config.yaml"
	// StatusCommand is the command that describes a node.
	StatusCommand = "nodekiln-agent status"
)

// AzureFlags tell `nodekiln publish` where the stand-in for Azure keeps images.
func AzureFlags() []string {
	return []string{"--resource-group", fakecloud.Group, "--gallery", fakecloud.Gallery, "--storage-account", fakecloud.StorageAccount}
}

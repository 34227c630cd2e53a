package kubelet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func TestProvidersAndAddressesBecomeFlagsAndAResetRemovesThem(t *testing.T) {
	n := booted.New(t, func(n *fakenode.Node) {
		image := fakenode.Image()
		image.Providers = []store.Provider{{Name: api.ACRProvider, MatchImages: []string{"*.azurecr.io"}, Env: map[string]string{"A": "b"}}}
		n.WriteImage(image)
		n.Config.NodeIPs, n.Config.ExternalCloudProvider = []string{"ipv4"}, true
	})
	const providers = "/var/lib/kubelet/credential-providers.json"
	fakenode.Contains(t, n.Read("/var/lib/kubelet/kubeadm-flags.env"), providers, "--cloud-provider=external", "--node-ip=192.0.2.10")
	fakenode.Contains(t, n.Read(providers), "*.azurecr.io", "acr-credential-provider.json", `"value":"b"`)

	n.Write("/var/lib/kubelet/seccomp/ours.json", "")
	n.Must(kubelet.Undo(n.Machine()))
	if n.Has(providers) || kubelet.Configured(n.Machine()) || !n.Has("/var/lib/kubelet/seccomp/ours.json") {
		t.Error("it removed the wrong files")
	}
}

func TestAKubeletIsHealthyOnlyIfItKeepsAnswering(t *testing.T) {
	n := booted.New(t)
	start := n.Clock.Now()
	if err := kubelet.AwaitHealthy(t.Context(), n.Machine(), nil); err != nil || n.Clock.Since(start) < 5*time.Second {
		t.Errorf("got %v after %s", err, n.Clock.Since(start))
	}
	n.Network.HangKubelet()
	fakenode.Contains(t, fmt.Sprint(kubelet.AwaitHealthy(t.Context(), n.Machine(), nil)), "not healthy", "connection refused")
	n.Crash(kubelet.Unit)
	fakenode.Contains(t, fmt.Sprint(kubelet.AwaitHealthy(t.Context(), n.Machine(), nil)), "it exits")
}

func TestEitherShutdownPeriodCounts(t *testing.T) {
	n := fakenode.NewVendor(t)
	for config, want := range map[string]bool{
		"shutdownGracePeriod: 0s": false, "shutdownGracePeriod: 30s": true,
		"shutdownGracePeriodByPodPriority: [{shutdownGracePeriodSeconds: 5}]": true,
	} {
		n.Write("/var/lib/kubelet/config.yaml", config)
		if settings, err := kubelet.ReadSettings(n.Machine()); err != nil || settings.EndsPodsAtShutdown() != want {
			t.Errorf("%s: got %+v, %v", config, settings, err)
		}
	}
}

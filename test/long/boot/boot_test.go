//go:build lab

package boot

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
	"github.com/nodekiln/nodekiln/test/internal/ra"
)

// debian12 has the oldest release with the oldest containerd.
func debian12(image *api.Image) {
	image.Release = "12"
	image.Components[api.Containerd] = api.Component{Version: "1.6.20", URL: "parts/bookworm/containerd.tar.gz"}
}

func TestBootCommand(t *testing.T) {
	boot := func(p lab.Project, args ...string) lab.Result {
		return lab.Finish(p.Offline(append([]string{"boot", "out/qemu-amd64"}, args...)...))
	}
	t.Run("passes a good disk and leaves it unchanged", func(t *testing.T) {
		p := lab.Example(t)
		before := lab.Run("sha256sum", p.Disk().File()).Out(t)
		lab.Contains(t, boot(p).Out(t), "ok  root", "lab, debian 13", "containerd 2.3.7+unknown started a pod sandbox")
		lab.Contains(t, lab.Run("sha256sum", p.Disk().File()).Out(t), before)
		if r := boot(p, "--timeout", "3s"); r.Code != 3 || !strings.Contains(r.Stderr, "no self-check within 3s") {
			t.Errorf("got %+v", r)
		}
	})
	t.Run("fails a disk whose runc is not the pinned one", func(t *testing.T) {
		p := lab.NewProject(t, debian12, func(image *api.Image) {
			image.Components[api.Runc] = api.Component{Version: "1.4.1", URL: "parts/bookworm/runc"}
		})
		p.Build(t)
		r := boot(p)
		lab.Refused(t, r, 3, "failed its self-check")
		lab.Contains(t, r.Stdout, "lab, debian 12", `runc says it is "1.1.5", but the image pins it as 1.4.1`)
	})
}

func TestDebian12BootsAndNetworkdFollowsThePolicy(t *testing.T) {
	c := lab.NewCluster(t)
	config := lab.Config(c.Join, "")
	config.RouterAdvertisements.Policy = api.GuardDeny
	// networkd learns a route before the agent starts, and has to give it up.
	lab.AdvertiseOnUplinks(t)
	vm := lab.NewVM(t, lab.NewProject(t, debian12).Build(t), "bookworm", config)
	lab.Contains(t, c.AwaitReady(t, vm.Name).Status.NodeInfo.ContainerRuntimeVersion, "1.6.20")
	c.RunPod(t, "first", vm.Name)
	lab.AwaitUp(t, vm)

	// With the filter and the daemon out of the way, networkd's own policy is all that denies.
	vm.Sh("systemctl stop nodekiln-agent; nft delete table inet nodekiln_guard").Out(t)
	time.Sleep(5 * time.Second)
	if routes := vm.Sh("ip -6 route; ip -6 address").Out(t); strings.Contains(routes, "2001:db8:1:") ||
		strings.Contains(routes, "default via") {
		t.Errorf("networkd believes the router:\n%s", routes)
	}
	vm.Sh("sed -i 's/policy: deny/policy: uplink/' /etc/nodekiln/node.yaml").Out(t)
	lab.Eventually(t, "the router's route", func() error { return vm.Sh("ip -6 route | grep " + ra.Uplink).Err() })

	lab.AwaitUp(t, vm)
	vm.Sh("sed -i 's/policy: uplink/policy: typo/' /etc/nodekiln/node.yaml").Out(t)
	lab.Eventually(t, "the terminal error", func() error { return vm.Sh("systemctl is-failed nodekiln-up.service").Err() })
	lab.Contains(t, vm.Console(t), "nodekiln-agent: config: the node keeps its last good config: /etc/nodekiln/node.yaml:",
		`"typo" is not supported; use uplink, deny or unmanaged`)
}

func TestEachContainerdLineRunsPreloadedAndMirroredImages(t *testing.T) {
	c := lab.NewCluster(t)
	for version, edit := range map[string]func(*api.Image){
		"1.6.20": debian12,
		"1.7.24": func(image *api.Image) {
			image.Components[api.Containerd] = api.Component{Version: "1.7.24", URL: "parts/trixie/containerd.tar.gz"}
		},
		"2.3.7": func(*api.Image) {},
	} {
		t.Run(version, func(t *testing.T) {
			p := lab.NewProject(t, edit)
			p.Build(t)
			// The nodes cannot reach this registry: to them, its address is their own.
			registry, digest := lab.StartRegistry(t, "127.0.0.1", "app:1")
			preloaded := []string{registry + "/app:1", registry + "/app@" + digest}
			lab.Run("sh", "-c", `gzip <"$0" >"$1"`, p.Path("parts/workload.tar"), p.Path("workload.tar.gz")).Out(t)
			p.Edit(t, func(image *api.Image) { image.Images = append([]string{"workload.tar.gz"}, preloaded...) })
			lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
			lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)

			node := lab.NewContainer(t, p.Disk(), "on-"+strings.ReplaceAll(version, ".", "-"))
			config := lab.ContainerConfig(c.Join, "")
			mirror, _ := lab.StartRegistry(t, lab.Gateway, "mirrored:1")
			config.Containerd.Mirrors = map[string][]string{"registry.example": {"http://" + lab.Gateway + ":1", "http://" + mirror}}
			node.Configure(t, config)
			lab.Contains(t, c.AwaitReady(t, node.Name).Status.NodeInfo.ContainerRuntimeVersion, version)
			for i, image := range append(preloaded, lab.WorkloadImage, "registry.example/mirrored:1") {
				c.RunPod(t, fmt.Sprint(node.Name, "-", i), node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Image = image })
			}
			lab.AwaitUp(t, node)
			lab.Contains(t, node.Sh("cat /proc/$(pgrep -nxf /workload)/cgroup; nodekiln-agent up").Out(t), "kubepods-besteffort.slice",
				"nothing to change")
		})
	}
}

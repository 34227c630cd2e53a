//go:build lab

package peers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestCritestPassesWhatItPassesOnAPlainContainerd(t *testing.T) {
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	c.RunController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	f.Kubectl("delete", "daemonset", "echo", "--cascade=foreground").Out(t)
	f.Kubectl("label", "node", "web-2", "web-3", rollout.SkipLabel+"=true").Out(t)
	ours, registry := f.Nodes[0], serveStandInImages(t)

	for _, release := range []lab.Part{lab.Unpatched, lab.Patched} {
		f.Start(t, release)
		lab.AwaitOutput(t, ours, "nodekiln-agent status >/dev/null;"+lab.Daemon, release.Version)
		f.Wait()
		// The kubelet would remove the suite's pods, and the agent would start the kubelet.
		ours.Sh("systemctl stop nodekiln-agent kubelet").Out(t)
		plain := plainContainerd(t, release)
		startCritest(t, plain, registry)
		startCritest(t, ours, registry)
		onPlain, onOurs := awaitCritest(t, plain), awaitCritest(t, ours)
		t.Logf("containerd %s: plain %s; ours %s", release.Version, onPlain, onOurs)
		for _, name := range onPlain.passed {
			if !slices.Contains(onOurs.passed, name) {
				t.Errorf("only the plain containerd %s passes %q: %s", release.Version, name, onOurs.failed[name])
			}
		}
		if len(onPlain.passed) < 10*len(onPlain.failed) || onPlain.passed == nil {
			t.Errorf("so many specs fail on a plain containerd that the comparison says little")
		}
		ours.Sh("systemctl start kubelet nodekiln-agent").Out(t)
	}
}

// plainContainerd has its own defaults, but for the three settings without which it runs no pod in the lab.
func plainContainerd(t *testing.T, release lab.Part) *lab.Container {
	t.Helper()
	node := lab.NewContainer(t, lab.Example(t).Disk(), "plain")
	lab.Run("tar", "-C", node.Path("/usr/local"), "-xzf", release.Path()).Out(t)
	lab.WriteFile(t, node.Path("/root/config.toml"), `version = 3
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
[plugins.'io.containerd.cri.v1.images']
pinned_images.sandbox = 'registry.k8s.io/pause:1'
registry.config_path = '/etc/containerd/certs.d'
`)
	node.Sh(`cp /opt/nodekiln/current/runc /usr/local/bin; mkdir -p /opt/cni/bin; cp /opt/nodekiln/current/cni/* /opt/cni/bin
		systemd-run --unit plain -p Type=notify -p Delegate=yes /usr/local/bin/containerd --config /root/config.toml`).Out(t)
	return node
}

func startCritest(t *testing.T, node *lab.Container, registry string) {
	t.Helper()
	// As their server, and not as a mirror, so that no pull can go to the real ones.
	for _, host := range []string{"registry.k8s.io", "gcr.io"} {
		lab.WriteFile(t, node.Path("/etc/containerd/certs.d/"+host+"/hosts.toml"), fmt.Sprintf("server = 'http://%s'\n", registry))
	}
	lab.WriteFile(t, node.Path("/etc/cni/net.d/10-lab.conflist"), `{"cniVersion": "1.0.0", "name": "lab", "plugins": [
		{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`)
	lab.Run("install", lab.Tool("critest/critest"), node.Path("/root")).Out(t)
	// Its AppArmor profiles would land in the kernel that the node shares with the machine.
	node.Sh(`rm -f /root/report.json; systemd-run --collect --unit critest /root/critest -ginkgo.skip AppArmor \
		-runtime-endpoint unix:///run/containerd/containerd.sock -ginkgo.json-report /root/report.json`).Out(t)
}

// outcome names the specs that ran. It has the message of each that failed.
type outcome struct {
	passed []string
	failed map[string]string
}

func (o outcome) String() string {
	return fmt.Sprintf("ran %d and passed %d, failing %q", len(o.passed)+len(o.failed), len(o.passed), slices.Sorted(maps.Keys(o.failed)))
}

func awaitCritest(t *testing.T, node *lab.Container) outcome {
	t.Helper()
	node.Sh("timeout 1200 sh -c 'while systemctl -q is-active critest; do sleep 2; done'").Out(t)
	type spec struct {
		ContainerHierarchyTexts []string
		LeafNodeText, State     string
		Failure                 struct{ Message string }
	}
	o := outcome{failed: map[string]string{}}
	for _, s := range lab.JSON[[]struct{ SpecReports []spec }](t, node.Sh("cat /root/report.json"))[0].SpecReports {
		switch name := strings.Join(append(s.ContainerHierarchyTexts, s.LeafNodeText), " "); {
		case s.LeafNodeText == "", s.State == "skipped":
		case s.State == "passed":
			o.passed = append(o.passed, name)
		default:
			o.failed[name] = fmt.Sprintf("%.300s", s.Failure.Message)
		}
	}
	return o
}

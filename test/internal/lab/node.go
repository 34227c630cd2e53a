package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/ra"
)

// Node is a container or a virtual machine.
type Node interface {
	// Sh runs a script as root.
	Sh(script string) Result
}

// Config returns a NodeConfig that is fit for a virtual machine.
func Config(join api.Cluster, pool string) *api.NodeConfig {
	return &api.NodeConfig{
		TypeMeta: metav1.TypeMeta{APIVersion: api.Version, Kind: "NodeConfig"}, Cloud: api.CloudNone, Cluster: join, Pool: pool,
	}
}

// ContainerConfig adds what a node needs that shares the machine's kernel, swap and disk.
func ContainerConfig(join api.Cluster, pool string) *api.NodeConfig {
	config := Config(join, pool)
	config.Kubelet = api.KubeletSettings{
		"evictionHard":                json.RawMessage(`{"nodefs.available": "0%", "imagefs.available": "0%"}`),
		"imageGCHighThresholdPercent": json.RawMessage(`100`),
	}
	// The machine may lack CAP_SYS_RESOURCE. One table is for containerd 1, and one for 2.
	config.Containerd.Config = "[plugins.'io.containerd.grpc.v1.cri']\nrestrict_oom_score_adj = true\n" +
		"[plugins.'io.containerd.cri.v1.runtime']\nrestrict_oom_score_adj = true\n"
	return config
}

func encode(t T, config *api.NodeConfig) string {
	t.Helper()
	text, err := spec.Encode(config)
	Must(t, err)
	return string(text)
}

// UserData returns exactly what `nodekiln userdata` prints.
func UserData(t T, p Project, config *api.NodeConfig, args ...string) string {
	t.Helper()
	r := Finish(p.Offline(append([]string{"userdata", WriteFile(t, p.Path("node.yaml"), encode(t, config))}, args...)...))
	Must(t, r.Err())
	return r.Stdout
}

// AgentStatus is the part of `nodekiln-agent status -o json` that tests read.
type AgentStatus struct {
	Node  string
	Set   string
	Guard struct {
		State   string
		Uplinks []string
		Dropped int
	}
	Steps []struct{ Name, State, Error string }
}

// Status asks a node's agent.
func Status(t T, n Node) AgentStatus {
	t.Helper()
	return JSON[AgentStatus](t, n.Sh("nodekiln-agent status -o json"))
}

// AwaitUp waits until nodekiln-up.service has been through all its steps.
func AwaitUp(t T, n Node) {
	t.Helper()
	Eventually(t, "the boot steps", func() error {
		r := n.Sh("! systemctl is-active nodekiln-up.service >/dev/null || exit 1; nodekiln-agent status")
		if r.Code == 0 && strings.Count(r.Stdout, " done ") != 6 {
			return errors.New(r.Stdout)
		}
		return r.Err()
	})
}

func showJournal(t T, name string, n Node) {
	if t.Failed() {
		// A daemon that crashed has started again by now, so the cause is not among its last lines.
		r := n.Sh(`journalctl --no-pager -o cat -n 25 -u 'nodekiln*' || true
			for unit in containerd kubelet; do
				journalctl --no-pager -o cat -u $unit | grep -E -m 2 -B 3 -A 30 '^(panic|fatal error|SIG[A-Z]+): ' || true
				journalctl --no-pager -o short-precise -n 12 _PID=1 UNIT=$unit.service
				journalctl --no-pager -o cat -n 8 -u $unit
			done; systemctl --failed`)
		t.Logf("--- %s\n%s%s", name, r.Stdout, r.Stderr)
	}
}

// Advertised is what came of a pod and a router that both advertise.
type Advertised struct {
	// Routes are the node's IPv6 routes afterwards.
	Routes string
	// Dropped is how far the guard's count rose.
	Dropped int
}

// RogueGotThrough reports whether the node took anything from the pod.
func (a Advertised) RogueGotThrough() bool {
	for line := range strings.Lines(a.Routes) {
		if strings.Contains(line, ra.Rogue) || strings.HasPrefix(line, "default") && strings.Contains(line, "cni0") {
			return true
		}
	}
	return false
}

// Advertise runs a pod that claims to be an IPv6 router, while the real router
// advertises too. It waits until the router's route is on the node, and until the
// pod's packets have either been dropped or believed.
func (c *Cluster) Advertise(t T, name string, n Node) (a Advertised) {
	t.Helper()
	defer AdvertiseOnUplinks(t)()
	c.RunPod(t, "rogue-"+name, name, func(pod *corev1.PodSpec) {
		pod.Containers[0].Args = []string{"advertise", "eth0", ra.Rogue, string(ra.Plain)}
		pod.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(0))}
	})
	// The bridge plugin turns advertisements off itself. Not every CNI does, so the test must not rest on it.
	n.Sh("echo 2 >/proc/sys/net/ipv6/conf/cni0/accept_ra").Out(t)
	before := Status(t, n).Guard.Dropped
	Eventually(t, "both advertisements", func() error {
		a = Advertised{Dropped: Status(t, n).Guard.Dropped - before, Routes: n.Sh("ip -6 route").Out(t)}
		if strings.Contains(a.Routes, ra.Uplink) && (a.Dropped >= 10 || a.RogueGotThrough()) {
			return nil
		}
		return fmt.Errorf("%d were dropped, and the routes are:\n%s", a.Dropped, a.Routes)
	})
	return a
}

// AwaitOutput waits until a script prints all of wants, and returns what it printed.
func AwaitOutput(t T, n Node, script string, wants ...string) (output string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%q from `%s`", wants, script), func() error {
		r := n.Sh(script)
		output = r.Stdout + r.Stderr
		if slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(output, want) }) {
			return errors.New(output)
		}
		return nil
	})
	return output
}

// Fingerprint changes when one of the agent's files is written, or one of its services restarts.
func Fingerprint(t T, n Node) string {
	t.Helper()
	return n.Sh(`find /etc /opt /var/lib/nodekiln /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env \
			-printf '%p %i %C@\n' | sort | sha256sum`).Out(t) + Services(t, n)
}

// Services changes when one of the agent's services restarts.
func Services(t T, n Node) string {
	t.Helper()
	return n.Sh("systemctl show -p InvocationID containerd kubelet nodekiln-agent nodekiln-guard").Out(t)
}

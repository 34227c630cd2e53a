//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/test/internal/lab"
	"github.com/nodekiln/nodekiln/test/internal/ra"
)

func TestGuardCoversEveryKindOfLink(t *testing.T) {
	const rename = "ip link set pod down; ip link set pod name %[1]s; ip link set %[1]s up;"
	const tunnel = "ip address add 203.0.113.%d/24 dev %s; ip link add vx up type vxlan id 1 remote 203.0.113.%d dstport 4789;"
	for name, c := range map[string]struct{ host, pod, from string }{
		"plain":              {":", ":", "eth0"},
		"renamed, with dots": {fmt.Sprintf(rename, "eth0.1.2"), ":", "eth0"},
		"with the uplink's name": {
			"ip link set up.link down; ip link set up.link name was.up up; ip route add default via 198.51.100.1;" +
				fmt.Sprintf(rename, "up.link"), ":", "eth0",
		},
		"moved into a bridge": {"ip link set pod master cni0", ":", "eth0"},
		"tunnelled":           {fmt.Sprintf(tunnel, 1, "pod", 2), fmt.Sprintf(tunnel, 2, "eth0", 1), "vx"},
	} {
		for _, when := range []string{"before", "after"} {
			t.Run(name+", made "+when, func(t *testing.T) {
				t.Parallel()
				n := newNetwork(t)
				if when == "after" {
					n.guard(t, "").Out(t)
				}
				pod := n.addPod(t, "pod", "")
				n.host.Sh(c.host).Out(t)
				pod.Sh(c.pod).Out(t)
				pod.Advertise(t, c.from, ra.Rogue, ra.Plain)
				if when == "before" {
					awaitLearned(t, n.host, ra.Rogue)
					n.guard(t, "").Out(t)
				}
				if state := learned(t, n.host); hears(t, n.host) || strings.Contains(state+learned(t, n.host), ":bad:") {
					t.Errorf("the pod got through:\n%s", learned(t, n.host))
				}
				n.guard(t, "policy: unmanaged").Out(t)
				awaitHeard(t, n.host)
			})
		}
	}
}

func TestGuardKeepsTheUplinksRouteForThreeLifetimes(t *testing.T) {
	guarded, bare := newNetwork(t), newNetwork(t)
	for _, n := range []network{guarded, bare} {
		n.router.Advertise(t, "eth0", ra.Uplink, ra.Brief)
		awaitLearned(t, n.host, "default via")
	}
	guarded.guard(t, "").Out(t)
	bare.host.Sh("echo 1 >/proc/sys/net/ipv6/conf/all/forwarding").Out(t)
	for end := time.Now().Add(3*ra.BriefLifetime + time.Second); time.Now().Before(end); time.Sleep(500 * time.Millisecond) {
		lab.Contains(t, guarded.host.Sh("ip -6 route get 2001:db8:ffff::1").Out(t), "dev up.link")
	}
	if bare.host.Sh("ip -6 route get 2001:db8:ffff::1").Code == 0 {
		t.Error("forwarding alone does not cost a host its route, so this shows nothing")
	}
}

func TestGuardLeavesAnAdministratorsZero(t *testing.T) {
	const setting = "/proc/sys/net/ipv6/conf/up.link/accept_ra"
	const remake = `ip link delete up.link; ip link add up.link up type veth peer name peer
		ip address add 198.51.100.2/24 dev up.link; ip route add default via 198.51.100.1`
	for name, c := range map[string]struct{ before, between, file, want string }{
		"set before the guard":           {before: "echo 0 >" + setting, want: "0"},
		"set since":                      {between: "echo 0 >" + setting, want: "0"},
		"set in a file, on a later link": {between: remake, file: "net/ipv6/conf/up.link/accept_ra = 0", want: "0"},
		"inherited from the guard":       {between: remake, want: "2"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t)
			lab.WriteFile(t, n.root+"/etc/sysctl.d/50-mine.conf", c.file)
			n.host.Sh(c.before).Out(t)
			n.guard(t, "").Out(t)
			n.host.Sh(c.between).Out(t)
			for _, settings := range []string{"", "policy: deny", ""} {
				n.guard(t, settings).Out(t)
			}
			if got := n.host.Sh("cat " + setting).Out(t); got != c.want {
				t.Errorf("accept_ra is %s, want %s", got, c.want)
			}
		})
	}
}

package lab

import (
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/nodekiln/nodekiln/test/internal/ra"
)

// The lab's network uses a range for documentation. Its gateway forwards nothing.
const (
	Gateway = "192.0.2.1"
	// Gateway6 is on the link 2001:db8:6::/64.
	Gateway6 = "2001:db8:6::1"
	Bridge   = "lab0"
)

const firstHost = 10

var hosts atomic.Int32

func prepareNetwork(t T) {
	Run("sh", "-ec", "ip link set lo up; ip link add "+Bridge+" address 02:00:00:00:00:01 type bridge mcast_snooping 0;"+
		"ip address add "+Gateway+"/24 dev "+Bridge+"; ip address add "+Gateway6+"/64 nodad dev "+Bridge+"; ip link set "+Bridge+
		" up").Out(t)
}

// nextHost returns a free address, and a name for the bridge's port to it.
func nextHost() (address, port string) {
	n := firstHost + hosts.Add(1)
	return fmt.Sprint("192.0.2.", n), fmt.Sprint("port", n)
}

// NextAddress returns the one that the next machine gets.
func NextAddress() string { return fmt.Sprint("192.0.2.", firstHost+hosts.Load()+1) }

// Netns is a network namespace, by the file that keeps it.
type Netns string

// NewNetns makes one with only its loopback.
func NewNetns(t T) Netns {
	t.Helper()
	ns := Netns(WriteFile(t, filepath.Join(Dir(t, "netns"), "net"), ""))
	Run("unshare", "--net="+string(ns), "ip", "link", "set", "lo", "up").Out(t)
	t.Cleanup(func() { Run("umount", "--lazy", string(ns)).Out(t) })
	return ns
}

// Sh runs a script in the namespace.
func (ns Netns) Sh(script string) Result {
	return Run("nsenter", "--net="+string(ns), "sh", "-ec", script)
}

// Advertise makes the namespace an IPv6 router on a link, until stop is called or the test ends.
func (ns Netns) Advertise(t T, link, prefix string, disguise ra.Disguise) (stop func()) {
	t.Helper()
	return Start(t, Command("nsenter", "--net="+string(ns), "workload", "advertise", link, prefix, string(disguise)))
}

// AdvertiseOnUplinks makes the lab's gateway an IPv6 router.
func AdvertiseOnUplinks(t T) (stop func()) {
	t.Helper()
	return Netns("/proc/self/ns/net").Advertise(t, Bridge, ra.Uplink, ra.Plain)
}

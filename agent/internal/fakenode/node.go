// Package fakenode stands in for a machine and its cluster, so that the agent's state machines are tested in milliseconds.
// It has files under a temporary folder, and none of the real parts. The lab tests those.
package fakenode

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/test/bufconn"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/version"
)

// Name is the node's, and Pool that of its pool.
const (
	Name = "web-1"
	Pool = "web"
)

// Node is one machine, with the cluster that it is to join. A test reads and sets its fields only while no agent runs, or in Do.
type Node struct {
	Root  string
	Clock *Clock
	// Config is what WriteConfig puts on the machine.
	Config  *api.NodeConfig
	Cluster *Cluster
	Network *Network
	// Pods are the sandboxes that containerd has.
	Pods []*Pod
	// Calls lists what agents have had systemd, containerd and the programs do, in order.
	Calls []string
	// Outputs holds what a program of the system prints, by its name and first argument.
	Outputs map[string]string
	// System is nil until a test gives the machine packages.
	System *System
	// ForbidsShutdown stands for an inhibitor.
	ForbidsShutdown bool
	// OnReboot, if set, is called when an agent asks for one.
	OnReboot func()

	t     *testing.T
	mutex sync.Mutex
	units map[string]*unit
	// holds has the end of each hold that is on.
	holds      map[string]time.Time
	images     imageStore
	containerd *bufconn.Listener
	rehearsal  *bufconn.Listener
	lastPID    uint32
	boots      int
}

// New returns a machine that has booted a built disk for the first time. Its NodeConfig is in place.
func New(t *testing.T) *Node {
	t.Helper()
	n := NewVendor(t)
	set := store.Set{Components: map[api.ComponentName]api.Release{}}
	for name, version := range BakedVersions {
		r := NewRelease(name, version)
		n.Must(n.Store().Unpack(name, r.SHA256, bytes.NewReader(r.File)))
		set.Components[name] = api.Release{Version: version, SHA256: r.SHA256}
	}
	// An image records no version for its agent.
	set.Components[api.Agent] = api.Release{SHA256: set.Components[api.Agent].SHA256}
	id, err := n.Store().Add(set)
	n.Must(err, n.Store().Switch(id))
	recipe, err := distros.For(api.Debian, "13", api.QEMU, api.AMD64)
	n.Must(err)
	for _, file := range recipe.Files {
		n.Must(place.Entry(n.Root, file))
	}
	n.WriteImage(Image())
	n.RunAgentOf(set)
	return n
}

// Image describes the disk of New.
func Image() store.Image {
	return store.Image{
		BootImage: api.BootImage{Name: "test", Distro: api.Debian, Release: "13", Arch: api.AMD64},
		Archives:  []store.Archive{{SHA256: fetch.Sum(nil), Names: []string{"registry.example/pause:1"}, Pull: true}},
	}
}

// NewVendor returns a machine with a distro and a NodeConfig, and nothing else of nodekiln's.
func NewVendor(t *testing.T) *Node {
	t.Helper()
	n := &Node{t: t, Root: newRoot(t), Clock: &Clock{now: time.Now()}, Outputs: map[string]string{}, lastPID: 100}
	n.Cluster, n.Network = newCluster(n), newNetwork(n)
	n.startRuntimes()
	for name, content := range map[string]string{
		"/etc/os-release": "ID=debian\nVERSION_ID=\"13\"\n", "/etc/hosts": "127.0.0.1 localhost\n",
		"/etc/resolv.conf":          "nameserver 192.0.2.53\n",
		"/proc/sys/kernel/hostname": Name, "/proc/sys/kernel/osrelease": "6.12.0", "/proc/filesystems": "nodev\toverlay\n",
		"/sys/fs/cgroup/cgroup.controllers": "cpuset cpu memory pids", "/proc/self/exe": "agent " + version.Version,
	} {
		n.Write(name, content)
	}
	n.Reboot()
	n.Config = &api.NodeConfig{
		TypeMeta: metav1.TypeMeta{APIVersion: api.Version, Kind: "NodeConfig"}, Pool: Pool, Cluster: n.Cluster.access(),
		RouterAdvertisements: api.RouterAdvertisements{Policy: api.GuardUplink},
	}
	n.WriteConfig()
	return n
}

// Reboot ends every service and pod, and empties /run and the kernel.
func (n *Node) Reboot() {
	n.t.Helper()
	for _, pod := range slices.Clone(n.Pods) {
		n.removePod(pod)
	}
	n.boots++
	n.units, n.holds = map[string]*unit{}, map[string]time.Time{}
	n.Must(os.RemoveAll(n.Path("/run")), os.Mkdir(n.Path("/run"), 0o755))
	n.Write("/proc/sys/kernel/random/boot_id", fmt.Sprint("boot-", n.boots))
	n.Write("/proc/sys/fs/inotify/max_user_instances", "128")
	n.Write("/proc/sys/fs/inotify/max_user_watches", "1048576")
	n.Write("/proc/sys/net/core/somaxconn", "4096")
	n.Network.reset()
}

// Do runs a test's own code while no agent is in a call.
func (n *Node) Do(do func()) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	do()
}

// Await waits for something that a running agent does. done runs as in Do.
func (n *Node) Await(what string, done func() bool) {
	n.t.Helper()
	err := retry.Poll(n.t.Context(), retry.RealClock, retry.Every(2*time.Millisecond), time.Minute, func() (finished bool, _ error) {
		n.Do(func() { finished = done() })
		return finished, nil
	})
	if err != nil {
		n.t.Fatalf("waiting for %s: %v", what, err)
	}
}

// Must ends the test at an error.
func (n *Node) Must(errs ...error) {
	n.t.Helper()
	if err := errors.Join(errs...); err != nil {
		n.t.Fatal(err)
	}
}

// TakeCalls returns the calls since it was last called, one on each line.
func (n *Node) TakeCalls() (calls string) {
	n.Do(func() { calls, n.Calls = strings.Join(n.Calls, "\n"), nil })
	return calls
}

// Contains fails the test unless text has all of wants, in that order.
func Contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	rest := text
	for _, want := range wants {
		_, after, found := strings.Cut(rest, want)
		if !found {
			t.Fatalf("want %q, of %q in that order, in:\n%s", want, wants, text)
		}
		rest = after
	}
}

package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const cgroupPrefix = "nodekiln-lab-"

// Container is a built disk's root under runc, with systemd as its first process.
type Container struct {
	Name, Address string

	dir string
	// init is the first process.
	init int
}

// masked units would change the kernel that the node shares with the machine, or wait for what a container lacks.
var masked = []string{
	"systemd-sysctl.service", "systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount", "systemd-modules-load.service",
	"systemd-udevd.service", "systemd-udev-trigger.service", "systemd-random-seed.service", "systemd-pstore.service",
	"systemd-timesyncd.service", "apparmor.service", "systemd-networkd-wait-online.service", "ssh.service",
	"console-getty.service", "getty@.service", "grub-common.service", "fstrim.timer", "auditd.service", "audit-rules.service",
}

// firstProcess hides the machine's swap from the agent, and gives it and the kubelet copies of the global sysctls that they set.
const firstProcess = `
mount --make-rshared /
mkdir -p /run/lab
cover() { printf "$2" >"/run/lab/${1##*/}"; mount --bind "/run/lab/${1##*/}" "$1"; }
cover /proc/swaps 'Filename Type Size Used Priority\n'
cover /proc/sys/fs/inotify/max_user_instances 128
cover /proc/sys/fs/inotify/max_user_watches 1048576
cover /proc/sys/vm/max_map_count 65530
cover /proc/sys/vm/overcommit_memory 0
cover /proc/sys/vm/panic_on_oom 0
cover /proc/sys/kernel/panic 0
cover /proc/sys/kernel/panic_on_oops 0
cover /proc/sys/kernel/keys/root_maxkeys 1000000
cover /proc/sys/kernel/keys/root_maxbytes 25000000
ln -s null /dev/kmsg
exec /sbin/init
`

// NewContainer boots a node that has no NodeConfig yet, after any preparations of its files.
func NewContainer(t T, disk Disk, hostname string, prepare ...func(*Container)) *Container {
	t.Helper()
	return newContainer(t, disk.Mount(t), hostname, prepare)
}

func newContainer(t T, lower, hostname string, prepare []func(*Container)) *Container {
	t.Helper()
	address, port := nextHost()
	n := &Container{Name: hostname, Address: address, dir: Dir(t, "node")}
	for _, dir := range []string{"upper", "overlay", "rootfs", "containerd", "kubelet"} {
		Must(t, os.Mkdir(filepath.Join(n.dir, dir), 0o755))
	}
	Run("mount", "-t", "overlay", "overlay", "-o", fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/overlay", lower, n.dir),
		n.Path("/")).Out(t)
	t.Cleanup(func() { Run("umount", "--lazy", n.Path("/")).Out(t) })
	for _, unit := range masked {
		Must(t, os.Symlink("/dev/null", n.Path("/etc/systemd/system/"+unit)))
	}
	WriteFile(t, n.Path("/etc/fstab"), "")
	WriteFile(t, n.Path("/etc/cloud/cloud-init.disabled"), "")
	for _, do := range prepare {
		do(n)
	}
	n.boot(t, port)
	t.Cleanup(func() {
		showJournal(t, n.Name, n)
		n.PowerOff(t)
		Must(t, os.RemoveAll(n.Path("/var/cache/nodekiln-agent"))) // the spare copies would add up
	})
	return n
}

// WithUserData has the node's own cloud-init run, from a local seed.
func WithUserData(t T, text string) func(*Container) {
	return func(n *Container) {
		Must(t, os.Remove(n.Path("/etc/cloud/cloud-init.disabled")))
		WriteFile(t, n.Path("/etc/cloud/cloud.cfg.d/99-lab.cfg"),
			"network: {config: disabled}\nresize_rootfs: false\ngrowpart: {mode: 'off'}\n")
		WriteFile(t, n.Path("/var/lib/cloud/seed/nocloud/meta-data"), fmt.Sprintf("instance-id: %s\nlocal-hostname: %[1]s\n", n.Name))
		WriteFile(t, n.Path("/var/lib/cloud/seed/nocloud/user-data"), text)
	}
}

// Path returns where the machine sees a file of the node's root.
func (n *Container) Path(onNode string) string { return filepath.Join(n.dir, "rootfs", onNode) }

// Live is Path, with the node's own mounts.
func (n *Container) Live(onNode string) string { return fmt.Sprintf("/proc/%d/root%s", n.init, onNode) }

func (n *Container) runc(args ...string) []string {
	return append([]string{"--root", work("runc")}, args...)
}

func (n *Container) id() string { return filepath.Base(n.dir) }

// Sh runs a script as root in the node.
func (n *Container) Sh(script string) Result {
	return Run("runc", n.runc("exec", n.id(), "sh", "-ec", script)...)
}

// Configure writes the NodeConfig as cloud-init would, which starts the agent.
func (n *Container) Configure(t T, config *api.NodeConfig) {
	t.Helper()
	n.WriteConfig(t, spec.NodeConfigPath, config)
}

// WriteConfig puts a NodeConfig at any path of the node.
func (n *Container) WriteConfig(t T, path string, config *api.NodeConfig) {
	t.Helper()
	WriteFile(t, n.Path("/root/next.yaml"), encode(t, config))
	n.Sh("chmod 600 /root/next.yaml; mv /root/next.yaml " + path).Out(t)
}

// Upload copies the programs, and a project with the parts that the example names, to /srv.
func (n *Container) Upload(t T, p Project) {
	t.Helper()
	Run("sh", "-ec", `cd "$0"; cp --parents image.yaml $(grep -o 'parts/[a-z/.]*[a-z]' image.yaml) "$2"
		cp "$1/nodekiln" "$1/nodekiln-agent" "$2"`, string(p), work("bin"), n.Path("/srv")).Out(t)
}

// PowerOff kills every process of the node.
func (n *Container) PowerOff(t T) {
	t.Helper()
	Run("runc", n.runc("kill", n.id(), "KILL")...) // it may be down already
	// On cgroup v1, a pod that the agent has frozen dies only once it thaws.
	Run("sh", "-c", `find /sys/fs/cgroup/freezer -path "*-$0/*" -name freezer.state -exec sh -c 'echo THAWED | tee "$@"' sh {} +`, n.id())
	Run("runc", n.runc("delete", "--force", n.id())...).Out(t)
}

// CutPower is quicker than PowerOff, which must follow.
func (n *Container) CutPower(t T) {
	t.Helper()
	Must(t, syscall.Kill(n.init, syscall.SIGKILL))
}

// PowerCycle boots the node again with its files, and with a new network namespace.
func (n *Container) PowerCycle(t T) {
	t.Helper()
	n.PowerOff(t)
	var port string
	n.Address, port = nextHost()
	n.boot(t, port)
}

// Reboot is PowerCycle for a node that keeps its address.
func (n *Container) Reboot(t T) {
	t.Helper()
	n.PowerOff(t)
	_, port := nextHost()
	n.boot(t, port)
	// Its NIC is a new one.
	Run("ip", "neighbour", "flush", "to", n.Address).Out(t)
}

func (n *Container) boot(t T, port string) {
	t.Helper()
	text, err := json.Marshal(n.spec(t))
	Must(t, err)
	WriteFile(t, filepath.Join(n.dir, "config.json"), string(text))
	// Not through Start, since a reboot in a subtest must outlast that subtest.
	log, err := os.Create(filepath.Join(n.dir, "runc.log"))
	Must(t, err)
	defer log.Close()
	cmd := Command("runc", n.runc("run", "--bundle", n.dir, n.id())...)
	cmd.Stdout, cmd.Stderr = log, log
	Must(t, cmd.Start())
	go func() { _ = cmd.Wait() }() // it ends when the node is killed
	Eventually(t, "runc", func() error {
		if r := Run("runc", n.runc("state", n.id())...); !strings.Contains(r.Stdout, `"running"`) {
			return fmt.Errorf("%s%s", r.Stderr, ReadFile(t, log.Name()))
		}
		return nil
	})
	pid := JSON[specs.State](t, Run("runc", n.runc("state", n.id())...)).Pid
	n.init = pid
	Run("sh", "-ec", fmt.Sprintf("ip link add %s master %s up type veth peer name eth0 netns %d", port, Bridge, pid)).Out(t)
	Netns(fmt.Sprintf("/proc/%d/ns/net", pid)).Sh("ip address add " + n.Address +
		"/24 dev eth0; ip link set eth0 up; ip route add default via " + Gateway).Out(t)
	Eventually(t, "systemd", func() error { return n.Sh("systemctl is-active multi-user.target").Err() })
}

func (n *Container) spec(t T) specs.Spec {
	t.Helper()
	caps, err := cap.Current()
	Must(t, err)
	caps = slices.DeleteFunc(caps, func(c string) bool { return c == "CAP_SYS_TIME" || c == "CAP_SYS_MODULE" })
	mount := func(kind, source, destination string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: source, Destination: destination, Options: options}
	}
	var namespaces []specs.LinuxNamespace
	for _, kind := range []specs.LinuxNamespaceType{
		specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.MountNamespace, specs.CgroupNamespace, specs.NetworkNamespace,
	} {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: kind})
	}
	return specs.Spec{
		Version: "1.0.2", Hostname: n.Name, Root: &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			// It waits for its route, as a real node's units wait for network-online.target.
			Args: []string{"sh", "-ec", `until [ -n "$(ip route show default)" ]; do sleep 0.05; done` + firstProcess}, Cwd: "/",
			Env:          []string{"PATH=/opt/bin:/usr/local/bin:/usr/sbin:/usr/bin:/opt/nodekiln/current", "container=other"},
			Capabilities: &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps},
		},
		Mounts: []specs.Mount{
			mount("proc", "proc", "/proc"),
			mount("tmpfs", "tmpfs", "/dev", "mode=755"),
			mount("devpts", "devpts", "/dev/pts", "newinstance", "ptmxmode=0666"),
			mount("tmpfs", "tmpfs", "/run", "mode=755"),
			mount("sysfs", "sysfs", "/sys", "ro"),
			mount("cgroup", "cgroup", "/sys/fs/cgroup", "rw"),
			// An overlay cannot hold another, and the kubelet cannot measure one.
			mount("bind", filepath.Join(n.dir, "containerd"), "/var/lib/containerd", "bind"),
			mount("bind", filepath.Join(n.dir, "kubelet"), "/var/lib/kubelet", "bind"),
		},
		Linux: &specs.Linux{
			Namespaces:  namespaces,
			CgroupsPath: cgroupPrefix + filepath.Base(work()) + "-" + n.id(),
			Resources:   &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}},
		},
	}
}

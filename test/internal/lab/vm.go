package lab

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// VM is a built disk in QEMU, on the lab's network.
type VM struct {
	Name, Address, MAC string
	// Port is its tap on the bridge.
	Port string
	// Unaided, once set, keeps the lab from resetting a machine that has panicked.
	Unaided atomic.Bool

	dir      string
	powerOff func()
	began    atomic.Pointer[time.Time]
}

const networkConfig = `version: 2
ethernets:
  uplink:
    match: {name: "en*"}
    addresses: [%s/24]
    routes: [{to: 0.0.0.0/0, via: %[2]s}]
    nameservers: {addresses: [%[2]s]}
`

const (
	networkFile    = "[Match]\nDriver=virtio_net\n[Network]\nAddress=%s/24\nGateway=%[2]s\nDNS=%[2]s\n"
	ignitionConfig = `{"ignition": {"version": "3.3.0"}, "storage": {"files": [
		{"path": "/etc/hostname", "overwrite": true, "contents": {"source": "data:,%s"}},
		{"path": "/etc/systemd/network/10-lab.network", "contents": {"source": "data:,%s"}}]}}`
)

var loginKey = sync.OnceValue(func() ssh.Signer {
	_, private, _ := ed25519.GenerateKey(nil)  // it fails only with a reader of the caller's
	signer, _ := ssh.NewSignerFromKey(private) // it knows this kind of key
	return signer
})

// AuthorizedKey returns the line that lets the lab log in.
func AuthorizedKey() string { return string(ssh.MarshalAuthorizedKey(loginKey().PublicKey())) }

// NewVM boots a disk by UEFI. Its user data is exactly what `nodekiln userdata` prints.
func NewVM(t T, disk Disk, hostname string, config *api.NodeConfig, edits ...func(*qemu.Machine)) *VM {
	t.Helper()
	address, port := nextHost()
	vm := &VM{
		Name: hostname, Address: address, MAC: fmt.Sprintf("02:00:00:00:01:%02x", netip.MustParseAddr(address).As4()[3]), Port: port,
		dir: Dir(t, "vm"),
	}
	Run("sh", "-ec", "ip tuntap add "+port+" mode tap; ip link set "+port+" master "+Bridge+" up").Out(t)

	p, manifest := Project(vm.dir), disk.Manifest(t)
	key := WriteFile(t, p.Path("key.pub"), AuthorizedKey())
	machine := qemu.Machine{
		Dir: vm.dir, Disk: disk.File(), Platform: manifest.Platform, Arch: manifest.Image.Arch,
		Args: []string{
			"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + port, "-device", "virtio-net-pci,netdev=net,romfile=,mac=" + vm.MAC,
			"-monitor", "unix:monitor,server=on,wait=off",
		},
	}
	if manifest.Image.Distro == "flatcar" {
		own := WriteFile(t, p.Path("own.ign"),
			fmt.Sprintf(ignitionConfig, hostname, url.PathEscape(fmt.Sprintf(networkFile, address, Gateway))))
		machine.Ignition = []byte(UserData(t, p, config, "--format", "ignition", "--ssh-key", key, "--merge", own))
	} else {
		machine.Seed = map[string]string{
			"user-data":      UserData(t, p, config, "--format", "cloud-init", "--ssh-key", key),
			"meta-data":      fmt.Sprintf("instance-id: %s\nlocal-hostname: %[1]s\n", hostname),
			"network-config": fmt.Sprintf(networkConfig, address, Gateway),
		}
	}
	for _, edit := range edits {
		edit(&machine)
	}
	vm.powerOn(t, machine)
	vm.resetWhenStuck(t, machine)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("--- console\n%s", tool.Tail(vm.Console(t), 30))
		}
		showJournal(t, hostname, vm)
	})
	return vm
}

// powerOn starts the machine on a new overlay, with an empty console.
func (vm *VM) powerOn(t T, machine qemu.Machine) {
	t.Helper()
	cmd, err := machine.Command(context.Background())
	Must(t, err)
	vm.began.Store(new(time.Now()))
	vm.powerOff = Start(t, cmd)
}

// PoweredOn returns when QEMU started.
func (vm *VM) PoweredOn() time.Time { return *vm.began.Load() }

var rootReads = regexp.MustCompile(`root: rd_bytes=(\d+)`)

// BytesRead returns how much the machine and its firmware have read from its disk.
func (vm *VM) BytesRead(t T) int64 {
	t.Helper()
	said, err := vm.monitor("info blockstats")
	Must(t, err)
	found := rootReads.FindStringSubmatch(said)
	if found == nil {
		t.Fatalf("QEMU counts no reads of the root in:\n%s", said)
	}
	count, err := strconv.ParseInt(found[1], 10, 64)
	Must(t, err)
	return count
}

// NoCluster fills in the NodeConfig of an Idle machine.
var NoCluster = api.Cluster{Server: "https://" + Gateway + ":1", Token: "nobody.0123456789abcdef", CAHash: strings.Repeat("1", 64)}

// Idle keeps a machine from joining: its NodeConfig lands where the agent does not look.
func Idle(m *qemu.Machine) {
	m.Seed["user-data"] = strings.ReplaceAll(m.Seed["user-data"], spec.NodeConfigPath, "/root/node.yaml")
}

// AwaitLogin returns once the machine runs scripts.
func (vm *VM) AwaitLogin(t T) {
	t.Helper()
	Eventually(t, "a login on "+vm.Name, func() error { return vm.Sh("true").Err() })
}

// Monitor gives QEMU one command.
func (vm *VM) Monitor(t T, command string) {
	t.Helper()
	_, err := vm.monitor(command)
	Must(t, err)
}

func (vm *VM) monitor(command string) (string, error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", filepath.Join(vm.dir, "monitor"))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_, err = fmt.Fprintln(conn, command)
	if err := errors.Join(err, conn.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
		return "", err
	}
	// The second prompt follows the command.
	var said []byte
	for bytes.Count(said, []byte("(qemu) ")) < 2 {
		more := make([]byte, 4096)
		n, err := conn.Read(more)
		if err != nil {
			return "", err
		}
		said = append(said, more[:n]...)
	}
	return string(said), nil
}

// Console returns all that the serial console has shown.
func (vm *VM) Console(t T) string {
	t.Helper()
	return ReadFile(t, filepath.Join(vm.dir, qemu.ConsoleFile))
}

// Sh runs a script as root, through SSH.
func (vm *VM) Sh(script string) Result {
	var stdout, stderr bytes.Buffer
	run := func(session *ssh.Session) error {
		session.Stdin, session.Stdout, session.Stderr = strings.NewReader(script), &stdout, &stderr
		return session.Run(`sudo sh -ec "$(cat)"`)
	}
	var err error
	// The distro does not tell the default user: the stand-in for Ubuntu has Debian's.
	for _, user := range []string{"debian", "ubuntu", "core"} {
		if err = vm.session(user, run); err == nil || !strings.Contains(err.Error(), "unable to authenticate") {
			break
		}
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return Result{exit.ExitStatus(), stdout.String(), stderr.String()}
	} else if err != nil {
		return Result{Code: -1, Stderr: err.Error()}
	}
	return Result{0, stdout.String(), stderr.String()}
}

// dialSSH waits while the port is closed, since a node may be Ready before cloud-init has made its host keys.
func dialSSH(address string) (net.Conn, error) {
	for start := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(context.Background(), "tcp", address)
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Since(start) > 2*time.Minute {
			return conn, err
		}
	}
}

func (vm *VM) session(user string, use func(*ssh.Session) error) error {
	address := net.JoinHostPort(vm.Address, "22")
	conn, err := dialSSH(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	// The guest makes its own host key, and nothing else is on this network.
	secure, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(loginKey())}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	})
	if err != nil {
		return err
	}
	session, err := ssh.NewClient(secure, channels, requests).NewSession()
	if err != nil {
		return err
	}
	return use(session)
}

// Reboot returns the Node once it is Ready again.
func (c *Cluster) Reboot(t T, vm *VM) *corev1.Node {
	t.Helper()
	before := c.AwaitReady(t, vm.Name).Status.NodeInfo.BootID
	vm.Sh("systemd-run --on-active=1 systemctl reboot").Out(t)
	return c.AwaitReboot(t, vm, before)
}

// AwaitReboot returns the Node once it is Ready with another boot id.
func (c *Cluster) AwaitReboot(t T, vm *VM, before string) *corev1.Node {
	t.Helper()
	return Await(t, c, vm.Name, "to be Ready after its reboot", func(n *corev1.Node) bool {
		return n.Status.NodeInfo.BootID != before && cluster.Ready(n)
	})
}

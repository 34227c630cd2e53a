package lab

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/qemu"
	"github.com/nodekiln/nodekiln/internal/tool"
)

// VM is a built disk in QEMU, on the lab's network.
type VM struct {
	Name, Address string

	dir string
	key ssh.Signer
}

const networkConfig = `version: 2
ethernets:
  uplink:
    match: {name: "en*"}
    addresses: [%s/24]
    routes: [{to: default, via: %[2]s}]
    nameservers: {addresses: [%[2]s]}
`

// NewVM boots a disk by UEFI. Its user data is exactly what `nodekiln userdata` prints.
func NewVM(t T, disk Disk, hostname string, config *api.NodeConfig) *VM {
	t.Helper()
	address, port := nextHost()
	_, private, err := ed25519.GenerateKey(nil)
	Must(t, err)
	vm := &VM{Name: hostname, Address: address, dir: Dir(t, "vm")}
	vm.key, err = ssh.NewSignerFromKey(private)
	Must(t, err)
	Run("sh", "-ec", "ip tuntap add "+port+" mode tap; ip link set "+port+" master "+bridge+" up").Out(t)

	cmd, err := qemu.Machine{
		Dir: vm.dir, Disk: disk.File(),
		Seed: map[string]string{
			"user-data":      Run("nodekiln", "userdata", WriteFile(t, filepath.Join(vm.dir, "node.yaml"), encode(t, config)), "--format", "cloud-init").Out(t) + "\n",
			"meta-data":      fmt.Sprintf("instance-id: %s\nlocal-hostname: %[1]s\npublic-keys: [%q]\n", hostname, bytes.TrimSpace(ssh.MarshalAuthorizedKey(vm.key.PublicKey()))),
			"network-config": fmt.Sprintf(networkConfig, address, Gateway),
		},
		Args: []string{"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + port, "-device", "virtio-net-pci,netdev=net,romfile=,mac=02:00:00:00:01:" + port[len(port)-2:]},
	}.Command(context.Background())
	Must(t, err)
	Start(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("--- console\n%s", tool.Tail(vm.Console(t), 30))
		}
		showJournal(t, hostname, vm)
	})
	return vm
}

// Console returns all that the serial console has shown.
func (vm *VM) Console(t T) string {
	t.Helper()
	return ReadFile(t, filepath.Join(vm.dir, qemu.ConsoleFile))
}

// Sh runs a script as root, through SSH.
func (vm *VM) Sh(script string) Result {
	var stdout, stderr bytes.Buffer
	err := vm.session(func(session *ssh.Session) error {
		session.Stdin, session.Stdout, session.Stderr = strings.NewReader(script), &stdout, &stderr
		return session.Run(`sudo sh -ec "$(cat)"`)
	})
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return Result{exit.ExitStatus(), stdout.String(), stderr.String()}
	} else if err != nil {
		return Result{Code: -1, Stderr: err.Error()}
	}
	return Result{0, stdout.String(), stderr.String()}
}

func (vm *VM) session(use func(*ssh.Session) error) error {
	address := net.JoinHostPort(vm.Address, "22")
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	// The guest makes its own host key, and nothing else is on this network.
	secure, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: "debian", Auth: []ssh.AuthMethod{ssh.PublicKeys(vm.key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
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

// Package qemu boots a built disk by UEFI, on an overlay, so the disk itself never changes.
package qemu

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"

	"github.com/nodekiln/nodekiln/internal/tool"
)

const (
	firmware  = "/usr/share/OVMF/OVMF_CODE_4M.fd"
	variables = "/usr/share/OVMF/OVMF_VARS_4M.fd"

	// ConsoleFile is the serial console's log, in the machine's folder.
	ConsoleFile = "console.log"
	// Growth is how much larger the overlay is than the disk, as a cloud's volume would be.
	Growth = 16 << 30
)

// Needs lists what a boot takes from the host.
var Needs = []tool.Need{
	{Name: "qemu-system-x86_64", Package: "qemu-system-x86"},
	{Name: "qemu-img", Package: "qemu-utils"},
	{Name: firmware, Package: "ovmf"},
	{Name: "mformat", Package: "mtools"},
}

// Machine is one virtual machine.
type Machine struct {
	// Dir is an empty folder for its files, and the working directory of QEMU.
	Dir  string
	Disk string
	// Seed holds cloud-init's NoCloud files by name.
	Seed map[string]string
	// Args add devices, of which a NIC is one.
	Args []string
}

// Command writes the machine's files and returns QEMU, ready to start.
func (m Machine) Command(ctx context.Context) (*exec.Cmd, error) {
	if err := m.prepare(ctx); err != nil {
		return nil, fmt.Errorf("preparing the virtual machine: %w", err)
	}
	args := []string{
		"-machine", "q35", "-cpu", "max", "-accel", accelerator(), "-smp", "2", "-m", "2048",
		"-nodefaults", "-display", "none", "-serial", "file:" + ConsoleFile, "-device", "virtio-rng-pci",
		"-drive", "if=pflash,format=raw,readonly=on,file=" + firmware,
		"-drive", "if=pflash,format=raw,file=vars.fd",
		"-drive", "if=none,id=root,format=qcow2,cache=unsafe,file=overlay.qcow2", "-device", "virtio-blk-pci,drive=root,bootindex=0",
		"-drive", "if=none,id=seed,format=raw,readonly=on,file=seed.img", "-device", "virtio-blk-pci,drive=seed",
	}
	cmd := tool.Command(ctx, "qemu-system-x86_64", append(args, m.Args...)...)
	cmd.Dir = m.Dir
	return cmd, nil
}

func (m Machine) prepare(ctx context.Context) error {
	disk, err := filepath.Abs(m.Disk)
	if err != nil {
		return err
	}
	info, err := os.Stat(disk)
	if err != nil {
		return err
	}
	steps := [][]string{
		{"cp", variables, "vars.fd"},
		{"qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", disk, "overlay.qcow2", fmt.Sprint(info.Size() + Growth)},
		{"mformat", "-i", "seed.img", "-C", "-f", "2880", "-v", "CIDATA", "::"},
	}
	for name, content := range m.Seed {
		if err := os.WriteFile(filepath.Join(m.Dir, name), []byte(content), 0o600); err != nil {
			return err
		}
		steps = append(steps, []string{"mcopy", "-i", "seed.img", name, "::"})
	}
	for _, step := range steps {
		cmd := tool.Command(ctx, step[0], step[1:]...)
		cmd.Dir = m.Dir
		if _, err := tool.Output(cmd); err != nil {
			return err
		}
	}
	return nil
}

var virtualization = regexp.MustCompile(`\b(vmx|svm)\b`)

// accelerator also asks the CPU, since some virtual machines offer a /dev/kvm that cannot run a guest.
func accelerator() string {
	cpu, err := os.ReadFile("/proc/cpuinfo")
	if err == nil && runtime.GOARCH == "amd64" && virtualization.Match(cpu) {
		if kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0); err == nil {
			kvm.Close()
			return "kvm"
		}
	}
	return "tcg,thread=multi"
}

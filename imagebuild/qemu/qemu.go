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

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

const (
	// ConsoleFile is the serial console's log, in the machine's folder.
	ConsoleFile = "console.log"
	// Growth is how much larger the overlay is than the disk, as a cloud's volume would be.
	Growth = 16 << 30
)

type computer struct {
	program, firmware  tool.Need
	variables, machine string
	// cpu is the one to emulate.
	cpu string
}

// computers holds what differs between architectures.
var computers = map[api.Arch]computer{
	api.AMD64: {
		tool.Need{Name: "qemu-system-x86_64", Package: "qemu-system-x86"},
		tool.Need{Name: "/usr/share/OVMF/OVMF_CODE_4M.fd", Package: "ovmf"},
		// A fifth level of page tables, and copies that go byte by byte, are slow to emulate.
		"/usr/share/OVMF/OVMF_VARS_4M.fd", "q35", "max,la57=off,erms=off,fsrm=off",
	},
	api.ARM64: {
		tool.Need{Name: "qemu-system-aarch64", Package: "qemu-system-arm"},
		tool.Need{Name: "/usr/share/AAVMF/AAVMF_CODE.fd", Package: "qemu-efi-aarch64"},
		"/usr/share/AAVMF/AAVMF_VARS.fd", "virt,gic-version=max", "cortex-a72",
	},
}

// roots attaches a disk by the kind of bus that its platform has.
var roots = map[api.Platform]struct {
	format  string
	devices []string
}{
	api.QEMU:  {"raw", []string{"-device", "virtio-blk-pci,drive=root,bootindex=0"}},
	api.AWS:   {"raw", []string{"-device", "nvme,serial=root,drive=root,bootindex=0"}},
	api.Azure: {"vpc", []string{"-device", "virtio-scsi-pci", "-device", "scsi-hd,drive=root,bootindex=0"}},
}

// Needs lists what a boot takes from the host.
func Needs(arch api.Arch) []tool.Need {
	return []tool.Need{
		computers[arch].program, computers[arch].firmware, {Name: "qemu-img", Package: "qemu-utils"}, {Name: "mformat", Package: "mtools"},
	}
}

// Machine is one virtual machine.
type Machine struct {
	// Dir is an empty folder for its files, and the working directory of QEMU.
	Dir      string
	Disk     string
	Platform api.Platform
	Arch     api.Arch
	// Ignition, if set, is the config that Ignition reads from the firmware.
	Ignition []byte
	// Seed holds cloud-init's NoCloud files by name.
	Seed map[string]string
	// SecureBoot has the firmware take only what Microsoft's keys vouch for. It is for amd64.
	SecureBoot bool
	// Args add devices, of which a NIC is one.
	Args []string
}

// Command writes the machine's files and returns QEMU, ready to start.
func (m Machine) Command(ctx context.Context) (*exec.Cmd, error) {
	if err := m.prepare(ctx); err != nil {
		return nil, fmt.Errorf("preparing the virtual machine: %w", err)
	}
	computer := m.computer()
	args := []string{"-accel", "tcg,thread=multi", "-cpu", computer.cpu}
	if canAccelerate(m.Arch) {
		args = []string{"-accel", "kvm", "-cpu", "max"}
	}
	args = append(args,
		"-machine", computer.machine, "-smp", "2", "-m", "2048",
		"-nodefaults", "-display", "none", "-serial", "file:"+ConsoleFile, "-device", "virtio-rng-pci",
		"-drive", "if=pflash,format=raw,readonly=on,file="+computer.firmware.Name,
		"-drive", "if=pflash,format=raw,file=vars.fd",
		"-drive", "if=none,id=root,format=qcow2,cache=unsafe,file=overlay.qcow2",
	)
	args = append(append(args, roots[m.Platform].devices...), "-drive", "if=none,id=seed,format=raw,readonly=on,file=seed.img", "-device",
		"virtio-blk-pci,drive=seed")
	if m.SecureBoot {
		args = append(args, "-global", "driver=cfi.pflash01,property=secure,value=on")
	}
	if m.Ignition != nil {
		if err := os.WriteFile(filepath.Join(m.Dir, "config.ign"), m.Ignition, 0o600); err != nil {
			return nil, fmt.Errorf("preparing the virtual machine: %w", err)
		}
		args = append(args, "-fw_cfg", "name=opt/org.flatcar-linux/config,file=config.ign")
	}
	cmd := tool.Command(ctx, computer.program.Name, append(args, m.Args...)...)
	cmd.Dir = m.Dir
	return cmd, nil
}

func (m Machine) computer() computer {
	c := computers[m.Arch]
	if m.SecureBoot {
		c.firmware.Name, c.variables, c.machine = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd", "/usr/share/OVMF/OVMF_VARS_4M.ms.fd",
			"q35,smm=on"
	}
	return c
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
		{"cp", m.computer().variables, "vars.fd"},
		{
			"qemu-img", "create", "-f", "qcow2", "-F", roots[m.Platform].format, "-b", disk, "overlay.qcow2",
			fmt.Sprint(info.Size()>>20<<20 + Growth),
		},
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

// canAccelerate also asks the CPU, since some virtual machines offer a /dev/kvm that cannot run a guest.
func canAccelerate(arch api.Arch) bool {
	cpu, err := os.ReadFile("/proc/cpuinfo")
	if err != nil || runtime.GOARCH != string(arch) || arch == api.AMD64 && !virtualization.Match(cpu) {
		return false
	}
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	return err == nil && kvm.Close() == nil
}

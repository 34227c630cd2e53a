package imagebuild

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/imagebuild/internal/seed"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/userdata"
)

// BootOptions are the arguments of `nodekiln boot`.
type BootOptions struct {
	// Dir is a folder that Build wrote.
	Dir      string
	Timeout  time.Duration
	Progress io.Writer
}

const (
	resultFile = "result.json"
	checkData  = "#cloud-config\nruncmd:\n  - [/opt/nodekiln/current/nodekiln-agent, selfcheck]\n"
	checkUnit  = `[Unit]
Wants=network-online.target
After=network-online.target extend-filesystems.service
[Service]
ExecStart=/opt/nodekiln/current/nodekiln-agent selfcheck
Restart=on-failure
RestartSec=2
[Install]
WantedBy=multi-user.target
`
)

// Boot starts a throw-away overlay of a disk, cut off from every network, and returns its agent's self-check.
func Boot(ctx context.Context, o BootOptions) (result checks.Result, err error) {
	manifest, err := output.Read(o.Dir)
	if err != nil {
		return result, err
	}
	recipe, err := recipeOf(manifest)
	if err != nil {
		return result, err
	}
	if err := tool.Require(slices.Concat(qemu.Needs(manifest.Image.Arch), seed.Needs(manifest.Platform, recipe))...); err != nil {
		return result, err
	}
	dir, err := os.MkdirTemp("", "nodekiln-boot-")
	if err != nil {
		return result, fmt.Errorf("making a folder for the overlay: %w; set TMPDIR", err)
	}
	defer os.RemoveAll(dir)
	machine := qemu.Machine{
		Dir: dir, Disk: filepath.Join(o.Dir, manifest.Disk.Name), Platform: manifest.Platform, Arch: manifest.Image.Arch,
		Seed: map[string]string{"meta-data": "instance-id: selfcheck\nlocal-hostname: selfcheck\n", "user-data": checkData},
		Args: []string{
			"-no-reboot", "-netdev", "user,id=net,restrict=on", "-device", "virtio-net-pci,netdev=net,romfile=",
			"-chardev", "file,id=check,path=" + resultFile, "-device", "virtio-serial-pci", "-device",
			"virtserialport,chardev=check,name=" + checks.SelfCheckPort,
		},
	}
	err = progress.Run(o.Progress, "booting", func(step *progress.Step) (err error) {
		if recipe.UserData == "ignition" {
			if machine.Ignition, err = userdata.IgnitionUnit("nodekiln-selfcheck.service", checkUnit); err != nil {
				return err
			}
		}
		if manifest.Platform != api.QEMU {
			local := filepath.Join(dir, manifest.Disk.Name)
			if err := seed.Switch(ctx, local, machine.Disk, recipe); err != nil {
				return fmt.Errorf("switching a copy of the disk to a local seed: %w", err)
			}
			machine.Disk = local
		}
		for boots := 1; ; boots++ {
			result, err = awaitCheck(ctx, machine, o.Timeout, step)
			if !errors.Is(err, errEmulatorPanic) && !errors.Is(err, errFirmwareHangs) {
				return err
			} else if boots == maxBoots {
				return exit.Report("in the last of %d boots, %v; try again with KVM, or with QEMU 8.1 or later", boots, err)
			}
			// The next QEMU takes a moment to empty it.
			if err := os.Remove(filepath.Join(dir, qemu.ConsoleFile)); err != nil {
				return fmt.Errorf("clearing the console for another boot: %w", err)
			}
		}
	})
	return result, err
}

const maxBoots = 3

// These are faults of the emulator, which another boot may not meet.
var (
	errEmulatorPanic = errors.New("the kernel panicked on a breakpoint that it had removed")
	errFirmwareHangs = errors.New("the machine hung before its kernel started")
)

func emulatorFault(console string, silent time.Duration) error {
	switch {
	case qemu.HasEmulatorPanic(console):
		return errEmulatorPanic
	case qemu.HangsInFirmware(console, silent):
		return errFirmwareHangs
	}
	return nil
}

func awaitCheck(ctx context.Context, machine qemu.Machine, timeout time.Duration, step *progress.Step) (result checks.Result, err error) {
	ctx, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	cmd, err := machine.Command(ctx)
	if err != nil {
		return result, err
	}
	var failure error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, failure = tool.Output(cmd)
	}()
	read := func(name string) []byte {
		text, _ := os.ReadFile(filepath.Join(machine.Dir, name)) // empty until QEMU has started
		return text
	}
	printed, printedAt := 0, time.Now()
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-tick:
			console := read(qemu.ConsoleFile)
			step.Note(lastLines(console, 1))
			if len(console) != printed {
				printed, printedAt = len(console), time.Now()
			}
			if err := emulatorFault(string(console), time.Since(printedAt)); err != nil {
				stop()
				<-ended
				return result, err
			}
			if text := read(resultFile); bytes.HasSuffix(text, []byte("\n")) {
				stop()
				<-ended
				var sent checks.DiskResult
				err := json.Unmarshal(text, &sent)
				return sent.Result, err
			}
		case <-ended:
			console := lastLines(read(qemu.ConsoleFile), 20)
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return result, exit.Report("the disk ran no self-check within %s; raise --timeout, or see how its console ends:\n%s",
					timeout, console)
			} else if failure != nil {
				return result, failure
			}
			return result, exit.Report("the machine stopped before its self-check; see how its console ends:\n%s", console)
		}
	}
}

var controlCodes = regexp.MustCompile(`\x1b\[[0-9;?=!]*[A-Za-z]|\x1b\][^\a\x1b\n]*(\a|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]`)

// lastLines keeps the guest from steering the user's terminal.
func lastLines(console []byte, n int) string {
	end := console[max(0, len(console)-8192):]
	return tool.Tail(controlCodes.ReplaceAllString(strings.ToValidUTF8(string(end), ""), ""), n)
}

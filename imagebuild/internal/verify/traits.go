package verify

import (
	"bytes"
	"context"
	"debug/pe"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/disk"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Traits are what a disk can do beyond what every verified one can.
type Traits struct {
	// BIOS is true if it also boots without UEFI.
	BIOS bool
	// SecureBoot is true if its loader bears the signature that stock firmware asks for.
	SecureBoot bool
	// Accelerated is true if it can drive Azure's virtual functions.
	Accelerated bool
}

var uefiCA = regexp.MustCompile(`Microsoft (Corporation )?UEFI CA 20[0-9]{2}`)

// Inspect reads a disk that has passed Content.
func Inspect(ctx context.Context, path string, arch api.Arch, recipe distros.Recipe) (t Traits, err error) {
	_, noBIOS := disk.BIOSBoot(path)
	t.BIOS = noBIOS == nil && arch == api.AMD64
	esp, err := disk.ESP(path)
	if err != nil {
		return t, err
	}
	loader, err := tool.Output(onESP(ctx, "mtype", path, esp, loaders[arch]))
	if err != nil {
		return t, fmt.Errorf("reading the boot loader: %w", err)
	}
	t.SecureBoot = uefiCA.Match(signatures([]byte(loader)))
	// A vendor's modules are on a partition that debugfs cannot read, and its disk is made for that cloud.
	t.Accelerated = recipe.Vendor != nil
	if t.Accelerated {
		return t, nil
	}
	partition, err := disk.Root(path, recipe)
	if err != nil {
		return t, err
	}
	root := partition.View(ctx)
	menu, err := fs.ReadFile(root, "boot/grub/grub.cfg")
	if kernel := kernelLine.FindSubmatch(menu); kernel != nil {
		modules := "lib/modules/" + string(kernel[1]) + "/"
		for _, list := range []string{"modules.builtin", "modules.dep"} {
			text, err := fs.ReadFile(root, modules+list)
			if err != nil {
				return t, fmt.Errorf("listing the drivers: %w", err)
			}
			t.Accelerated = t.Accelerated || modulePaths(text)["mlx5_core"] != ""
		}
	}
	return t, err
}

// signatures returns a PE file's certificate table alone: shim names that CA in its own data too.
func signatures(program []byte) []byte {
	file, err := pe.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil
	}
	header, ok := file.OptionalHeader.(*pe.OptionalHeader64)
	if !ok {
		return nil
	}
	table := header.DataDirectory[pe.IMAGE_DIRECTORY_ENTRY_SECURITY]
	start := min(int(table.VirtualAddress), len(program))
	return program[start:min(start+int(table.Size), len(program))]
}

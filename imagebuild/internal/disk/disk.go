// Package disk lays a base out as a GPT disk.
package disk

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/base"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/vhd"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

const (
	sector = 512
	mib    = 1 << 20
	gib    = 1 << 30
)

// Create writes a sparse disk whose root has room for that many more bytes, and returns that root.
func Create(ctx context.Context, path string, b base.Base, target project.Target, room int64) (ext4.FS, error) {
	if target.Recipe.Vendor != nil {
		return copyVendors(path, b, target.Recipe, room)
	}
	root := b.Root()
	usage, err := ext4.FS{Disk: root}.Usage()
	if err != nil {
		return ext4.FS{}, fmt.Errorf("%w; remove %s, and it is built again", err, b.Dir)
	}
	if lack := room - usage.FreeBlocks*usage.BlockSize; lack > 0 {
		root = path + ".root"
		defer os.Remove(root)
		// Inode tables take a 64th of what is added.
		if err := grow(ctx, root, b.Root(), (lack+lack/32)/gib*gib+gib); err != nil {
			return ext4.FS{}, fmt.Errorf("growing the root file system: %w", err)
		}
	}
	offset, err := assemble(path, b, root)
	if err == nil && target.Platform == api.Azure {
		err = vhd.Append(path, uuid.MustParse(b.UUID("vhd")))
	}
	if err != nil {
		return ext4.FS{}, fmt.Errorf("writing the disk: %w", err)
	}
	return ext4.FS{Disk: path, Offset: offset}, nil
}

// copyVendors keeps the vendor's partitions and, for Azure, its footer.
func copyVendors(path string, b base.Base, recipe distros.Recipe, room int64) (ext4.FS, error) {
	if err := Copy(path, b.Disk()); err != nil {
		return ext4.FS{}, fmt.Errorf("copying the vendor's disk: %w", err)
	}
	root, err := Root(path, recipe)
	if err != nil {
		return root, fmt.Errorf("%w; check that `archive` names the vendor's releases", err)
	}
	usage, err := root.Usage()
	if free := usage.FreeBlocks * usage.BlockSize; err == nil && free < room {
		err = exit.Refuse("the node layer needs %d MiB, and the vendor's disk has %d free; preload fewer images or files", room/mib,
			free/mib)
	}
	return root, err
}

func grow(ctx context.Context, path, from string, by int64) error {
	info, err := os.Stat(from)
	if err == nil {
		err = Copy(path, from)
	}
	if err != nil {
		return err
	}
	return ext4.FS{Disk: path}.Grow(ctx, info.Size()+by)
}

// assemble puts the root last, so that it can grow into a larger volume.
func assemble(path string, b base.Base, root string) (rootOffset int64, err error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	table := gpt.Table{LogicalSectorSize: sector, PhysicalSectorSize: sector, ProtectiveMBR: true, GUID: b.UUID("disk")}
	end := int64(mib)
	for i, part := range []struct {
		name, image string
		kind        gpt.Type
	}{{"esp", b.ESP(), gpt.EFISystemPartition}, {rootName, root, gpt.LinuxFilesystem}} {
		size, err := copySparse(file, end, part.image)
		if err != nil {
			return 0, err
		}
		table.Partitions = append(table.Partitions, &gpt.Partition{
			Index: i + 1, Name: part.name, Type: part.kind, GUID: b.UUID("partition/" + part.name),
			Start: uint64(end / sector), Size: uint64(size),
		})
		rootOffset, end = end, end+size
	}
	end += mib // for the backup table
	if err := file.Truncate(end); err != nil {
		return 0, err
	}
	return rootOffset, table.Write(file, end)
}

// Package seed turns a copy of a cloud's disk into one that takes its user data from QEMU.
package seed

import (
	"context"
	"errors"
	"os"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/disk"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// Needs lists what Switch takes from the host.
func Needs(platform api.Platform, recipe distros.Recipe) []tool.Need {
	switch {
	case platform == api.QEMU:
		return nil
	case recipe.Vendor != nil:
		return []tool.Need{{Name: "mkfs.btrfs", Package: "btrfs-progs"}}
	}
	return []tool.Need{{Name: "debugfs", Package: "e2fsprogs"}}
}

// Switch writes the copy to path. It asks no metadata address when it boots.
func Switch(ctx context.Context, path, from string, recipe distros.Recipe) error {
	if err := disk.Copy(path, from); err != nil {
		return err
	}
	if recipe.Vendor != nil {
		return replace(ctx, path, recipe.Vendor.SeedPartition, recipe.Vendor.LocalSeed)
	}
	root, err := disk.Root(path, recipe)
	if err != nil {
		return err
	}
	return root.Write(ctx, ext4.Group{Entries: recipe.Apt.LocalSeed})
}

// replace makes a new btrfs, since nothing can write to one without mounting it.
func replace(ctx context.Context, path, name string, files []filetree.Entry) error {
	tree := path + ".files"
	defer os.RemoveAll(tree)
	for _, file := range files {
		if err := place.Entry(tree, file); err != nil {
			return err
		}
	}
	partition, err := disk.Named(path, name)
	if err != nil {
		return err
	}
	image := path + ".btrfs"
	defer os.Remove(image)
	// 128 MiB also covers the old file system's second superblock.
	if err := errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, min(partition.Size, 128<<20))); err != nil {
		return err
	}
	mkfs := tool.Command(ctx, "mkfs.btrfs", "--quiet", "--mixed", "--label", name, "--rootdir", tree, image)
	if _, err := tool.Output(mkfs); err != nil {
		return err
	}
	return disk.Overwrite(path, partition, image)
}

package disk

import (
	"cmp"
	"fmt"
	"os"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
)

const rootName = "root"

// Partition is a range of a disk, in bytes.
type Partition struct{ Offset, Size int64 }

// Named finds a partition by its name in the table.
func Named(path, name string) (Partition, error) {
	return find(path, "partition "+name, func(p *gpt.Partition) bool { return p.Name == name })
}

// ESP finds the EFI system partition.
func ESP(path string) (Partition, error) {
	return find(path, "EFI system partition", func(p *gpt.Partition) bool { return p.Type == gpt.EFISystemPartition })
}

// Root finds the file system that holds the node layer.
func Root(path string, recipe distros.Recipe) (ext4.FS, error) {
	name := rootName
	if recipe.Vendor != nil {
		name = recipe.Vendor.Root
	}
	partition, err := Named(path, name)
	return ext4.FS{Disk: path, Offset: partition.Offset}, err
}

// BIOSBoot finds the partition that a BIOS starts GRUB from.
func BIOSBoot(path string) (Partition, error) {
	return find(path, "BIOS boot partition", func(p *gpt.Partition) bool { return p.Type == gpt.BIOSBoot })
}

// Partitions lists them all.
func Partitions(path string) ([]Partition, error) {
	return matching(path, func(p *gpt.Partition) bool { return p.Type != gpt.Unused })
}

func find(path, what string, match func(*gpt.Partition) bool) (Partition, error) {
	found, err := matching(path, match)
	if len(found) == 0 {
		return Partition{}, cmp.Or(err, fmt.Errorf("the disk has no %s", what))
	}
	return found[0], nil
}

func matching(path string, match func(*gpt.Partition) bool) (found []Partition, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	table, err := gpt.Read(file, sector, sector)
	if err != nil {
		return nil, fmt.Errorf("reading the partition table: %w", err)
	}
	for _, p := range table.Partitions {
		if match(p) {
			found = append(found, Partition{int64(p.Start) * sector, int64(p.End-p.Start+1) * sector})
		}
	}
	return found, nil
}

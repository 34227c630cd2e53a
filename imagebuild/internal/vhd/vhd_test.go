package vhd

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

func TestQEMUReadsThePaddedInputAndCheckNamesEachDamage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk.vhd")
	var whole []byte
	for size, padded := range map[int]int{1: mib, mib: mib, 3*mib + 513: 4 * mib} {
		input := bytes.Repeat([]byte{7}, size)
		errWrite := errors.Join(os.WriteFile(path, input, 0o644), Append(path, [16]byte{1}))
		_, errConvert := tool.Output(tool.Command(t.Context(), "qemu-img", "convert", "-f", "vpc", "-O", "raw", path, path+".raw"))
		read, errRead := os.ReadFile(path + ".raw")
		checked, errCheck := Check(path)
		if err := errors.Join(errWrite, errConvert, errRead, errCheck); err != nil {
			t.Fatal(err)
		}
		if checked != int64(padded) || !bytes.Equal(read, append(input, make([]byte, padded-size)...)) {
			t.Errorf("of %d bytes, qemu-img reads %d and Check %d", size, len(read), checked)
		}
		whole, _ = os.ReadFile(path)
	}
	flipped := slices.Clone(whole)
	flipped[len(flipped)-footerSize+70]++
	for want, damaged := range map[string][]byte{
		"not end in a VHD footer": whole[:len(whole)-1], "checksum": flipped, "the footer says": whole[512:],
	} {
		if err := os.WriteFile(path, damaged, 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := Check(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func FuzzCheckNoticesAnyChangedByteOfTheFooter(f *testing.F) {
	f.Add(uint16(64), byte(1))
	f.Add(uint16(511), byte(255))
	f.Fuzz(func(t *testing.T, at uint16, flip byte) {
		path := filepath.Join(t.TempDir(), "disk.vhd")
		err := errors.Join(os.WriteFile(path, []byte{1}, 0o600), Append(path, [16]byte{}))
		disk, errRead := os.ReadFile(path)
		if err := errors.Join(err, errRead); err != nil {
			t.Fatal(err)
		}
		disk[mib+int(at)%footerSize] ^= flip
		if err := os.WriteFile(path, disk, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Check(path); (err == nil) != (flip == 0) {
			t.Errorf("byte %d, flipped by %d: %v", at%footerSize, flip, err)
		}
	})
}

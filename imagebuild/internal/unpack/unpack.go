// Package unpack turns the layers of container images into the folders that containerd would make of them for overlayfs.
package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// UnusualError says why an archive is left to the node's containerd, which knows every case.
type UnusualError struct{ Cause error }

func (e *UnusualError) Error() string { return e.Cause.Error() }

func unusual(format string, args ...any) error { return &UnusualError{fmt.Errorf(format, args...)} }

// Unpacker unpacks each layer once, however many images share it.
type Unpacker struct {
	// Dir takes the contents of the files.
	Dir string
	// Trees holds the layers of each archive that was unpacked whole.
	Trees []ext4.Tree

	byChain map[string]*layer
}

// Add unpacks the images with those ids, and returns the archive's outline. After an *UnusualError, Trees is as it was.
func (u *Unpacker) Add(ctx context.Context, archive string, ids []string) (outline []byte, err error) {
	file, err := u.openPlain(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	layout, err := oci.ReadLayout(file)
	if err != nil {
		return nil, &UnusualError{err}
	}
	if u.byChain == nil {
		u.byChain = map[string]*layer{}
	}
	var used []*layer
	for _, id := range ids {
		stack, err := u.unpackImage(ctx, layout, id)
		if err != nil {
			return nil, err
		}
		used = append(used, stack...)
	}
	for _, l := range used {
		if !l.isKept {
			l.isKept, u.Trees = true, append(u.Trees, l.tree)
		}
	}
	return layout.Outline()
}

func (u *Unpacker) unpackImage(ctx context.Context, layout *oci.Layout, id string) (stack []*layer, err error) {
	layers, err := layout.Layers(id)
	if err != nil {
		return nil, &UnusualError{err}
	}
	var chain string
	for _, next := range layers {
		if chain == "" {
			chain = next.DiffID.Hex
		} else {
			chain = fetch.Sum([]byte("sha256:" + chain + " " + next.DiffID.String()))
		}
		if u.byChain[chain] == nil {
			dir, err := os.MkdirTemp(u.Dir, "layer")
			if err != nil {
				return nil, err
			}
			l := &layer{tree: ext4.Tree{Path: store.UnpackedLayer(chain), Dir: dir}, below: stack, byPath: map[string]*ext4.Node{}}
			if err := l.read(ctx, next); err != nil {
				return nil, err
			}
			u.byChain[chain] = l
		}
		stack = append(stack, u.byChain[chain])
	}
	return stack, nil
}

// openPlain returns the archive or, if that is compressed, a copy that is not.
func (u *Unpacker) openPlain(archive string) (*os.File, error) {
	err := oci.ReadPlain(archive, func(plain io.Reader, wasCompressed bool) error {
		if !wasCompressed {
			return nil
		}
		archive = filepath.Join(u.Dir, "plain.tar")
		return save(archive, plain)
	})
	if err != nil {
		return nil, err
	}
	return os.Open(archive)
}

// save tells a fault of the content from one of this machine, which must fail the build and not change its result.
func save(name string, content io.Reader) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if _, isOwn := errors.AsType[*os.PathError](err); err != nil && !isOwn {
		err = &UnusualError{err}
	}
	return errors.Join(err, file.Close())
}

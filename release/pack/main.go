// Pack makes nodekiln's container images, with no daemon, and its Helm chart.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/nodekiln/nodekiln/controller"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/version"
)

const usage = `usage: pack controller ARCHIVE ARCH=PROGRAM...
       pack builder ARCHIVE ARCH=ROOT.tar
       pack chart ARCHIVE`

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(exit.BadInput)
	}
	if err := pack(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(exit.Failed)
	}
}

func pack(kind, archive string, inputs []string) error {
	if kind == "chart" {
		var chart bytes.Buffer
		if err := controller.WriteChart(&chart); err != nil {
			return err
		}
		return os.WriteFile(archive, chart.Bytes(), 0o644)
	} else if len(inputs) == 0 {
		return errors.New(usage)
	}
	arch, file, _ := strings.Cut(inputs[0], "=")
	switch {
	case kind == "controller" && len(inputs) == 1:
		return oci.Pack(archive, version.ControllerImage, file, arch)
	case kind == "controller":
		return packIndex(archive, inputs)
	case kind == "builder" && len(inputs) == 1:
		root, err := tarball.LayerFromFile(file, tarball.WithCompressedCaching)
		if err != nil {
			return fmt.Errorf("reading the root: %w", err)
		}
		image, err := oci.FromLayer(root, arch, v1.Config{
			Entrypoint: []string{"/usr/bin/nodekiln"}, WorkingDir: "/work",
			Env: []string{"PATH=/usr/sbin:/usr/bin", "NODEKILN_CACHE=/cache"},
		})
		if err != nil {
			return fmt.Errorf("making the image: %w", err)
		}
		return oci.Save(archive, version.BuilderImage, image)
	}
	return errors.New(usage)
}

// packIndex writes one image for several architectures, in the OCI layout. Docker's format cannot hold that.
func packIndex(archive string, inputs []string) error {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, input := range inputs {
		arch, program, _ := strings.Cut(input, "=")
		image, err := oci.FromProgram(program, arch)
		if err != nil {
			return fmt.Errorf("making an image of %s: %w", program, err)
		}
		index = mutate.AppendManifests(index,
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	dir, err := os.MkdirTemp(filepath.Dir(archive), "layout")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := layout.Write(dir, empty.Index)
	if err == nil {
		err = folder.AppendIndex(index,
			layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": version.ControllerImage}))
	}
	if err != nil {
		return fmt.Errorf("writing the layout: %w", err)
	}
	_, err = tool.Output(tool.Command(context.Background(), "tar", "--sort=name", "--mtime=@0", "--owner=0", "--group=0", "-C", dir, "-cf",
		archive, "oci-layout", "index.json", "blobs"))
	return err
}

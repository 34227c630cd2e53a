// Package awkward makes a container image whose layers hold each kind of entry that is easy to unpack wrongly.
package awkward

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/nodekiln/nodekiln/internal/artifact/oci"
)

// bindsLowPorts is a file's capability, as setcap writes it.
const bindsLowPorts = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// Layers returns the entries, the lowest layer first. A file holds its own name.
func Layers() [][]tar.Header {
	lower := []tar.Header{
		{Name: "./", Typeflag: tar.TypeDir, Mode: 0o700},
		{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "bin/su", Mode: 0o4755, ModTime: time.Unix(1e9, 123456789)},
		{Name: "bin/serve", Mode: 0o750, Uid: 100000, Gid: 70000, PAXRecords: map[string]string{
			"SCHILY.xattr.security.capability": bindsLowPorts, "SCHILY.xattr.user.note": "two\nlines",
		}},
		{Name: "home/app/", Typeflag: tar.TypeDir, Mode: 0o2770, Uid: 1000, Gid: 1001},
		{Name: "home/made/on/the/way", Mode: 0o600},
		{Name: "home/", Typeflag: tar.TypeDir, Mode: 0o711},
		{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777},
		{Name: "tmp/.wh.nothing"},
		{Name: "etc/gone", Mode: 0o644},
		{Name: "cache/old", Mode: 0o644},
		{Name: "dev/null", Typeflag: tar.TypeChar, Mode: 0o666, Devmajor: 1, Devminor: 3},
		{Name: "dev/loop", Typeflag: tar.TypeBlock, Mode: 0o660, Devmajor: 7},
		{Name: "dev/<2>", Typeflag: tar.TypeFifo, Mode: 0o600},
		{Name: "sh", Typeflag: tar.TypeSymlink, Linkname: "/bin/su", Uid: 5},
		{Name: "far", Typeflag: tar.TypeSymlink, Linkname: strings.Repeat("../a \"long\" way/", 20)},
		{Name: `odd/<2>/ "-x" #ü\`, Mode: 0o644},
		{Name: "odd/" + strings.Repeat("n", 255)},
	}
	for i := range 400 {
		lower = append(lower, tar.Header{
			Name: fmt.Sprint("bin/", strings.Repeat("l", i%250), i), Typeflag: tar.TypeLink, Linkname: "bin/su", Mode: 0o4755,
			ModTime: time.Unix(1e9, 123456789),
		})
	}
	return [][]tar.Header{lower, {
		{Name: "etc/.wh.gone"},
		{Name: "cache/", Typeflag: tar.TypeDir, Mode: 0o700},
		{Name: "cache/.wh..wh..opq"},
		{Name: "cache/new", Mode: 0o644},
		{Name: "home/app/later", Mode: 0o644},
	}, {}, {
		{Name: "cache/last", Mode: 0o644},
		{Name: "tmp/last", Mode: 0o644},
	}}
}

// Save writes an archive of an image with those layers.
func Save(file, name string, layers [][]tar.Header) error {
	var image v1.Image
	for i, entries := range layers {
		layer, err := pack(entries)
		if err == nil && i == 0 {
			image, err = oci.FromLayer(layer, "amd64", v1.Config{})
		} else if err == nil {
			image, err = mutate.AppendLayers(image, layer)
		}
		if err != nil {
			return fmt.Errorf("making layer %d: %w", i, err)
		}
	}
	return oci.Save(file, name, image)
}

func pack(entries []tar.Header) (v1.Layer, error) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range entries {
		var content string
		if entry.Typeflag == 0 {
			entry.Typeflag, content = tar.TypeReg, entry.Name
		}
		if entry.ModTime.IsZero() {
			entry.ModTime = time.Unix(15e8, 0)
		}
		entry.Size, entry.Format = int64(len(content)), tar.FormatPAX
		errHeader := archive.WriteHeader(&entry)
		if _, err := io.WriteString(archive, content); errHeader != nil || err != nil {
			return nil, errors.Join(errHeader, err)
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil })
}

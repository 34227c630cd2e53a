package controller

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/internal/version"
)

// The suffix of kubeVersion lets in versions such as 1.34.1-eks-113cf36, which Helm takes for candidates.
const chartFile = `apiVersion: v2
name: nodekiln
description: The controller of nodekiln, which admits, labels and patches nodes
version: "` + version.Version + `"
appVersion: "` + version.Version + `"
kubeVersion: ">= 1.30.0-0"
annotations:
  image: "` + version.ControllerImage + `"
`

// WriteChart writes the archive that Helm installs. It has the same bytes each time.
func WriteChart(w io.Writer) error {
	crds, err := definitions()
	if err != nil {
		return err
	}
	files := map[string][]byte{"Chart.yaml": []byte(chartFile), "definitions.yaml": crds}
	err = fs.WalkDir(chart, "chart", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[strings.TrimPrefix(name, "chart/")], err = chart.ReadFile(name)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("reading the chart: %w", err)
	}
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Name: "nodekiln/" + name, Mode: 0o644, Size: int64(len(files[name]))}); err != nil {
			return fmt.Errorf("writing the chart: %w", err)
		}
		if _, err := archive.Write(files[name]); err != nil {
			return fmt.Errorf("writing the chart: %w", err)
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

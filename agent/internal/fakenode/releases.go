package fakenode

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/internal/version"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// BakedVersions are those of the disk of New.
var BakedVersions = map[api.ComponentName]string{
	api.Containerd: "2.3.6", api.Runc: "1.4.0", api.CNI: "1.9.0", api.Kubelet: "1.34.3", api.Agent: version.Version,
}

// Fault is something wrong with a release. Its programs still print their version.
type Fault string

// The faults.
const (
	// Exits is a service that never comes up.
	Exits Fault = "exits"
	// StartsNoContainer, RunsNoExec and HasNoNetwork are faults of containerd or runc.
	StartsNoContainer Fault = "starts-no-container"
	RunsNoExec        Fault = "runs-no-exec"
	HasNoNetwork      Fault = "has-no-network"
)

// Release is a component's file. Each of its programs is a line of text: the name, the version and the faults.
type Release struct {
	Name            api.ComponentName
	Version, SHA256 string
	File            []byte
}

var archived = map[api.ComponentName][]string{
	api.Containerd: {"containerd", "containerd-shim-runc-v2", "ctr"},
	api.CNI:        {"bridge", "loopback"},
}

// NewRelease always gives the same file for the same arguments.
func NewRelease(name api.ComponentName, version string, faults ...Fault) Release {
	file := fmt.Appendf(nil, "%s %s %s", name, version, faults)
	if programs := archived[name]; programs != nil {
		// Writes to a buffer do not fail.
		var packed bytes.Buffer
		zipped := gzip.NewWriter(&packed)
		archive := tar.NewWriter(zipped)
		for _, program := range programs {
			_ = archive.WriteHeader(&tar.Header{Name: "bin/" + program, Mode: 0o755, Size: int64(len(file))})
			_, _ = archive.Write(file)
		}
		_ = errors.Join(archive.Close(), zipped.Close())
		file = packed.Bytes()
	}
	return Release{Name: name, Version: version, SHA256: fetch.Sum(file), File: file}
}

// Pins puts the releases' files on the node, and returns pins that name them there.
func (n *Node) Pins(releases ...Release) map[api.ComponentName]api.Component {
	pins := map[api.ComponentName]api.Component{}
	for _, r := range releases {
		file := "/srv/" + r.SHA256
		n.Write(file, string(r.File))
		pins[r.Name] = api.Component{Version: r.Version, URL: "file://" + file, SHA256: api.Digests{api.AMD64: r.SHA256}}
	}
	return pins
}

func hasFault(program string, fault Fault) bool { return strings.Contains(program, string(fault)) }

// Package release knows where components are published.
package release

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// official gives each project's download folder, file and checksum file.
var official = map[api.ComponentName]struct{ folder, file, checksums string }{
	api.Containerd: {
		"https://github.com/containerd/containerd/releases/download/v{version}/", "containerd-static-{version}-linux-{arch}.tar.gz",
		"{file}.sha256sum",
	},

	api.Runc: {"https://github.com/opencontainers/runc/releases/download/v{version}/", "runc.{arch}", "runc.sha256sum"},

	api.CNI: {
		"https://github.com/containernetworking/plugins/releases/download/v{version}/", "cni-plugins-linux-{arch}-v{version}.tgz",
		"{file}.sha256",
	},

	api.Kubelet: {"https://dl.k8s.io/release/v{version}/bin/linux/{arch}/", "kubelet", "{file}.sha256"},
	api.Kubeadm: {"https://dl.k8s.io/release/v{version}/bin/linux/{arch}/", "kubeadm", "{file}.sha256"},

	api.Agent: {
		"https://github.com/nodekiln/nodekiln/releases/download/v{version}/", "nodekiln-agent_{version}_linux_{arch}", "SHA256SUMS",
	},

	api.ECRProvider: {
		"https://artifacts.k8s.io/binaries/cloud-provider-aws/v{version}/linux/{arch}/", "ecr-credential-provider-linux-{arch}", "",
	},
	api.ACRProvider: {
		"https://github.com/kubernetes-sigs/cloud-provider-azure/releases/download/v{version}/",
		"azure-acr-credential-provider-linux-{arch}", "",
	},
}

// HasChecksums reports whether Digest knows where to look.
func HasChecksums(name api.ComponentName) bool { return official[name].checksums != "" }

// Location returns the URL or local path of a pinned component.
func Location(name api.ComponentName, pin api.Component, arch api.Arch) string {
	if pin.URL != "" {
		return strings.TrimPrefix(strings.ReplaceAll(pin.URL, "{arch}", string(arch)), "file://")
	}
	return strings.NewReplacer("{version}", pin.Version, "{arch}", string(arch)).Replace(official[name].folder + official[name].file)
}

// IsLocal tells a Location's path from a URL.
func IsLocal(location string) bool { return !strings.Contains(location, "://") }

var checksumLine = regexp.MustCompile(`(?m)^([0-9a-f]{64})(?:[ \t]+\*?(\S+))?\s*$`)

// Digest reads the SHA-256 that a project publishes beside an official release.
func Digest(ctx context.Context, client *http.Client, name api.ComponentName, version string, arch api.Arch) (string, error) {
	folder, file := path.Split(Location(name, api.Component{Version: version}, arch))
	url := folder + strings.ReplaceAll(official[name].checksums, "{file}", file)
	var list []byte
	err := fetch.Download(ctx, client, url, func(body io.Reader) (err error) {
		list, err = io.ReadAll(io.LimitReader(body, 1<<20))
		return err
	})
	if err != nil {
		return "", fmt.Errorf("%w; check that %s %s is released, or name a mirror in `url`", err, name, version)
	}
	for _, line := range checksumLine.FindAllStringSubmatch(string(list), -1) {
		if line[2] == "" || path.Base(line[2]) == file {
			return line[1], nil
		}
	}
	return "", fmt.Errorf("%s has no checksum for %s; set `sha256` in the spec", url, file)
}

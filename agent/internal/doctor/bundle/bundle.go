// Package bundle writes a support archive. It takes only what it lists, and no secret.
package bundle

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/redact"
)

// maxFile bounds each file. A longer one keeps its end.
const maxFile = 8 << 20

// commands hold no credential: no list of processes, no environment, no pod's log, and not cloud-init's.
var commands = map[string]string{
	"journal-nodekiln.txt":   "journalctl --no-pager -o short-iso -n 5000 -u nodekiln*",
	"journal-containerd.txt": "journalctl --no-pager -o short-iso -n 5000 -u containerd",
	"journal-kubelet.txt":    "journalctl --no-pager -o short-iso -n 5000 -u kubelet",
	"journal-networkd.txt":   "journalctl --no-pager -o short-iso -n 1000 -u systemd-networkd",
	"journal-kernel.txt":     "journalctl --no-pager -o short-iso -n 1000 -k --grep ^(?!(Kernel.c|C)ommand.line)",
	"units.txt":              "systemctl --no-pager --all list-units nodekiln* containerd* kubelet* systemd-networkd*",
	"addresses.txt":          "ip -details address",
	"routes-ipv4.txt":        "ip -4 route show table all",
	"routes-ipv6.txt":        "ip -6 route show table all",
	"rules.txt":              "ip rule",
	"guard-inet.txt":         "nft list table inet nodekiln_guard",
	"guard-bridge.txt":       "nft list table bridge nodekiln_guard",
	"guard-metadata.txt":     "nft list table inet nodekiln_metadata",
	"disks.txt":              "df -h / /var/lib/containerd /var/lib/kubelet",
}

var files = []string{"/etc/os-release", "/proc/version", "/etc/resolv.conf", "/etc/hosts", "/proc/swaps", "/proc/meminfo", "/proc/modules"}

// Write adds the reports to what it gathers, and writes all as a .tar.gz.
func Write(ctx context.Context, to io.Writer, m *machine.Machine, configPath string, reports map[string][]byte) error {
	content := maps.Clone(reports)
	for name, line := range commands {
		content[name] = run(ctx, m, strings.Fields(line))
	}
	for _, file := range files {
		content[path.Base(file)], _ = m.ReadFile(file) // one that cannot be read stays empty
	}
	config, secrets, err := redact.Config(configPath)
	if err != nil {
		return err
	}
	if config != nil {
		content["node.yaml"] = config
	}

	zipped := gzip.NewWriter(to)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(content)) {
		text := secrets.Hide(string(content[name]))
		text = text[max(0, len(text)-maxFile):]
		if err := archive.WriteHeader(&tar.Header{
			Name: "nodekiln-bundle/" + name, Mode: 0o600, Size: int64(len(text)), ModTime: m.Clock.Now(),
		}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, text); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

func run(ctx context.Context, m *machine.Machine, words []string) []byte {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	out, err := m.Programs.CombinedOutput(ctx, words[0], words[1:]...)
	if err != nil {
		out += fmt.Sprintf("\n%s: %v\n", words[0], err)
	}
	return []byte(out)
}

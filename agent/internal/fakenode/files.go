package fakenode

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// newRoot prefers memory to a disk, where the agent's syncs would take most of a test's time. Spare copies need a free GiB.
func newRoot(t *testing.T) string {
	t.Helper()
	const memory = "/dev/shm"
	var usage unix.Statfs_t
	if unix.Statfs(memory, &usage) != nil || usage.Bavail*uint64(usage.Bsize) < 2<<30 {
		return t.TempDir()
	}
	root, err := os.MkdirTemp(memory, "fakenode-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) }) // it goes with the next boot at the latest
	return root
}

// Path turns a node's path into one under Root.
func (n *Node) Path(name string) string { return filepath.Join(n.Root, name) }

// Store returns the node's components and sets.
func (n *Node) Store() store.Store { return store.Store{Root: n.Root} }

// ConfigPath is where the agent finds its NodeConfig.
func (n *Node) ConfigPath() string { return n.Path(spec.NodeConfigPath) }

// Write replaces a file, as someone other than the agent would.
func (n *Node) Write(name, content string) {
	n.t.Helper()
	file := n.Path(name)
	n.Must(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file+"~", []byte(content), 0o644), os.Rename(file+"~", file))
}

// WriteProgram is Write for a file that can be run.
func (n *Node) WriteProgram(name, content string) {
	n.t.Helper()
	n.Write(name, content)
	n.Must(os.Chmod(n.Path(name), 0o755))
}

// Read returns nothing for a file that is missing.
func (n *Node) Read(name string) string {
	content, _ := os.ReadFile(n.Path(name))
	return string(content)
}

// Has reports whether there is a file, a folder or a link.
func (n *Node) Has(name string) bool {
	_, err := os.Lstat(n.Path(name))
	return err == nil
}

func (n *Node) link(name, target string) {
	n.t.Helper()
	file := n.Path(name)
	n.Must(os.MkdirAll(filepath.Dir(file), 0o755), os.RemoveAll(file), os.Symlink(target, file))
}

// WriteConfig puts Config on the machine.
func (n *Node) WriteConfig() {
	n.t.Helper()
	text, err := spec.Encode(n.Config)
	n.Must(err)
	n.Write(spec.NodeConfigPath, string(text))
}

// WriteImage replaces the description of the machine's disk.
func (n *Node) WriteImage(image store.Image) {
	n.t.Helper()
	text, err := json.Marshal(image)
	n.Must(err)
	n.Write(store.ImageFile, string(text))
}

// RunAgentOf has the next agent take itself for that of a set.
func (n *Node) RunAgentOf(set store.Set) {
	n.link("/proc/self/exe", set.Dir(api.Agent)+"/nodekiln-agent")
}

// Current returns the set that the node is on.
func (n *Node) Current() store.Set {
	n.t.Helper()
	set, _, err := n.Store().Current()
	n.Must(err)
	return set
}

package project

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// lostFiles are the files and folders that the agent writes or passes over on a node, and what to use in place of each.
var lostFiles = []struct{ path, cause, remedy string }{
	{"/var/lib/kubelet/config.yaml", rewritten, "set its fields under the NodeConfig's `kubelet`"},
	{"/var/lib/kubelet/instance-config.yaml", rewritten, "set its fields under the NodeConfig's `kubelet`"},
	{"/var/lib/kubelet/kubeadm-flags.env", rewritten, "use the NodeConfig's `kubelet`, `labels`, `nodeIPs` or `externalCloudProvider`"},
	{"/var/lib/kubelet/credential-providers.json", rewritten, "use the Image's `credentialProviders`"},
	{"/var/lib/kubelet/acr-credential-provider.json", rewritten, "put yours at another path, and name that in the provider's `args`"},
	{"/etc/kubernetes/kubelet.conf", rewritten, "use the NodeConfig's `cluster`"},
	{"/etc/kubernetes/pki/ca.crt", rewritten, "use the NodeConfig's `cluster.ca`"},
	{"/etc/nodekiln/proxy", rewritten, "use the NodeConfig's `proxy`"},
	{"/etc/containerd/config.toml", "the pinned containerd does not read this file", "use the NodeConfig's `containerd.config`"},
	{"/var/lib/nodekiln", "the agent keeps its state here", "choose another folder"},
	{"/var/cache/nodekiln-agent", "the agent keeps its state here", "choose another folder"},
}

const rewritten = "the agent writes this path at boot"

// guardDropIn matches the guard's files for networkd.
var guardDropIn = regexp.MustCompile(`^/etc/systemd/network/[^/]+\.d/(00-nodekiln-accept|zz-nodekiln-deny)\.conf$`)

// CheckFiles refuses an Image's files that would have no effect on a node, or would break it.
func CheckFiles(image *api.Image, doc api.Document) api.Problems {
	recipe, _ := distros.For(image.Distro, image.Release, api.QEMU, api.AMD64) // a distro with none is refused elsewhere
	var problems api.Problems
	paths := map[string]bool{}
	for _, file := range image.Files {
		paths[file.Path] = true
	}
	for i, file := range image.Files {
		refuse := func(cause, remedy string) {
			problems = append(problems, doc.Problem(fmt.Sprintf("files[%d].path", i), cause, remedy))
		}
		for _, dir := range recipe.Mounted {
			if within(file.Path, dir) {
				refuse(dir+" is mounted over or emptied at boot", "choose another folder")
			}
		}
		if _, err := fs.Stat(units.Files(), strings.TrimPrefix(file.Path, "/")); err == nil || within(file.Path, store.Dir) {
			refuse("nodekiln writes this path", "choose another; to change a unit, add a drop-in under NAME.service.d")
		}
		for _, lost := range lostFiles {
			if within(file.Path, lost.path) {
				refuse(lost.cause, lost.remedy)
			}
		}
		if guardDropIn.MatchString(file.Path) {
			refuse(rewritten, "use the NodeConfig's `routerAdvertisements`, or another name for your drop-in")
		}
		if file.Path == "/etc/machine-id" || strings.HasPrefix(file.Path, "/etc/ssh/ssh_host_") {
			refuse("every node would share this identity", "remove it: each node makes its own at first boot")
		}
		for dir := path.Dir(file.Path); dir != "/" && dir != "."; dir = path.Dir(dir) {
			if paths[dir] {
				refuse(dir+" is listed as a file too", "remove one of the two")
			}
		}
	}
	return problems
}

func within(file, dir string) bool { return strings.HasPrefix(file+"/", dir+"/") }

// Files returns the Image's own.
func (p *Project) Files() ([]filetree.Entry, error) {
	var entries []filetree.Entry
	for _, f := range p.Image.Files {
		mode, err := strconv.ParseUint(f.Mode, 8, 12)
		if err != nil {
			return nil, fmt.Errorf("reading the mode of %s: %w", f.Path, err)
		}
		entry := filetree.Entry{Path: f.Path, Content: []byte(f.Content), Mode: uint32(mode)}
		if f.Source != "" {
			entry.Source = p.Local(f.Source)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

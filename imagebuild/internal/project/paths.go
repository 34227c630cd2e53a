package project

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units"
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
	isFile := map[string]bool{}
	for _, file := range image.Files {
		isFile[file.Path] = !file.Folder && file.Link == "" && file.Source == ""
	}
	for i, file := range image.Files {
		refuse := func(cause, remedy string) {
			problems = append(problems, doc.Problem(fmt.Sprintf("files[%d].path", i), cause, remedy))
		}
		checkPath(recipe, file.Path, refuse)
		for dir := path.Dir(file.Path); dir != "/" && dir != "."; dir = path.Dir(dir) {
			if isFile[dir] {
				refuse(dir+" is listed as a file too", "remove one of the two")
			}
		}
	}
	return problems
}

func checkPath(recipe distros.Recipe, name string, refuse func(cause, remedy string)) {
	for _, dir := range recipe.Mounted {
		if Within(name, dir) {
			refuse(dir+" is mounted over or emptied at boot", "choose another folder")
		}
	}
	if ours, err := fs.Stat(units.Files(), strings.TrimPrefix(name, "/")); err == nil && !ours.IsDir() || Within(name, store.Dir) {
		refuse("nodekiln writes this path", "choose another; to change a unit, give it a drop-in under `units`")
	}
	for _, lost := range lostFiles {
		if Within(name, lost.path) {
			refuse(lost.cause, lost.remedy)
		}
	}
	if guardDropIn.MatchString(name) {
		refuse(rewritten, "use the NodeConfig's `routerAdvertisements`, or another name for your drop-in")
	}
	if name == "/etc/machine-id" || strings.HasPrefix(name, "/etc/ssh/ssh_host_") {
		refuse("every node would share this identity", "remove it: each node makes its own at first boot")
	}
}

// Within reports whether a path is dir, or lies below it.
func Within(file, dir string) bool { return strings.HasPrefix(file+"/", dir+"/") }

// Package leftover finds what ties a root file system to one machine, or gives away a secret.
package leftover

import (
	"fmt"
	"io/fs"
	"strings"
)

// Kind sorts leftovers by their harm.
type Kind string

// The kinds.
const (
	Identity Kind = "identity"
	Secret   Kind = "secrets"
)

var rules = []struct {
	kind Kind
	what string
	// intended is true if an Image's own files may put it there.
	intended bool
	patterns string
}{
	{Identity, "a machine-id", false, "etc/machine-id var/lib/dbus/machine-id"},
	{Identity, "an SSH host key", false, "etc/ssh/ssh_host_*"},
	{Identity, "a random seed", false, "var/lib/systemd/random-seed var/lib/systemd/credential.secret"},
	{Identity, "cloud-init's instance state", false, "var/lib/cloud/instance var/lib/cloud/instances/* var/lib/cloud/data/*"},
	{
		Identity, "waagent's instance state", false,
		"var/lib/waagent/*.xml var/lib/waagent/*.prv var/lib/waagent/*.crt var/lib/waagent/*.pem var/lib/waagent/provisioned",
	},
	{Identity, "an NVMe host's id", true, "etc/nvme/hostid etc/nvme/hostnqn"},
	{Identity, "a ZFS host's id", true, "etc/hostid"},
	{Identity, "the state of a node", false, "var/lib/nodekiln/*"},
	{Secret, "a kubelet's certificate or key", false, "var/lib/kubelet/pki/*"},
	{Secret, "a cluster's credential", false, "etc/kubernetes/*kubelet.conf etc/kubernetes/*admin.conf etc/kubernetes/pki/*.key"},
	{Secret, "a join token", true, "etc/nodekiln/node.yaml* etc/nodekiln/.node.yaml*"},
	{Secret, "a proxy's settings", true, "etc/nodekiln/proxy/environment"},
	{Secret, "a login's key", true, "~/.ssh/id_* ~/.ssh/authorized_keys ~/.ssh/authorized_keys.d/*"},
	{
		Secret, "a builder's credential", true,
		"~/.aws/credentials ~/.azure ~/.docker/config.json ~/.kube/config ~/.netrc ~/.git-credentials",
	},
	{Secret, "a shell's history", true, "~/.bash_history"},
}

// Leftover is one file, link or folder.
type Leftover struct {
	Kind       Kind
	Path, What string
	// Remedy is set if removing the file would do harm, so that the user must decide.
	Remedy string
}

func (l Leftover) String() string { return l.Path + " is " + l.What }

// Find searches a root. The node layer's files are named by their absolute paths.
func Find(root fs.FS, layer map[string]string) ([]Leftover, error) {
	// Glob hides errors, so an unreadable root would pass.
	if _, err := fs.ReadDir(root, "etc"); err != nil {
		return nil, fmt.Errorf("looking for leftovers: %w", err)
	}
	var found []Leftover
	for _, rule := range rules {
		for _, name := range matches(root, rule.patterns) {
			info, err := fs.Lstat(root, name)
			if err != nil {
				continue // a pattern with no wildcard matches whether or not it exists
			}
			// An empty id is filled at boot, and D-Bus's copy may be a link to it.
			blank := strings.HasSuffix(name, "/machine-id") && (!info.Mode().IsRegular() || info.Size() == 0 || unset(root, name))
			if !blank && (!rule.intended || layer["/"+name] == "") {
				found = append(found, Leftover{Kind: rule.kind, Path: "/" + name, What: rule.what, Remedy: remedy(root, name)})
			}
		}
	}
	return found, nil
}

func unset(root fs.FS, name string) bool {
	id, err := fs.ReadFile(root, name)
	return err == nil && strings.TrimSpace(string(id)) == "uninitialized"
}

func remedy(root fs.FS, name string) string {
	if name != "etc/hostid" {
		return ""
	}
	if pools, err := fs.Stat(root, "etc/zfs/zpool.cache"); err != nil || pools.Size() == 0 {
		return ""
	}
	return "a pool needs it, so run `zpool export` and bake again, or add it to the Image's `files` if nodes may share it"
}

func matches(root fs.FS, patterns string) (names []string) {
	for pattern := range strings.FieldsSeq(patterns) {
		if inHome, ok := strings.CutPrefix(pattern, "~"); ok {
			names = append(names, matches(root, "root"+inHome+" home/*"+inHome)...)
		} else if !strings.Contains(pattern, "*") {
			names = append(names, pattern) // Glob would miss a dangling link
		} else {
			found, _ := fs.Glob(root, pattern) // the patterns are valid
			names = append(names, found...)
		}
	}
	return names
}

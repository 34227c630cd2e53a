package distros

import (
	"embed"
	"io/fs"
	"path"
	"strings"

	"github.com/nodekiln/nodekiln/units"
	"github.com/nodekiln/nodekiln/units/filetree"
)

//go:embed files
var embedded embed.FS

const unitDir = "/etc/systemd/system/"

// filesOf lists a folder of ./files by the paths that a node has for them.
func filesOf(folder string) []filetree.Entry {
	root, err := fs.Sub(embedded, "files/"+folder)
	if err != nil {
		panic(err) // the name is a constant
	}
	return list(root)
}

func list(root fs.FS) (files []filetree.Entry) {
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(root, name)
		files = append(files, filetree.File("/"+name, string(content)))
		return err
	})
	if err != nil {
		panic(err) // embedded files always read
	}
	return files
}

// since holds the first systemd that reads each of the settings that not every release has.
var since = map[string]int{"ManageForeignRoutes": 246, "ManageForeignRoutingPolicyRules": 249, "ManageForeignNextHops": 256}

// nodeFiles lists what every distro gets: the units as this systemd reads them, enabled, the agent on PATH, and safe defaults.
func nodeFiles(systemd int, binDir string) []filetree.Entry {
	files := []filetree.Entry{{Path: binDir + "/nodekiln-agent", Target: "/opt/nodekiln/current/nodekiln-agent"}}
	for _, file := range list(units.Files()) {
		var kept strings.Builder
		for line := range strings.Lines(string(file.Content)) {
			if key, _, _ := strings.Cut(line, "="); since[key] <= systemd {
				kept.WriteString(line)
			}
		}
		file.Content = []byte(kept.String())
		if file.Path == unitDir+"kubelet.service" {
			file.Mode = 0o600 // as the CIS benchmark asks
		}
		files = append(files, file)
		if strings.Contains(string(file.Content), "\nWantedBy=multi-user.target\n") {
			files = append(files, filetree.Entry{Path: unitDir + "multi-user.target.wants/" + path.Base(file.Path), Target: file.Path})
		}
	}
	return append(files, filesOf("node")...)
}

func masked(dir string, names ...string) (links []filetree.Entry) {
	for _, name := range names {
		links = append(links, filetree.Entry{Path: dir + name, Target: "/dev/null"})
	}
	return links
}

// mounted lists the folders that every distro mounts over or empties at boot.
var mounted = []string{"/dev", "/proc", "/run", "/sys", "/tmp", "/var/lock", "/var/run"}

// KubeadmDropIn is our file's name among those of each unit that kubeadm concerns.
const KubeadmDropIn = "05-nodekiln-kubeadm.conf"

// KubeadmFiles lists what an image that pins kubeadm gets. Under that name, the agent keeps its repairs out of the real one's way.
func (r Recipe) KubeadmFiles() []filetree.Entry {
	const current, gate = "/opt/nodekiln/current/", "nodekiln-kubeadm.service"
	return append(filesOf("kubeadm"),
		filetree.Link(unitDir+"multi-user.target.wants/"+gate, unitDir+gate),
		filetree.Link(r.BinDir+"/kubeadm", current+"nodekiln-agent"),
		filetree.Link(r.BinDir+"/kubelet", current+"kubelet"),
		filetree.Link(r.BinDir+"/ctr", current+"ctr"),
	)
}

package distros

import (
	"embed"
	"io/fs"
	"path"
	"strings"

	"github.com/nodekiln/nodekiln/units"
)

//go:embed files
var embedded embed.FS

const unitDir = "/etc/systemd/system/"

// filesOf lists a folder of ./files by the paths that a node has for them.
func filesOf(folder string) []File {
	root, err := fs.Sub(embedded, "files/"+folder)
	if err != nil {
		panic(err) // the name is a constant
	}
	return list(root)
}

func list(root fs.FS) (files []File) {
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(root, name)
		files = append(files, File{Path: "/" + name, Content: string(content)})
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
func nodeFiles(systemd int, binDir string) []File {
	files := []File{{Path: binDir + "/nodekiln-agent", Target: "/opt/nodekiln/current/nodekiln-agent"}}
	for _, file := range list(units.Files()) {
		var kept strings.Builder
		for line := range strings.Lines(file.Content) {
			if key, _, _ := strings.Cut(line, "="); since[key] <= systemd {
				kept.WriteString(line)
			}
		}
		files = append(files, File{Path: file.Path, Content: kept.String()})
		if strings.Contains(file.Content, "\nWantedBy=multi-user.target\n") {
			files = append(files, File{Path: unitDir + "multi-user.target.wants/" + path.Base(file.Path), Target: file.Path})
		}
	}
	return append(files, filesOf("node")...)
}

func masked(dir string, names ...string) (links []File) {
	for _, name := range names {
		links = append(links, File{Path: dir + name, Target: "/dev/null"})
	}
	return links
}

// mounted lists the folders that every distro mounts over or empties at boot.
var mounted = []string{"/dev", "/proc", "/run", "/sys", "/tmp", "/var/lock", "/var/run"}

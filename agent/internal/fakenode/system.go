package fakenode

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// System is a machine's operating system. The real dpkg and apt work on the node's root. Its archive, its services and its GRUB stand in.
type System struct {
	// Services holds the files that each maps, by its unit.
	Services map[string][]string
	// ArchiveIsDown fails every download, and Downloads counts the others.
	ArchiveIsDown bool
	Downloads     int
	// Panics names a kernel that does not boot, and Unbuilt one for which DKMS builds nothing.
	Panics, Unbuilt string

	node    *Node
	archive string
	// mapped holds the content of each of those files, as it was when the service started.
	mapped map[string]map[string]string
	next   string
}

// Deb describes a package. Control holds any further fields. Of Files, those in /etc are its configuration files.
type Deb struct {
	Name, Version, Control string
	Files                  map[string]string
}

// Install gives the machine its first packages.
func (n *Node) Install(services map[string][]string, debs ...Deb) {
	s := &System{Services: services, node: n, archive: n.t.TempDir(), mapped: map[string]map[string]string{}}
	n.System = s
	for _, file := range []string{"/var/lib/dpkg/status", "/usr/sbin/update-grub", "/usr/sbin/grub-reboot", "/usr/sbin/dkms",
		"/boot/grub/grub.cfg"} {
		n.Write(file, "")
	}
	s.Dpkg(debs...)
	for unit := range services {
		s.start(unit)
	}
}

// Dpkg installs packages as an administrator would.
func (s *System) Dpkg(debs ...Deb) {
	args := []string{"--install"}
	for _, d := range debs {
		args = append(args, filepath.Join(s.archive, s.build(d).Path))
	}
	_, err := s.dpkg(args)
	s.node.Must(err)
}

func (s *System) build(d Deb) api.Package {
	tree, files := s.node.t.TempDir(), map[string]string{}
	maps.Copy(files, d.Files)
	files["/DEBIAN/control"] = fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: all\n", d.Name, d.Version) +
		"Maintainer: nodekiln\nDescription: a stand-in\n more\n" + d.Control
	for name := range d.Files {
		if strings.HasPrefix(name, "/etc/") {
			files["/DEBIAN/conffiles"] += name + "\n"
		}
	}
	for name, content := range files {
		s.node.Must(os.MkdirAll(path.Dir(tree+name), 0o755), os.WriteFile(tree+name, []byte(content), 0o755))
	}
	p := api.Package{Name: d.Name, Version: d.Version, Archive: api.MainArchive, Path: d.Name + "_" + d.Version + ".deb"}
	_, errBuild := s.run("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, filepath.Join(s.archive, p.Path))
	digest, err := fetch.Digest(filepath.Join(s.archive, p.Path))
	s.node.Must(errBuild, err)
	p.SHA256 = digest
	return p
}

// Offer puts packages in the archive, and their set in the cluster.
func (s *System) Offer(named []string, debs ...Deb) *api.PackagePin {
	set := &api.KilnPackageSet{Spec: api.PackageSet{Distro: api.Debian, Release: "13", Arch: api.AMD64, Named: named}}
	for _, d := range debs {
		set.Spec.Packages = append(set.Spec.Packages, s.build(d))
	}
	pin := set.Spec.Pin()
	if s.node.Cluster.Sets == nil {
		s.node.Cluster.Sets = map[string]*api.KilnPackageSet{}
	}
	s.node.Cluster.Sets[pin.SHA256] = set
	return &pin
}

// Versions lists what dpkg has, with the state of any package that is not set up.
func (s *System) Versions() string {
	said, err := s.run("dpkg-query", "--admindir", s.node.Path("/var/lib/dpkg"), "--show", "--showformat",
		"${Package}=${Version}:${db:Status-Status} ")
	s.node.Must(err)
	present := slices.DeleteFunc(strings.Fields(said), func(word string) bool { return strings.HasSuffix(word, ":config-files") })
	return strings.ReplaceAll(strings.Join(present, " "), ":installed", "")
}

func (s *System) run(program string, args ...string) (string, error) {
	said, err := tool.Command(s.node.t.Context(), program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return string(said), err
}

func (s *System) dpkg(args []string) (string, error) {
	defer s.showMaps()
	own := []string{"--root", s.node.Root, "--log", os.DevNull, "--force-not-root,script-chrootless,unsafe-io,bad-path"}
	return s.run("dpkg", append(own, args...)...)
}

func (s *System) start(unit string) {
	s.mapped[unit] = map[string]string{}
	for _, file := range s.Services[unit] {
		s.mapped[unit][file] = s.node.Read(file)
	}
	s.showMaps()
}

func (s *System) showMaps() {
	for i, unit := range slices.Sorted(maps.Keys(s.Services)) {
		var lines string
		for file, content := range s.mapped[unit] {
			if now, _ := os.ReadFile(s.node.Path(file)); string(now) != content { // it may be gone
				file += " (deleted)"
			}
			lines += "7f00-7f10 r-xp 00000000 fe:01 42      " + file + "\n"
		}
		s.node.Write(fmt.Sprint("/proc/", 9000+i, "/maps"), lines)
		s.node.Write(fmt.Sprint("/proc/", 9000+i, "/cgroup"), "0::/system.slice/"+unit+"\n")
	}
}

// answer runs a program. isOwn is false for one that is none of the system's.
func (s *System) answer(name string, args []string) (said string, isOwn bool, err error) {
	switch root := s.node.Root; name {
	case "systemd-run":
		said, err = s.dpkg(args[slices.Index(args, "dpkg")+1:])
	case "dpkg-deb":
		said, err = s.run(name, args...)
	case "dpkg-divert":
		said, err = s.run(name, append([]string{"--root", root}, args...)...)
	case "apt-get":
		if args[0] == "indextargets" {
			return "http://archive.example/\n", true, nil
		}
		own := []string{"-o", "Dir=" + root, "-o", "Dir::State::status=" + root + "/var/lib/dpkg/status"}
		said, err = s.run(name, append(own, args...)...)
	case "/usr/lib/apt/apt-helper":
		if s.ArchiveIsDown {
			return "", true, errors.New("503 Service Unavailable")
		}
		s.Downloads++
		said, err = s.run("cp", filepath.Join(s.archive, path.Base(args[1])), args[2])
	case "grub-probe":
		said = map[string]string{"--target=fs": "ext2", "--target=fs_uuid": "1234"}[args[0]]
	case "update-grub":
		s.writeMenu()
	case "grub-reboot":
		s.next = args[0]
	case "grub-editenv":
		s.next = ""
	case "dkms":
		if release := args[len(args)-1]; release != s.Unbuilt {
			said = "driver/1.0, " + release + ", x86_64: installed\n"
		}
	default:
		return "", false, nil
	}
	return said, true, err
}

func (s *System) kernels() (releases []string) {
	images, _ := filepath.Glob(s.node.Path("/boot/vmlinuz-*")) // the pattern is constant
	for _, image := range slices.Backward(images) {
		releases = append(releases, strings.TrimPrefix(path.Base(image), "vmlinuz-"))
	}
	return releases
}

func (s *System) writeMenu() {
	settings, _ := os.ReadFile(s.node.Path("/etc/default/grub.d/zz-nodekiln-kernel.cfg")) // there may be none
	_, chosen, _ := strings.Cut(string(settings), "GRUB_DEFAULT='")
	chosen, _, _ = strings.Cut(chosen, "'")
	menu := fmt.Sprintf("set default=%q\n", cmp.Or(chosen, "0"))
	for _, release := range s.kernels() {
		menu += "menuentry $menuentry_id_option 'gnulinux-" + release + "-advanced-1234'\n"
	}
	s.node.Write("/boot/grub/grub.cfg", menu)
}

// Boot is Node.Reboot through GRUB. It returns the kernel that then runs.
func (s *System) Boot() string {
	chosen, _, _ := strings.Cut(s.node.Read("/boot/grub/grub.cfg"), "\n")
	chosen, s.next = cmp.Or(s.next, chosen), ""
	kernels := s.kernels()
	release := kernels[max(0, slices.IndexFunc(kernels, func(release string) bool { return strings.Contains(chosen, "-"+release+"-") }))]
	if release == s.Panics && !strings.HasPrefix(chosen, "set default") {
		return s.Boot()
	}
	s.node.Reboot()
	s.node.Write("/proc/sys/kernel/osrelease", release)
	for unit := range s.Services {
		s.start(unit)
	}
	return release
}

//go:build lab

package custom

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const motd = "This node is managed by the platform team.\n"

// withDownload returns the example with a file from a URL, whose content is then in the lab's cache.
func withDownload(t *testing.T) lab.Project {
	t.Helper()
	dir := lab.Dir(t, "files")
	lab.WriteFile(t, dir+"/motd", motd)
	p := lab.LockedProject(t)
	p.Edit(t, func(image *api.Image) {
		image.Files = append(image.Files,
			api.File{Path: "/etc/motd", URL: lab.ServeFolder(t, dir) + "/motd", SHA256: fetch.Sum([]byte(motd))})
	})
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	return p
}

func TestCustomUnitsFilesCAsAndRuntimesNeedNoNewBase(t *testing.T) {
	p := withDownload(t)
	build := func(edit func(*api.Image)) lab.Result {
		p.Edit(t, edit)
		lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
		return lab.Finish(p.Offline("build", "image.yaml", "--out", "next"))
	}
	lab.Contains(t, build(func(image *api.Image) {
		image.Units, image.Kernel.Modules = []api.Unit{{Name: "nginx", Enable: true}}, []string{"no_such"}
		image.Files[1].Owner = "ops"
	}).Stderr, "the image has no unit nginx.service", "has no module no_such", `/etc/passwd has no "ops"`)

	ca := lab.Tool("signing/certificate.pem")
	lab.WriteFile(t, p.Path("tree/sub/tool"), "#!/bin/sh\n")
	lab.Run("sh", "-ec", `cd "$0"; chmod 755 sub/tool; ln -s sub/tool link`, p.Path("tree")).Out(t)
	build(func(image *api.Image) {
		image.Units = []api.Unit{
			{Name: "nftables", Enable: true}, {Name: "getty@tty9", Enable: true}, {Name: "e2scrub_all.timer", Mask: true},
		}
		image.Kernel.Modules, image.TrustedCAs = []string{"ip-vs"}, []string{lab.ReadFile(t, ca)}
		image.Files[1].Owner = "daemon:adm"
		image.Files = append(image.Files, api.File{Path: "/srv/tree", Source: "tree", Mode: "0640", Owner: "7"},
			api.File{Path: "/usr/games", Folder: true, Mode: "0711"})
		image.Runtimes = map[string]api.Runtime{"crun": {Component: api.Component{Version: "1.21", URL: "parts/crun/crun"}}}
	}).Out(t)
	next := lab.Disk(p.Path("next/qemu-amd64"))
	changes := lab.Finish(p.Offline("diff", string(p.Disk()), string(next))).Stdout
	lab.Contains(t, changes, "unit nftables.service", "crun-runtime", "owner of /etc/motd", "ca-certificates.crt", "kernel.modules")
	if regexp.MustCompile(`(?m)^base `).MatchString(changes) {
		t.Errorf("it made a new base:\n%s", changes)
	}
	lab.Contains(t, lab.ReadFile(t, string(next)+"/sbom.cdx.json"), `"crun-runtime"`, fetch.Sum([]byte(motd)))

	node := lab.NewContainer(t, next, "layer")
	lab.WriteFile(t, node.Path("/root/ca.pem"), lab.ReadFile(t, ca))
	lab.Contains(t, node.Sh(`openssl verify -no-CAfile -no-CAstore /root/ca.pem
		openssl verify -no-CApath -no-CAstore -CAfile /etc/ssl/certs/ca-certificates.crt /root/ca.pem
		sum=$(sort /etc/ssl/certs/ca-certificates.crt | md5sum); update-ca-certificates
		test "$sum" = "$(sort /etc/ssl/certs/ca-certificates.crt | md5sum)"
		stat -c '%n %u:%g %a' /etc/motd /usr/games /srv/tree/sub /srv/tree/sub/tool; readlink /srv/tree/link
		systemctl is-enabled nftables e2scrub_all.timer || true; ls /etc/systemd/system/getty.target.wants`).Out(t),
		"/etc/motd 1:4 644", "games 0:0 711", "/srv/tree/sub 7:7 755", "/srv/tree/sub/tool 7:7 750\nsub/tool\nenabled\nmasked",
		"getty@tty9")
}

func TestCustomHookThatFailsOrMakesAKeyLeavesNoDisk(t *testing.T) {
	for script, want := range map[string][]string{
		"ip -brief link | grep -v ^lo || echo no network\r\nfalse\r\necho not reached": {"no network\nthe hook mine failed with code 1"},
		"openssl genpkey -algorithm ed25519 -out /etc/mine.key":                        {"/etc/mine.key is a private key"},
	} {
		p := lab.LockedProject(t)
		lab.Must(t, os.Symlink(lab.ColdCache(t), p.Path("cache")))
		lab.WriteFile(t, p.Path("hook.sh"), script)
		p.Edit(t, func(image *api.Image) { image.Hooks = []api.Hook{{Name: "mine", Source: "hook.sh"}} })
		lab.Contains(t, lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Stderr, "hook mine is number 1")
		lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
		lab.Contains(t, lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Stderr, want...)
		if _, err := os.Stat(string(p.Disk())); err == nil {
			t.Errorf("%q left a disk", script)
		}
	}
}

func TestCustomBake(t *testing.T) {
	node := lab.NewContainer(t, lab.VendorImage(t), "baked")
	node.Upload(t, lab.NewProject(t, func(image *api.Image) {
		image.Users = []api.User{{Name: "ops", UID: 2000, Groups: []string{"adm"}, Sudo: true}}
		image.Hooks = []api.Hook{{Name: "links", Script: "ip -brief link >/etc/links"}}
		image.Files = append(image.Files, api.File{Path: "/srv/mine", Content: "x", Owner: "ops", Mode: "4750"},
			api.File{Path: "/etc/modprobe.d/mine.conf", Content: "options loop max_loop=9\n"})
		image.Units, image.Kernel.Args = []api.Unit{{Name: "nftables", Enable: true}}, []string{"mine=1"}
		image.TrustedCAs = []string{lab.ReadFile(t, lab.Tool("signing/certificate.pem"))}
	}))
	// GRUB's generator needs a block device, so only its call and its input are seen here.
	node.Sh(`printf '#!/bin/sh\ncat /etc/default/grub.d/* >/root/menu\n' >/usr/sbin/update-grub
		cd /srv; ./nodekiln bake image.yaml --yes`).Out(t)
	lab.Contains(t, node.Sh(`id ops; stat -c '%U %a' /srv/mine; echo links=$(wc -l </etc/links); systemctl is-enabled nftables
		lsinitramfs /boot/initrd.img-* | grep mine; cat /root/menu
		sudo -l -U ops; openssl verify /usr/local/share/ca-certificates/*`).Out(t),
		"uid=2000(ops) gid=2000(ops) groups=2000(ops),4(adm)", "ops 4750", "links=1\nenabled",
		"etc/modprobe.d/mine.conf", "mine=1", "NOPASSWD")
}

// The lab's kernel has no ZFS, so a cache file that is not empty stands in for an imported pool.
func TestCustomBakeNeitherRemovesNorSharesTheHostIDOfAPool(t *testing.T) {
	node := lab.NewContainer(t, lab.VendorImage(t), "pool")
	node.Upload(t, lab.NewProject(t))
	const bake = "cd /srv; ./nodekiln bake image.yaml --yes"
	node.Sh("mkdir -p /etc/zfs; echo tank >/etc/zfs/zpool.cache; printf mine >/etc/hostid").Out(t)
	if r := node.Sh(bake); r.Code != 3 || !strings.Contains(r.Stdout, "zpool export") {
		t.Errorf("with a pool: %+v", r)
	}
	lab.Contains(t, node.Sh("cat /etc/hostid").Out(t), "mine")

	lab.Contains(t, node.Sh(": >/etc/zfs/zpool.cache; "+bake).Out(t), "ok  identity")
	node.Sh("test ! -e /etc/hostid").Out(t)
}

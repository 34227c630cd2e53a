package custom

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
)

const base = `apiVersion: nodekiln.dev/v1
kind: Image
name: a
distro: debian
release: "13"
components: {containerd: {version: 2.3.7}, runc: {version: 1.4.1}, cni: {version: 1.1.1}, kubelet: {version: 1.34.3}}
`

func load(t *testing.T, fields string) (*project.Project, []project.File) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("NODEKILN_CACHE", t.TempDir())
	errWrite := os.WriteFile("image.yaml", []byte(base+fields), 0o644)
	p, err := project.Load("image.yaml", io.Discard)
	if err := errors.Join(errWrite, err); err != nil {
		t.Fatal(err)
	}
	files, err := p.Files(t.Context(), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return p, files
}

func text(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content)} }

var root = fstest.MapFS{
	"etc/passwd":                          text("chrony:x:101:104::/:\n"),
	"etc/group":                           text("adm:x:4:\n"),
	"etc/ssl/certs/ca-certificates.crt":   text("others\n"),
	"etc/ssl/certs/69de6b6f.0":            {Mode: fs.ModeSymlink, Data: []byte("another.pem")},
	"usr/lib/systemd/system/a.service":    text("[Install]\nWantedBy=x.target \\\n y.target\nAlias=b.service\nAlso=a.socket gone.timer\n"),
	"usr/lib/systemd/system/a.socket":     text("[Install]\nRequiredBy=sockets.target\nAlso=a.service\n"),
	"usr/lib/systemd/system/t@.service":   text("[Install]\nWantedBy=link@%i.target\n"),
	"usr/lib/systemd/system/bare.service": text("[Service]\nExecStart=true\n"),
}

// describe returns a line for each entry, or the error.
func describe(t *testing.T, fields string, root fs.FS) string {
	t.Helper()
	p, files := load(t, fields)
	entries, err := Entries(p, p.Targets[0].Recipe, files, root)
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, e := range entries {
		line := fmt.Sprint(strings.TrimPrefix(e.Path, ownUnits), " ", path.Base(e.Target+"/"), " ", e.Owner, " ", string(e.Content))
		lines = append(lines, strings.Join(strings.Fields(strings.NewReplacer(" / ", " ", "<nil>", "").Replace(line)), " "))
	}
	return strings.Join(lines, "\n")
}

func TestEntries(t *testing.T) {
	for _, c := range []struct{ fields, want string }{
		{"units: [{name: a, enable: true}]", "x.target.wants/a.service a.service\ny.target.wants/a.service a.service\n" +
			"b.service a.service\nsockets.target.requires/a.socket a.socket"},
		{"units: [{name: a.socket, enable: true}, {name: a, mask: true}]", "a.service null\nsockets.target.requires/a.socket a.socket"},
		{"units: [{name: t@eth0, enable: true}]", "link@eth0.target.wants/t@eth0.service t@.service"},
		{`units: [{name: bare, enable: true, dropIns: {on: "[Install]\nWantedBy=x.target"}}]`,
			"bare.service.d/on.conf [Install] WantedBy=x.target\nx.target.wants/bare.service bare.service"},
		{`files: [{path: /a, owner: chrony}, {path: /b, owner: "chrony:adm"}, {path: /c, owner: "root:9"}, {path: /d, owner: 7}]`,
			"/a &{101 104}\n/b &{101 4}\n/c &{0 9}\n/d &{7 7}"},
		{"sysctls: {vm/swappiness: 0, net.ipv6.conf.all.forwarding: 1}", sysctlsFile + " vm.swappiness = 0"},
	} {
		if got := describe(t, c.fields, root); got != c.want {
			t.Errorf("%s gives\n%s\nand not\n%s", c.fields, got, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		fields, want string
		root         fs.FS
	}{
		{"units: [{name: typo, mask: true}]", "image.yaml:7: units[0].name: the image has no unit typo.service", root},
		{"units: [{name: bare, enable: true}]", "does not say when it is to start", root},
		{"units: [{name: t@.service, enable: true}]", "is a template", root},
		{"units: [{name: kubelet, mask: true}]", "nodekiln decides when", root},
		{"units: [{name: apt-daily.timer, enable: true}]", "is masked in the image", root},
		{"units: [{name: a, enable: true}]", "a vendor's own units cannot be read", nil},
		{"files: [{path: /a, owner: chron}]", `files[0].owner: the image's /etc/passwd has no "chron"`, root},
		{"files: [{path: /a, owner: chrony}]", "cannot be looked up in a vendor's image", nil},
		{"kernel: {modules: [typo]}", "has no module typo", root},
	} {
		if got := describe(t, c.fields, c.root); !strings.Contains(got, c.want) {
			t.Errorf("%s gives\n%s", c.fields, got)
		}
	}
}

// The subject has capitals and a doubled space. `openssl x509 -hash` prints 69de6b6f.
const ca = `-----BEGIN CERTIFICATE-----
MIIB1DCCAXugAwIBAgIUGzSeMG3oI1hf/nZFMYhl9GpDx1IwCgYIKoZIzj0EAwIw
PzELMAkGA1UEBhMCREUxFjAUBgNVBAoMDUV4YW1wbGUgIENvcnAxGDAWBgNVBAMM
D0V4YW1wbGUgUm9vdCBDQTAgFw0yNjEyMzExMjA0MDlaGA8yMTI2MTIwNzEyMDQw
OVowPzELMAkGA1UEBhMCREUxFjAUBgNVBAoMDUV4YW1wbGUgIENvcnAxGDAWBgNV
BAMMD0V4YW1wbGUgUm9vdCBDQTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABJpu
YdyDJQI3asYe7vBZkjiI/jsDcc0PeYG5MhwPUHgoVu8yrbOlUgVDufN4UPY+pcxN
vuiNzVWUlejyTc305uijUzBRMB0GA1UdDgQWBBTJNB+XUOoW5vcXGHUb13zSbAg0
FDAfBgNVHSMEGDAWgBTJNB+XUOoW5vcXGHUb13zSbAg0FDAPBgNVHRMBAf8EBTAD
AQH/MAoGCCqGSM49BAMCA0cAMEQCIEesbmMeBNxgXExNXYLKl9UlgJiY1ArPQrHD
Hl6kk/9UAiAKVEzK3H5BcFJY6DGUZzM1DC87suUbCn5i6nh33VpGiQ==
-----END CERTIFICATE-----
`

func TestCAIsFiledAsOpenSSLLooksForItBesideOthers(t *testing.T) {
	got := describe(t, fmt.Sprintf("trustedCAs: [%q]", ca), root)
	if !strings.Contains(got, "/etc/ssl/certs/69de6b6f.1 nodekiln-") || !strings.Contains(got, bundle+" others -----BEGIN") {
		t.Errorf("it gives\n%s", got)
	}
}

func TestOnlyWhatRunsInsideOrShapesTheInitramfsChangesTheBase(t *testing.T) {
	digest := func(fields string) string {
		p, files := load(t, fields)
		setup, errSetup := Setup(p, files, false)
		sum, err := project.Digest(setup)
		if err := errors.Join(errSetup, err); err != nil {
			t.Fatal(err)
		}
		return sum
	}
	for _, c := range []struct {
		one, other string
		same       bool
	}{
		{"", "files: [{path: /etc/motd}]\nunits: [{name: a, mask: true}]\nkernel: {modules: [a]}", true},
		{"users: [{name: a, uid: 7}]", "users: [{name: a, uid: 7, sudo: true}]", true},
		{`hooks: [{name: a, script: "b\n"}]`, `hooks: [{name: a, script: "b\r\n"}]`, true},
		{"hooks: [{name: a, script: b}]", "hooks: [{name: a, script: c}]", false},
		{"users: [{name: a, uid: 7}]", "users: [{name: a, uid: 8}]", false},
		{"files: [{path: /etc/modprobe.d/a.conf}]", "files: [{path: /etc/modprobe.d/a.conf, content: b}]", false},
		{"", "kernel: {blockedModules: [a]}", false},
	} {
		if (digest(c.one) == digest(c.other)) != c.same {
			t.Errorf("%q and %q: want the same base to be %t", c.one, c.other, c.same)
		}
	}
}

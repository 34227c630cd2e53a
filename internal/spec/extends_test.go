package spec

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/api"
)

const header = "apiVersion: nodekiln.dev/v1\nkind: Image\n"

func load(t *testing.T, files map[string]string) (*api.Image, api.Document, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(header+text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return Load[*api.Image]("pools/web.yaml")
}

const company = `name: company
distro: debian
release: "13"
archs: [amd64, arm64]
components:
  containerd: {version: 2.3.7, url: "parts/containerd-{arch}.tar.gz"}
  runc: {version: 1.4.0, url: "https://files.example/runc-{arch}"}
  cni: {version: 1.9.0}
  kubelet: {version: 1.34.3}
images: [./saved, registry.example/a:1]
packages: [jq, curl, debs/agent.deb]
files:
  - {path: /etc/a, source: a.conf}
  - {path: /etc/b, content: of the company}
`

func TestAnImageBuildsOnThoseThatItExtends(t *testing.T) {
	image, doc, err := load(t, map[string]string{
		"base/company.yaml": company,
		"pools/team.yaml":   "extends: ../base/company.yaml\narchs: [arm64]\npackages: [curl=8.1]\n",
		"pools/web.yaml": "extends: team.yaml\nname: web\ncomponents: {runc: {version: 1.4.1}}\n" +
			"files: [{path: /etc/b, source: b.conf}]\n",
	})
	if err != nil {
		t.Fatal(err)
	}
	runc := image.Components[api.Runc]
	for want, got := range map[string]string{
		"web debian [arm64]":                     fmt.Sprint(image.Name, " ", image.Distro, " ", image.Archs),
		"../base/parts/containerd-{arch}.tar.gz": image.Components[api.Containerd].URL,
		"1.4.1":                                  runc.Version + runc.URL,
		"[../base/saved registry.example/a:1]":   fmt.Sprint(image.Images),
		"[jq ../base/debs/agent.deb curl=8.1]":   fmt.Sprint(image.Packages),
		"2 ../base/a.conf b.conf":                fmt.Sprint(len(image.Files), " ", image.Files[0].Source, " ", image.Files[1].Source),
	} {
		if got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	}
	for field, want := range map[string]string{
		"files[0].source": "base/company.yaml:15: files[0].source", "files[1].path": "pools/web.yaml:6: files[0].path",
		"packages[2]": "pools/team.yaml:5: packages[0]", "components.cni.version": "base/company.yaml:10: components.cni.version",
	} {
		if got := doc.Problem(field, "", "").String(); !strings.HasPrefix(got, want) {
			t.Errorf("want %s, got %s", want, got)
		}
	}
}

func TestAFaultOfAnExtendedImageNamesItsOwnFile(t *testing.T) {
	for base, want := range map[string]string{
		"extends: ../pools/web.yaml":         "base/a.yaml:3: extends: makes a loop: pools/web.yaml extends base/a.yaml",
		"extends: missing.yaml":              "base/a.yaml:3: extends: stat base/missing.yaml",
		"extends: ..":                        "is not a plain file",
		"package: [jq]":                      "base/a.yaml:3: package: unknown field",
		company + "platforms: [gcp]":         "base/a.yaml:17: platforms[0]",
		company + "---\n" + header + company: "pools/web.yaml:3: extends: base/a.yaml holds 2 Images",
		company:                              "pools/web.yaml:1: name: is missing",
	} {
		_, _, err := load(t, map[string]string{"base/a.yaml": base, "pools/web.yaml": "extends: ../base/a.yaml"})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// A field that the merge forgot would be lost without a word.
func TestEveryFieldButTheNameIsInherited(t *testing.T) {
	key, errKey := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	der, errDER := x509.MarshalPKIXPublicKey(key.Public())
	ca, _, errCA := cert.GenerateSelfSignedCertKey("ca.example", nil, nil)
	whole := company + fmt.Sprintf(`platforms: [aws]
credentialProviders: {ecr-credential-provider: {version: 1.37.0}}
sandboxImage: registry.example/pause:1
repositories: [{name: more, components: [contrib]}]
archive: {url: "http://a.example", securityURL: "http://b.example", snapshotURL: "http://c.example", keyring: keys.gpg}
allowShared: [/etc/a.key]
mirror: mirror
kernel: {package: linux-image-amd64, args: [a], modules: [b], blockedModules: [c], signingKey: k, signingCertificate: c}
units: [{name: a, mask: true}]
users: [{name: ops, uid: 2000}]
sysctls: {vm.swappiness: 0}
hooks: [{name: a, source: a.sh, inputs: [b]}]
runtimes: {crun: {version: 1.21, url: crun}}
hardening: cis
trustedCAs: [%q]
trustedKeys: [%q]`, ca, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
	want, _, errWant := load(t, map[string]string{"pools/web.yaml": whole})
	got, _, errGot := load(t, map[string]string{"pools/a.yaml": whole, "pools/web.yaml": "name: company\nextends: a.yaml"})
	if err := errors.Join(errKey, errDER, errCA, errWant, errGot); err != nil {
		t.Fatal(err)
	}
	want.Extends = "a.yaml"
	for field, value := range reflect.ValueOf(*want).Fields() {
		inherited := reflect.ValueOf(*got).FieldByIndex(field.Index)
		if value.IsZero() || !reflect.DeepEqual(value.Interface(), inherited.Interface()) {
			t.Errorf("%s is %v, and is inherited as %v", field.Name, value, inherited)
		}
	}
}

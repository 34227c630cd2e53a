package leftover

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/md5"
	crypto "crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func newKey(t *testing.T) (der []byte, armored string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), crypto.Reader)
	if err == nil {
		der, err = x509.MarshalPKCS8PrivateKey(key)
	}
	if err != nil {
		t.Fatal(err)
	}
	return der, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func TestSecretsAreKnownByTheirContent(t *testing.T) {
	der, armored := newKey(t)
	source := rand.NewChaCha8([32]byte{})
	random := func(n int) []byte {
		data := make([]byte, n)
		_, _ = source.Read(data) // it never fails
		return data
	}
	letters := func(alphabet string, n int) string {
		word := random(n)
		for i, b := range word {
			word[i] = alphabet[int(b)%len(alphabet)]
		}
		return string(word)
	}
	uuid := func() string {
		return fmt.Sprintf("%x-%x-%x-%x-%x", random(4), random(2), random(2), random(2), random(6))
	}
	const capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	for range 50 {
		for content, mode := range map[string]fs.FileMode{
			"# a certificate follows\n" + armored:       0o644,
			string(der):                                 0o644,
			string(random(32)):                          0o644,
			string(random(1000)):                        0o400,
			uuid() + "\n":                               0o644,
			fmt.Sprintf("%x\n", random(16)):             0o644,
			letters(capitals, 20):                       0o400,
			"nqn.2014-08.org.nvmexpress:uuid:" + uuid(): 0o644,
			fmt.Sprintf("## DO NOT EDIT\nInitiatorName=iqn.1993-08.org.debian:01:a%x\n", random(6)):            0o600,
			"[auto]\nserver-uuid=" + uuid() + "\n":                                                             0o644,
			"[client]\nuser = maint\npassword = " + letters(capitals+strings.ToLower(capitals), 16):            0o600,
			"key \"rndc\" {\n\tsecret \"a1B2c3" + base64.StdEncoding.EncodeToString(random(128)) + "\";\n};\n": 0o640,
		} {
			if describeSecret([]byte(content), mode) == "" {
				t.Errorf("%q passes", content)
			}
		}
	}
	for _, content := range []string{
		"It starts with -----BEGIN PRIVATE KEY-----\nand goes on.\n", "GenerateName=yes\n", "RESUME=UUID=" + uuid() + "\n",
		fmt.Sprintf("%x  /boot/initrd.img-6.12.1-cloud-amd64\n", random(20)), "00000000-0000-0000-0000-000000000000\n",
		"20260101120000000\n",
		"/usr/lib/x86_64-linux-gnu\n", "[a]\nkey = PreferNoScheduleAlways\n", "\x1f\x8b\x08" + string(random(253)), string(random(1000)),
		"\xff" + strings.Repeat("\x00ab", 85),
	} {
		if what := describeSecret([]byte(content), 0o644); what != "" {
			t.Errorf("%q counts as %s", content, what)
		}
	}
}

func TestOnlyWhatAScriptWroteIsFound(t *testing.T) {
	keys := map[string]string{}
	for _, name := range []string{"shipped", "conffile", "changed", "own", "allowed", "written", "early"} {
		_, keys[name] = newKey(t)
	}
	s := NewSearch(map[string]string{"/etc/own": "sha256:" + fetch.Sum([]byte(keys["own"]))}, []string{"/var/lib/*/allowed"})
	const initramfs = "/boot/initrd.img-1"
	for name, content := range map[string]string{
		"/var/lib/dpkg/info/a.md5sums": fmt.Sprintf("%x  usr/share/shipped\n%x  usr/share/changed\n", md5.Sum([]byte(keys["shipped"])),
			md5.Sum(nil)),
		"/var/lib/dpkg/status":         fmt.Sprintf("Conffiles:\n /etc/conffile %x obsolete\n", md5.Sum([]byte(keys["conffile"]))),
		"/var/lib/dpkg/info/a.preinst": keys["written"],
		"/usr/share/shipped":           keys["shipped"],
		"/usr/share/changed":           keys["changed"],
		"/etc/conffile":                keys["conffile"],
		"/etc/own":                     keys["own"],
		"/var/lib/a/allowed":           keys["allowed"],
		"/var/lib/a/written":           keys["written"],
		Inside(initramfs, "etc/copy"):  keys["allowed"],
		Inside(initramfs, "./early"):   keys["early"],
	} {
		if s.Wants(name, int64(len(content))) {
			s.Add(name, 0o600, []byte(content))
		}
	}
	const want = "[/boot/initrd.img-1:/early is a private key /usr/share/changed is a private key /var/lib/a/written is a private key]"
	if got := fmt.Sprint(s.Found()); got != want {
		t.Errorf("got %s", got)
	}
}

package userdata

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

const ed25519Key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOcMwtQGC9/Hpj9vqIH7i6Kv5b96O+9jVD85HM0HL/8d"

func keyLine(kind string, wire []byte) string {
	return kind + " " + base64.StdEncoding.EncodeToString(wire)
}

func TestEachKeyIsAuthorizedOnce(t *testing.T) {
	curve, err1 := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	primes, err2 := rsa.GenerateKey(rand.Reader, 1024)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	curveKey, _ := ssh.NewPublicKey(curve.Public())
	primesKey, _ := ssh.NewPublicKey(primes.Public())
	want := []string{
		ed25519Key + " J\u00f6rg's laptop: #1",
		`from="10.0.0.0/8",command="echo a, b",no-pty ` + keyLine(curveKey.Type(), curveKey.Marshal()),
		keyLine(primesKey.Type(), primesKey.Marshal()),
		keyLine(ssh.KeyAlgoSKED25519,
			ssh.Marshal(struct{ Kind, Key, Application string }{ssh.KeyAlgoSKED25519, strings.Repeat("a", 32), "ssh:"})),
	}
	files := []string{save(t, "\ufeff# team\r\n\r\n"+strings.Join(want[:3], " \r\n\t")), save(t, want[0]+"\n"+want[3])}
	if got := readCloudConfig(t, string(render(t, Options{KeyFiles: files}).Text)).Keys; !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}

func TestBadKeysAreRefusedUnquoted(t *testing.T) {
	block, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, 32)), "")
	if err != nil {
		t.Fatal(err)
	}
	private := string(pem.EncodeToMemory(block))
	secret := strings.Split(private, "\n")[3]
	for text, want := range map[string]string{
		ed25519Key + "\n" + private:         "private key",
		ed25519Key + "\n" + secret:          ":2: is not an SSH public key",
		ed25519Key[:40]:                     ":1: is not an SSH public key",
		ed25519Key + " me" + ed25519Key:     "more than one key",
		"host.example " + ed25519Key:        "no authorized_keys option",
		"---- BEGIN SSH2 PUBLIC KEY ----\n": "ssh-keygen -i",
		"# nobody\n":                        "only comments",
	} {
		if message := refused(t, Options{KeyFiles: []string{save(t, text)}}, want); strings.Contains(message, secret[:20]) {
			t.Errorf("the secret is in %q", message)
		}
	}
}

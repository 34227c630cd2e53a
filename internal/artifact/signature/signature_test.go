package signature

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func TestSignaturesOfOpenSSLHoldForTheirFileAndKeyAlone(t *testing.T) {
	dir := t.TempDir()
	sh := func(script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir = dir
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", script, err)
		}
		return string(out)
	}
	newKey := func(algorithm string) string {
		return sh("openssl genpkey -out key -algorithm " + algorithm + "; openssl pkey -pubout -in key")
	}
	const p256 = "EC -pkeyopt ec_paramgen_curve:P-256"
	other, digest := newKey(p256), fetch.Sum([]byte("runc"))
	for _, algorithm := range []string{p256, "EC -pkeyopt ec_paramgen_curve:P-384", "RSA"} {
		key := newKey(algorithm)
		signed := base64.StdEncoding.EncodeToString([]byte(sh("printf runc | openssl dgst -sha256 -sign key")))
		for _, c := range []struct {
			keys                    []string
			digest, signature, want string
		}{
			{[]string{other, key}, digest, signed, "<nil>"},
			{[]string{strings.ReplaceAll(key, "\n", "\r\n")}, digest, signed + "\n", "<nil>"},
			{[]string{other}, digest, signed, "not signed by any"},
			{nil, digest, signed, "not signed by any"},
			{[]string{key}, fetch.Sum([]byte("crun")), signed, "not signed by any"},
			{[]string{key}, digest, "", "no signature"},
			{[]string{key}, digest, "?", "cannot be read"},
		} {
			if err := Verify(c.keys, c.digest, c.signature); !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%s: want %s, got %v", algorithm, c.want, err)
			}
		}
	}
	if CheckKey(other) != nil || CheckKey(newKey("ED25519")) == nil || CheckKey("key") == nil {
		t.Error("want only the first key to pass")
	}
}

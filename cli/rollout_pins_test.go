package cli

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

func pinned(t *testing.T, old rollout.Pins, args ...string) (api.Component, error) {
	t.Helper()
	var flags pinFlags
	cmd, pool := &cobra.Command{}, &api.KilnPool{Spec: api.KilnPoolSpec{Components: old}}
	pool.Name = "web"
	flags.add(cmd)
	cmd.SetContext(t.Context())
	cmd.SetErr(io.Discard)
	if err := cmd.ParseFlags(args); err != nil {
		t.Fatal(err)
	}
	err := flags.apply(cmd, pool, survey{})
	return pool.Spec.Components[api.Runc], err
}

func TestDigestsAreLookedUpForEachArchitecture(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path[1:6]) }))
	defer server.Close()
	pin, err := pinned(t, nil, "--runc", "v1.4.1", "--url", "runc="+server.URL+"/{arch}")
	if err != nil || pin.Version != "1.4.1" || pin.SHA256[api.AMD64] != fetch.Sum([]byte("amd64")) ||
		pin.SHA256[api.ARM64] != fetch.Sum([]byte("arm64")) {
		t.Fatalf("got %+v: %v", pin, err)
	}
	for want, args := range map[string][]string{
		"--key signs only":      {"--key", "key.pem"},
		"comes from a url":      {"--runc", "1.4.2"},
		"version is missing":    {"--url", "runc=https://mirror.example/runc"},
		"names no architecture": {"--runc", "1.4.2", "--url", "runc=", "--sha256", "runc=" + fetch.Sum(nil)},
		"put {arch} in it":      {"--runc", "1.4.2", "--url", "runc=https://mirror.example/runc"},
		"credentials":           {"--runc", "1.4.2", "--url", "runc=https://me:secret@mirror.example/{arch}"},
		"a path on the nodes":   {"--runc", "1.4.2", "--url", "runc=/srv/{arch}"},
	} {
		if _, err := pinned(t, rollout.Pins{api.Runc: pin}, args...); !strings.Contains(fmt.Sprint(err), want) ||
			strings.Contains(err.Error(), "secret@") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestSignatureIsTheSameHoweverItWasSaved(t *testing.T) {
	raw := "\x30\x45\x02\x21\x00\xfe" + strings.Repeat("\x80z", 32)
	text := base64.StdEncoding.EncodeToString([]byte(raw))
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text + "\r\n") // it is ASCII
	file := filepath.Join(t.TempDir(), "runc.sig")
	for _, saved := range []string{raw, text, text[:64] + "\r\n" + text[64:] + "\r\n", "\ufeff" + text, wide} {
		if err := os.WriteFile(file, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		pin, err := pinned(t, nil, "--runc", "1.4.1", "--url", "runc=/srv/runc", "--sha256", "runc="+fetch.Sum(nil), "--signature",
			"runc="+file)
		if err != nil || pin.Signature[api.AMD64] != text {
			t.Errorf("%q gives %+v: %v", saved, pin, err)
		}
	}
}

package userdata

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Whatever a user merges is either refused as bad input, or comes out with our part still readable.
func FuzzMerge(f *testing.F) {
	for _, text := range []string{
		"#cloud-config\nruncmd: [a]\nusers: [{name: &a b}, *a]", "#!/bin/sh\r\n", "## template: jinja\n#cloud-config\n{{ a }}",
		"Content-Type: multipart/mixed; " +
			"boundary=a\nMIME-Version: 1.0\n\n--a\nContent-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\nIyE=\n--a--\n",
		`{"ignition": {"version": "3.0.0"}, "storage": {"files": [{"path": "/a"}]}}`, "ssh-ed25519 AAAA a",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file := filepath.Join(t.TempDir(), "theirs")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		config := &api.NodeConfig{Pool: "marker"}
		for _, o := range []Options{{Merge: file}, {Merge: file, Format: Ignition}, {KeyFiles: []string{file}}} {
			o.Config = config
			result, err := Render(o)
			if err != nil && exit.Code(err) != exit.BadInput {
				t.Errorf("%+v: %v", o, err)
			} else if err == nil && o.Format == "" {
				if parts, err := splitParts(string(result.Text)); err != nil ||
					!strings.Contains(parts[len(parts)-1].text, "pool: marker") {
					t.Errorf("%v:\n%s", err, result.Text)
				}
			}
		}
	})
}

package userdata

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func TestTheNodeReadsWhatTheUserWrote(t *testing.T) {
	written, err := api.Parse("node.yaml", strings.NewReader(`
apiVersion: nodekiln.dev/v1
kind: NodeConfig
cluster: {server: https://api.example, token: 012345.0123456789012345, caHash: `+strings.Repeat("a", 64)+`}
labels: {version: 1.10, nothing: "null", empty: ""}
taints: [a=0x10:NoSchedule]
kubelet: {readOnlyPort: 0, failSwapOn: false, providerID: "~"}
containerd:
  config: "# {{ jinja }} $(shell)  \ntemp = '''\n---\n'''\nroot = \"/d\u00e4ta\"\r\n\tstate = '/s'\n"
`))
	if err != nil {
		t.Fatal(err)
	}
	config, _ := written[0].Object.(*api.NodeConfig)
	for name, content := range map[string]string{
		"cloud-init": readCloudConfig(t, string(render(t, Options{Config: config}).Text)).WriteFiles[0].Content,

		"merged":   readCloudConfig(t, readParts(t, Options{Config: config, Merge: save(t, "#!/bin/sh\n")})[1].body).WriteFiles[0].Content,
		"ignition": contentOf(t, readIgnition(t, Options{Config: config}).Storage.Files[0]),
	} {
		read, err := api.Parse("node.yaml", strings.NewReader(content))
		if err != nil || !reflect.DeepEqual(read[0].Object, config) {
			t.Errorf("%s: %v:\n%s", name, err, content)
		}
	}
}

func TestContradictionsAreRefused(t *testing.T) {
	for want, o := range map[string]Options{
		`--format "butane" is unknown`: {Format: "butane"},
		`--platform "gcp" is unknown`:  {Platform: "gcp"},
		"contradicts":                  {Config: &api.NodeConfig{Cloud: "aws"}, Platform: api.QEMU},
		"reads ignition":               {Format: CloudInit, Stock: newStock(Ignition)},
	} {
		refused(t, o, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for format, clean := range map[string][]string{
		CloudInit: {"#cloud-config\nruncmd:\n- date\n", "#!/bin/sh\necho \u00e4\n", multipartSample},
		Ignition:  {"{\n\"ignition\": {\"version\": \"3.0.0\"}\n}\n"},
	} {
		for _, text := range clean {
			want := render(t, Options{Format: format, Merge: save(t, text)}).Text
			wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			for name, saved := range map[string]string{
				"BOM": "\ufeff" + text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "UTF-16": wide,
				"no final newline": strings.TrimSuffix(text, "\n"), "blank line": "\n" + text, "gzip": zipped(t, text),
			} {
				if got := render(t, Options{Format: format, Merge: save(t, saved)}).Text; !bytes.Equal(got, want) {
					t.Errorf("%s:\n%s\nwant\n%s", name, got, want)
				}
			}
		}
	}
}

func TestUnusableFilesAreRefused(t *testing.T) {
	full := "#!" + strings.Repeat("a", 1<<20-2)
	render(t, Options{Merge: save(t, full)})
	for text, want := range map[string]string{
		full + "a": "over 1 MiB", zipped(t, full+"a"): "over 1 MiB", zipped(t, full)[:40]: "damaged gzip",
		" \n": "is empty", "#!/bin/sh\necho \xe4\n": "not UTF-8",
	} {
		refused(t, Options{Merge: save(t, text)}, want)
	}
	refused(t, Options{Merge: t.TempDir()}, "is a directory")
}

func complete(o Options) Options {
	if o.Config == nil {
		o.Config = &api.NodeConfig{Pool: "workers"}
	}
	return o
}

func render(t *testing.T, o Options) Result {
	t.Helper()
	result, err := Render(complete(o))
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func refused(t *testing.T, o Options, want string) string {
	t.Helper()
	result, err := Render(complete(o))
	if exit.Code(err) != exit.BadInput || !strings.Contains(err.Error(), want) || result.Text != nil {
		t.Fatalf("got %v, want a refusal with %q", err, want)
	}
	return err.Error()
}

func save(t *testing.T, text string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func zipped(t *testing.T, text string) string {
	t.Helper()
	var out strings.Builder
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func unzipped(t *testing.T, data []byte) string {
	t.Helper()
	data, err := gunzip(data)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func newStock(format string, platforms ...api.Platform) *Stock {
	return &Stock{
		Format: format, Platforms: platforms,
		AgentURL: `https://files.example/a b?c=%2F&d=$HOME'"\`, AgentSHA256: strings.Repeat("ab", 32),
		Plan:  []byte("{\"a\": \"\u007f\u0085\u2028\U0001F525\"}"),
		Links: map[string]string{"/etc/b": "/dev/null", "/etc/a": "/opt/a"},
	}
}
